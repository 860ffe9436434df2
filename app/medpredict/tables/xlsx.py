"""Rows of an .xlsx workbook.

A few kilobytes of workbook can ask its parser for gigabytes (one far-off cell, or one long text
used in many cells), and the parser aborts when it cannot have them. So it runs in a process of
its own, `xlsx_worker.py`, with a ceiling on its memory.
"""

import io
import marshal
import subprocess
import sys
import zipfile
from collections.abc import Generator
from contextlib import closing, suppress
from itertools import chain, groupby
from operator import itemgetter

from medpredict.errors import InputError, LimitError, quoted
from medpredict.schema.task import Task
from medpredict.tables import xlsx_worker
from medpredict.tables.header import evidence
from medpredict.tables.layout import find_layout
from medpredict.tables.source import RawRows, Row, next_block

_UNREADABLE = "The file is not a readable .xlsx workbook. Save it again as .xlsx or CSV."


def read_workbook(task: Task, data: bytes, sheet: str | None, max_unpacked: int) -> RawRows:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
    except Exception:  # a damaged archive fails in many ways
        raise InputError(_UNREADABLE) from None
    if unpacked > max_unpacked:
        raise _too_large(max_unpacked)
    return RawRows(_rows(task, data, sheet, max_unpacked), ",", "utf-8-sig")


def _rows(task: Task, data: bytes, wanted: str | None, max_unpacked: int) -> Generator[Row]:
    """The rows of the one sheet that holds the features. Two such sheets are refused."""
    chosen: str | None = None
    others: list[list[Row]] = []
    with closing(_batches(data, wanted, max_unpacked)) as batches:
        for name, group in groupby(batches, itemgetter(0)):
            rows = chain.from_iterable(batch for _, batch in group)
            head = next_block(rows)
            if not _holds_data(task, head):
                others.append(head[:20])
                continue
            if chosen is not None:
                raise InputError(
                    f"The sheets {quoted(chosen)} and {quoted(name)} both hold data. Choose with",
                    sheet=chosen,
                )
            chosen = name
            yield from chain(head, rows)
    if chosen is None:
        if wanted is not None and not others:
            raise InputError(f"The workbook has no sheet {quoted(wanted)} with anything in it.")
        # The likeliest sheet, so that the message can say what it lacks.
        yield from max(others, key=lambda head: evidence(task, head), default=[])


def _holds_data(task: Task, head: list[Row]) -> bool:
    """A sheet with most of the names counts even if it cannot be read, so it is not passed over."""
    try:
        find_layout(task, head)
    except InputError:
        found = evidence(task, head)
        return found.names > len(task.features) / 2 and found.data_rows > 0
    return True


def _batches(data: bytes, sheet: str | None, max_unpacked: int) -> Generator[tuple[str, list[Row]]]:
    command = [sys.executable, "-P", xlsx_worker.__file__]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as child:
        assert child.stdin and child.stdout  # noqa: PT018 - both are pipes
        try:
            with suppress(BrokenPipeError), child.stdin as request:
                request.write(marshal.dumps((data, sheet, max_unpacked)))
            yield from xlsx_worker.messages(child.stdout)
            if child.wait():
                is_damaged = child.returncode == xlsx_worker.UNREADABLE
                raise InputError(_UNREADABLE) if is_damaged else _too_large(max_unpacked)
        finally:
            child.kill()


def _too_large(limit: int) -> LimitError:
    return LimitError(
        f"The workbook unpacks to more than {limit:,} bytes, counting the empty cells between used "
        "ones. Save the sheet as CSV."
    )
