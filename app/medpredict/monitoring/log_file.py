"""A private file of lines that several processes append to. Any call here can block."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_PRIVATE = 0o600


class LogFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, _PRIVATE)
        self._opened = os.fstat(self._descriptor)
        self.is_regular = stat.S_ISREG(self._opened.st_mode)  # and not, say, a pipe
        self._start = 0  # the size of the file when it was last locked
        self._end = 0  # its size after our last write
        self._is_synced = True

    def close(self) -> None:
        """Wait until the lines are on the disk."""
        try:
            if self.is_regular and not self._is_synced:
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
            if self.is_regular:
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
        """Remove what was written under this lock. A pipe cannot take anything back."""
        if self.is_regular:
            os.ftruncate(self._descriptor, self._start)
            self._end = self._start

    def _prepare(self) -> None:
        now = os.fstat(self._descriptor)
        if stat.S_IMODE(now.st_mode) != _PRIVATE:
            os.fchmod(self._descriptor, _PRIVATE)  # logrotate may have created it as readable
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
