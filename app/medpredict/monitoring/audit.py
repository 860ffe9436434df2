"""The audit log: a line of JSON for each prediction and each refusal, in a private file.

`Appender` writes from a thread, so that a lock or a stalled disk blocks only that thread. A request
waits until its lines are written. If it gives up, they are withdrawn, even from the file.
"""

import asyncio
import io
import logging
import os
import stat
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from time import monotonic
from typing import IO, Any, Literal

import orjson

from medpredict.errors import MedpredictError, UnavailableError
from medpredict.model.results import Predictions

log = logging.getLogger(__name__)

Fields = Mapping[str, Any]
# A patient's index in the predictions, or None if the row was refused, and its id and row.
Patient = tuple[int | None, Fields]

_PRIVATE_MODE = 0o600
_SYNC_SECONDS = 0.25  # Lines are synced to the disk about this long after they are written.
_POLL_SECONDS = 0.05
_PIECE_BYTES = 1 << 20
_PROBE = b" " * (16 << 10)  # A log that failed must have this much room to be ready again.
_FAILED = "The audit log cannot be written, and no answer is given without it."


def prediction_lines(
    origin: Fields,
    predictions: Predictions,
    patients: Iterable[Patient],
    with_inputs: bool,
    shadow: Sequence[Fields] = (),
) -> Iterator[bytes]:
    """One line for each patient. `shadow` has a shadow's answer for each of the predictions."""
    task = predictions.task
    shared = {
        "time": _now(),
        **origin,
        "model": task.name,
        "model_version": predictions.model_version,
    }
    for index, identity in patients:
        if index is None:
            yield _encode_line({**shared, **identity, "status": 422, "reasons": ["bad_row"]})
            continue
        answer = predictions.records[index]
        line = {
            **shared,
            "threshold": predictions.threshold,
            **identity,
            "prediction": answer["prediction"],
            "probability": answer["probability"],
            "missing": answer["missing"],
            "warnings": [f"{each.code}:{each.feature}" for each in answer["warnings"]],
        }
        if shadow:
            line["shadow"] = shadow[index]
        if with_inputs:
            line["inputs"] = task.decode(predictions.X[index])
        yield _encode_line(line)


def refusal_lines(
    origin: Fields, status: int, reasons: Iterable[str], patients: Iterable[Fields]
) -> bytes:
    """One line for each patient, or else one for the request.

    `reasons` are the codes of the problems. Their messages could quote the request.
    """
    shared = {"time": _now(), **origin, "status": status, "reasons": sorted(set(reasons))}
    return b"".join(_encode_line({**shared, **each}) for each in patients) or _encode_line(shared)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def _encode_line(line: Fields) -> bytes:
    return orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE)


@dataclass
class _Entry:
    """The lines of one request, which are written whole or not at all."""

    lines: IO[bytes]
    settled: asyncio.Future[None]
    outcome: Literal["written", "failed", "withdrawn"] | None = None


