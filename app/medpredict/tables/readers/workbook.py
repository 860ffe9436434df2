"""Rows of an .xlsx, .xls or .ods workbook.

A few kilobytes of workbook can ask its parser for gigabytes (one far-off cell, or one long text
used in many cells), and the parser aborts when it cannot have them. So it runs in a process of
its own, `workbook_worker.py`, with a ceiling on its memory.
"""

import datetime
import marshal
import subprocess
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from functools import lru_cache
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from medpredict.errors import InputError, LimitError, listed, quoted
from medpredict.tables.readers import workbook_worker
from medpredict.tables.sheet import Chunk, RowChunk, Sheet, Sheets, TypedCell
from medpredict.tables.values import is_number

_UNREADABLE = "The file is not a readable workbook: it is damaged. Save it again as .xlsx or CSV."
_FROM_MESSAGE: dict[str, Callable[[Any], object]] = {
    "date": datetime.date.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
    "time": datetime.time.fromisoformat,
    "timedelta": lambda seconds: datetime.timedelta(seconds=seconds),
}


class _Piece(NamedTuple):
    sheet: str
    why_unread: str
    rows: list[tuple[int, list[Any]]]
    shown: dict[int, dict[int, str]]


def read_workbook(data: bytes, wanted: str | None, max_unpacked: int) -> Sheets:
    """Each sheet in turn. Moving on to the next one skips any rows that have not been read."""
    names = []
    with closing(_messages(data, wanted, max_unpacked)) as messages:
        for (name, why_unread), group in groupby(messages, attrgetter("sheet", "why_unread")):
            names.append(name)
            shown: dict[int, dict[int, str]] = {}
            yield [Sheet(_chunks(group, shown), name, why_unread)]
    if wanted is not None and wanted not in names:
        known = listed(map(quoted, names))
        raise InputError(f"The workbook has no sheet {quoted(wanted)}. It has {known}.")


def _chunks(messages: Iterable[_Piece], shown: dict[int, dict[int, str]]) -> Iterator[Chunk]:
    cell = lru_cache(4096, typed=True)(_cell)  # equal cells share one object
    for message in messages:
        shown.update(message.shown)
        if message.rows:
            yield RowChunk([(number, list(map(cell, values))) for number, values in message.rows])


def _cell(value: Any) -> str:
    if isinstance(value, tuple):
        value = _FROM_MESSAGE[value[0]](value[1])
    elif isinstance(value, str) and not is_number(value):
        return value
    cell = TypedCell(_text(value))
    cell.value = value
    return cell


def _text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.15g}" if abs(value) < 1e15 else f"{value:.0f}"  # Excel keeps 15 digits
    return str(value).upper() if isinstance(value, bool) else str(value)


def _messages(data: bytes, sheet: str | None, max_unpacked: int) -> Generator[_Piece]:
    command = [sys.executable, "-P", "-m", workbook_worker.__name__]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as child:
        assert child.stdin and child.stdout  # noqa: PT018 - both are pipes
        try:
            with suppress(BrokenPipeError), child.stdin as request:
                request.write(marshal.dumps((data, sheet, max_unpacked)))
            for message in workbook_worker.messages(child.stdout):
                if isinstance(message, str):
                    raise InputError(message)
                yield _Piece(*message)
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
