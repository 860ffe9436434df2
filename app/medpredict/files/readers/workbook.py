"""Rows of an .xlsx workbook.

A few kilobytes of workbook can ask its parser for gigabytes (one far-off cell, or one long text
used in many cells), and the parser aborts when it cannot have them. So it runs in a process of
its own, `workbook_worker.py`, with a ceiling on its memory.
"""

import io
import marshal
import subprocess
import sys
import zipfile
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from medpredict.errors import InputError, LimitError, Problem, listed, quoted
from medpredict.files.header import Evidence, evidence
from medpredict.files.readers import workbook_worker
from medpredict.files.source import Batch, LeftOut, RawRows, Row, read_head
from medpredict.task.definition import Task

_UNREADABLE = "The file is not a readable .xlsx workbook. Save it again as .xlsx or CSV."


class _Message(NamedTuple):
    sheet: str
    rows: list[Row]
    shown: dict[int, dict[int, str]]
    why_unread: str = ""


def read_workbook(
    task: Task,
    data: bytes,
    sheet: str | None,
    layout_of: Callable[[RawRows, list[Row]], object],
    max_unpacked: int,
) -> RawRows:
    """The one sheet whose first rows `layout_of` accepts. Two such sheets are refused."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
    except Exception:  # a damaged archive fails in many ways
        raise InputError(_UNREADABLE) from None
    if unpacked > max_unpacked:
        raise _too_large(max_unpacked)

    def batches() -> Generator[Batch]:
        with closing(_messages(data, sheet, max_unpacked)) as messages:
            yield from _data_sheet(task, messages, sheet, source, layout_of)

    source = RawRows(batches())
    return source


def _data_sheet(
    task: Task,
    messages: Iterator[_Message],
    wanted: str | None,
    source: RawRows,
    layout_of: Callable[[RawRows, list[Row]], object],
) -> Iterator[Batch]:
    names: list[str] = []
    with_data: list[str] = []
    refusals: list[tuple[Evidence, list[Problem]]] = []

    def batches_of(group: Iterator[_Message]) -> Iterator[Batch]:
        for message in group:
            if message.why_unread:
                source.left_out.append(LeftOut(sheet=message.sheet, reason=message.why_unread))
            else:
                source.shown.update(message.shown)
                yield message.rows

    was_read = False
    for name, group in groupby(messages, attrgetter("sheet")):
        names.append(name)
        source.shown.clear()
        batches = batches_of(group)
        head = read_head(batches)
        if not head:
            continue
        try:
            layout_of(source, head)
        except InputError as error:
            found = evidence(task, head)
            refusals.append((found, error.problems))
            if found.names > len(task.features) / 2 and found.numbers:
                with_data.append(name)  # it cannot be read as it is, but must not be passed over
            else:
                reason = f"Its rows were not read. {error.problems[0].msg}"
                source.left_out.append(LeftOut(sheet=name, reason=reason))
            continue
        with_data.append(name)
        if len(with_data) == 1:
            was_read = True
            yield head
            yield from batches

    if len(with_data) > 1:
        both = "both" if len(with_data) == 2 else "all"
        message = f"The sheets {listed(map(quoted, with_data))} {both} hold data. Choose one with"
        options, choice = {"sheet": with_data[0]}, {"sheets": with_data}
        raise InputError([Problem(("body",), message, "several_sheets", options, choice)])
    if wanted is not None and wanted not in names:
        known = listed(map(quoted, names))
        raise InputError(f"The workbook has no sheet {quoted(wanted)}. It has {known}.")
    if refusals and not was_read:
        raise InputError(max(refusals, key=lambda refusal: refusal[0])[1])  # the likeliest sheet's


def _messages(data: bytes, sheet: str | None, max_unpacked: int) -> Generator[_Message]:
    command = [sys.executable, "-P", "-m", workbook_worker.__name__]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as child:
        assert child.stdin and child.stdout  # noqa: PT018 - both are pipes
        try:
            with suppress(BrokenPipeError), child.stdin as request:
                request.write(marshal.dumps((data, sheet, max_unpacked)))
            yield from (_Message(*message) for message in workbook_worker.messages(child.stdout))
            if child.wait():
                is_damaged = child.returncode == workbook_worker.UNREADABLE
                raise InputError(_UNREADABLE) if is_damaged else _too_large(max_unpacked)
        finally:
            child.kill()


def _too_large(limit: int) -> LimitError:
    return LimitError(
        f"The workbook unpacks to more than {limit:,} bytes, counting the empty cells between used "
        "ones. Save the sheet as CSV."
    )
