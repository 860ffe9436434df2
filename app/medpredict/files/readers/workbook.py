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
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from medpredict.errors import InputError, LimitError, listed, quoted
from medpredict.files.readers import workbook_worker
from medpredict.files.sheet import Chunk, Row, Sheet, Sheets

_UNREADABLE = "The file is not a readable .xlsx workbook. Save it again as .xlsx or CSV."


class _Message(NamedTuple):
    sheet: str
    why_unread: str
    rows: list[Row]
    shown: dict[int, dict[int, str]]


def read_workbook(data: bytes, wanted: str | None, max_unpacked: int) -> Sheets:
    """Each sheet in turn. Moving on to the next one skips any rows that have not been read."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
    except Exception:  # a damaged archive fails in many ways
        raise InputError(_UNREADABLE) from None
    if unpacked > max_unpacked:
        raise _too_large(max_unpacked)

    names = []
    with closing(_messages(data, wanted, max_unpacked)) as messages:
        for (name, why_unread), group in groupby(messages, attrgetter("sheet", "why_unread")):
            names.append(name)
            shown: dict[int, dict[int, str]] = {}
            yield [Sheet(_chunks(group, shown), name, why_unread, shown=shown)]
    if wanted is not None and wanted not in names:
        known = listed(map(quoted, names))
        raise InputError(f"The workbook has no sheet {quoted(wanted)}. It has {known}.")


def _chunks(messages: Iterable[_Message], shown: dict[int, dict[int, str]]) -> Iterator[Chunk]:
    for message in messages:
        shown.update(message.shown)
        if message.rows:
            yield Chunk(message.rows)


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
