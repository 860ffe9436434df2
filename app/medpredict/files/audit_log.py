"""One model's predictions in some audit logs, which are read as a stream."""

import bz2
import gzip
import lzma
import os
import zlib
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from medpredict.errors import InputError
from medpredict.ml.arrays import Bools

Logs = Sequence[str | os.PathLike[str]]

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_CALLER_LEFT = 499
_TIME_BYTES = 24  # up to the milliseconds


class Logged:
    """One version's predictions that have a patient's id, as columns of plain numbers."""

    def __init__(self) -> None:
        self.patient = array("q")  # a row of the outcomes, or for a stranger a negative hash
        self.request = array("q")  # a hash of its id
        self.risk = array("d")
        self.time = bytearray()
        self.thresholds = Counter[float]()
        self.without_id = 0
        self.near_misses = 0  # ids that a spreadsheet's changes would turn into a known one

    @property
    def times(self) -> np.ndarray:
        return np.frombuffer(self.time, f"S{_TIME_BYTES}")


class AuditLogs:
    def __init__(self, logs: Logs, model: str, ids: Sequence[str]) -> None:
        """`ids` are those of the patients whose outcomes are known, each once."""
        self.by_version = defaultdict[str, Logged](Logged)
        self.unreadable = 0
        self._model = model
        self._row_of = {id: row for row, id in enumerate(ids)}
        self._loose_ids = {hash(_loose(id)) for id in ids if _loose(id) != id}
        self._dropped_at: dict[int, bytes] = {}  # by request
        for path in dict.fromkeys(map(Path, logs)):
            self._read(path)

    def were_received(self, lines: Logged) -> Bools:
        """False where the caller then dropped the reply. A retry may reuse the request's id."""
        is_received, times = np.ones(len(lines.risk), np.bool_), lines.times
        for at in np.flatnonzero(np.isin(lines.request, list(self._dropped_at))).tolist():
            is_received[at] = times[at] > self._dropped_at[lines.request[at]]
        return is_received

    def _read(self, path: Path) -> None:
        readable = unreadable = 0
        for text in _lines_of(path):
            try:
                self._add(orjson.loads(text))
                readable += 1
            except (ValueError, LookupError, TypeError, AttributeError):
                unreadable += bool(text.strip())
        if unreadable > max(readable, 1):  # One torn line may be all that a new log has.
            raise InputError(
                f"{path} is not an audit log. If it is compressed, unpack it, or have its name end "
                "in .gz, .bz2 or .xz, as its format is."
            )
        self.unreadable += unreadable

    def _add(self, line: dict[str, Any]) -> None:
        if line["model"] != self._model:
            return
        date.fromisoformat(line["time"][:10])  # it raises if the line is damaged
        time = line["time"].encode()[:_TIME_BYTES].ljust(_TIME_BYTES)
        request = hash(line["request_id"])
        if "probability" not in line:
            if line["status"] == _CALLER_LEFT:
                self._dropped_at[request] = max(time, self._dropped_at.get(request, time))
            return
        risk, threshold = float(line["probability"]), float(line["threshold"])
        lines = self.by_version[str(line["model_version"])]
        id = "" if line.get("id") is None else str(line["id"]).strip()
        if not id or "id_is_shared" in line:
            lines.without_id += 1
            return
        if (row := self._row_of.get(id)) is None:
            row = -1 - (hash(id) & (2**62 - 1))
            lines.near_misses += _loose(id) in self._row_of or hash(_loose(id)) in self._loose_ids
        lines.patient.append(row)
        lines.request.append(request)
        lines.risk.append(risk)
        lines.time += time
        lines.thresholds[threshold] += 1


def _loose(id: str) -> str:
    return id.lstrip("0").removesuffix(".0").upper()


def _lines_of(path: Path) -> Iterator[bytes]:
    with _OPENERS.get(path.suffix, open)(path, "rb") as file:
        try:
            yield from file
        except (EOFError, OSError, zlib.error, lzma.LZMAError):
            raise InputError(f"The log {path} is damaged or cut short.") from None