class Appender:
    """Appends to the log. It has stalled if its thread makes no progress for `timeout` seconds."""

    def __init__(self, path: Path, timeout: float) -> None:
        self._path, self._timeout = path, timeout
        if path.exists() and not path.is_file():
            raise MedpredictError(
                f"The audit log {path} must be an ordinary file. A pipe or a device cannot take "
                "back the lines of a reply that was not sent. Have your collector follow a file."
            )
        try:
            LogFile(path).close()
        except OSError as error:
            raise MedpredictError(f"Cannot write the audit log {path}: {error.strerror}.") from None
        self._changed = threading.Condition()  # guards the next two, and each entry's outcome
        self._waiting: list[_Entry] = []
        self._thread: threading.Thread | None = None  # it runs only while there is work
        self._progress_at = monotonic()
        self._has_failed = False
        self._wants_probe = False

    async def write(
        self, lines: IO[bytes], while_waiting: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        """Write all the lines, or raise and write none. `while_waiting` may raise to give up."""
        if self._is_stalled():
            raise UnavailableError(_FAILED, "audit_failed")
        entry = self._submit(lines)
        try:
            while not entry.outcome and not self._is_stalled():
                await asyncio.wait([entry.settled], timeout=_POLL_SECONDS)
                if while_waiting and not entry.outcome:
                    await while_waiting()
            if not entry.outcome:
                log.error("audit log failed", extra={"error": "Locked or stalled"})
        finally:
            with self._changed:
                entry.outcome = entry.outcome or "withdrawn"
        if entry.outcome != "written":
            raise UnavailableError(_FAILED, "audit_failed")

    async def check(self) -> None:
        """Raise unless the log can be written.

        An unready service gets no requests, so after a failure this writes a probe and removes it.
        """
        self._wants_probe = self._has_failed
        await self.write(io.BytesIO())
        if self._has_failed:
            raise UnavailableError(_FAILED, "audit_failed")

    async def drain(self) -> None:
        """Wait until the last lines are on the disk, unless the log has stalled."""
        while self._thread and not self._is_stalled():
            await asyncio.sleep(_POLL_SECONDS)

    def _is_stalled(self) -> bool:
        return self._thread is not None and monotonic() > self._progress_at + self._timeout

    def _submit(self, lines: IO[bytes]) -> _Entry:
        entry = _Entry(lines, asyncio.get_running_loop().create_future())
        with self._changed:
            if self._thread is None:
                self._progress_at = monotonic()
                # It is a daemon, so that a write that never returns cannot keep the process alive.
                self._thread = threading.Thread(target=self._run, name="audit", daemon=True)
                self._thread.start()
            self._waiting.append(entry)
            self._changed.notify()
        return entry

    def _run(self) -> None:
        """Each round opens the file, appends for a while, and closes it, which syncs it."""
        while True:
            entries = self._take()
            try:
                with closing(LogFile(self._path)) as file:
                    sync_at = monotonic() + min(_SYNC_SECONDS, self._timeout / 2)
                    while entries and not file.was_rotated():
                        self._append(file, entries)
                        entries = self._take_before(sync_at)
            except OSError as error:
                log.error("audit log failed", extra={"error": error.strerror})
                self._has_failed = True
                self._settle(entries, "failed")
            with self._changed:
                self._progress_at = monotonic()
                self._waiting[:0] = _unsettled(entries)  # if the file was rotated
                if not self._waiting:
                    self._thread = None
                    return

    def _take(self) -> list[_Entry]:
        with self._changed:
            entries, self._waiting = self._waiting, []
        self._progress_at = monotonic()
        return entries

    def _take_before(self, deadline: float) -> list[_Entry]:
        """The next entries, or none once the deadline has passed."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting, deadline - monotonic())
        return self._take() if monotonic() < deadline else []

    def _append(self, file: "LogFile", entries: list[_Entry]) -> None:
        """All the entries that are waiting share one lock and, if they are small, one write."""
        with file.locked():
            if self._wants_probe:
                self._wants_probe = False
                file.write(_PROBE)
                file.undo()
                self._has_failed = False
            while entries := _unsettled(entries):
                for piece in _pieces(entries):
                    file.write(piece)
                    self._progress_at = monotonic()
                with self._changed:
                    if not any(entry.outcome for entry in entries):
                        self._settle(entries, "written")
                        return
                file.undo()  # One was withdrawn meanwhile, so write the others again.

    def _settle(self, entries: list[_Entry], outcome: Literal["written", "failed"]) -> None:
        with self._changed:
            for entry in _unsettled(entries):
                entry.outcome = outcome
                entry.settled.get_loop().call_soon_threadsafe(entry.settled.set_result, None)


def _unsettled(entries: list[_Entry]) -> list[_Entry]:
    return [entry for entry in entries if not entry.outcome]


def _pieces(entries: list[_Entry]) -> Iterator[bytes]:
    """The entries' text, in pieces of whole lines."""
    lines, size = [], 0
    for entry in entries:
        with suppress(ValueError):  # A request that has withdrawn its lines closes their file.
            entry.lines.seek(0)
            while text := entry.lines.read(_PIECE_BYTES):
                lines.append(text + entry.lines.readline())
                size += len(text)
                if size >= _PIECE_BYTES:
                    yield b"".join(lines)
                    lines, size = [], 0
    yield b"".join(lines)


class LogFile:
    """A file of lines that several processes append to. Any call here can block."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, _PRIVATE_MODE)
        self._opened = os.fstat(self._descriptor)
        self._start = 0  # the size of the file when it was last locked
        self._end = 0  # its size after our last write
        self._is_synced = True

    def close(self) -> None:
        """Wait until the lines are on the disk."""
        try:
            if not self._is_synced:
                os.fsync(self._descriptor)
        finally:
            os.close(self._descriptor)

    def was_rotated(self) -> bool:
        try:
            return not os.path.samestat(self._opened, self._path.stat())
        except FileNotFoundError:
            return True

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Only one process writes at a time. If a write fails, the whole block is undone."""
        import fcntl  # imported here, so that Windows can serve without an audit log

        fcntl.flock(self._descriptor, fcntl.LOCK_EX)
        try:
            self._prepare()
            try:
                yield
            except OSError:
                self.undo()
                raise
        finally:
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)

    def write(self, text: bytes) -> None:
        rest = memoryview(text)
        while rest:
            self._is_synced = False
            rest = rest[os.write(self._descriptor, rest) :]
        self._end += len(text)

    def undo(self) -> None:
        """Remove what was written under this lock."""
        os.ftruncate(self._descriptor, self._start)
        self._end = self._start

    def _prepare(self) -> None:
        """Make the file private, end any unfinished line, and note where our lines start."""
        now = os.fstat(self._descriptor)
        if stat.S_IMODE(now.st_mode) != _PRIVATE_MODE:
            os.fchmod(self._descriptor, _PRIVATE_MODE)  # logrotate may have created it as readable
        is_torn = now.st_size not in (0, self._end) and self._ends_within_a_line(now.st_size)
        self._end = now.st_size
        if is_torn:  # A writer died, and our first line must not be glued to its last.
            self.write(b"\n")
        self._start = self._end

    def _ends_within_a_line(self, size: int) -> bool:
        try:
            with self._path.open("rb", buffering=0) as file:
                is_same = os.path.samestat(self._opened, os.fstat(file.fileno()))
                return is_same and os.pread(file.fileno(), 1, size - 1) != b"\n"
        except FileNotFoundError:  # it was rotated a moment ago
            return False
