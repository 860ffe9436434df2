"""Write a file so that readers see the old one or the whole new one, never a part."""

import os
import stat
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_OWN_DESCRIPTORS = Path("/proc/self/fd")
_PRIVATE = 0o600
_MAX_LINKS = 40  # symbolic links in a row, as in Linux


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` if the block ends without an error."""
    if (descriptor := _descriptor_named_by(path)) is not None:
        # Opening /dev/stdout anew would empty a file that the shell opened for appending.
        with open(descriptor, "wb", closefd=False) as file:
            yield file
    elif path.exists() and not path.is_file():  # such as /dev/null, which a rename would destroy
        with path.open("wb") as file:
            yield file
    else:
        with closing(PendingFile(path)) as pending:
            yield pending.file
            pending.seal()
            pending.publish()


class PendingFile:
    """A private file that will replace `path`. Closing it before `publish` deletes it.

    Where the system allows, it has no name until it is sealed, so even SIGKILL leaves nothing.
    """

    def __init__(self, path: Path) -> None:
        self._path = path.resolve()
        self._hidden = self._path.with_name(f".medpredict-{os.urandom(8).hex()}.part")
        try:
            self._new_mode = _mode_of_new_file(self._hidden)
            nameless = _open_nameless(self._path.parent)
            flags = os.O_RDWR | os.O_CREAT | os.O_EXCL
            descriptor = os.open(self._hidden, flags, _PRIVATE) if nameless is None else nameless
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None
        self._is_nameless = nameless is not None
        self.file: BinaryIO = os.fdopen(descriptor, "r+b")

    def seal(self, like: Path | None = None) -> None:
        """Finish every step that can fail on a full disk. Copy the mode of `like` or `path`."""
        self.file.flush()
        descriptor = self.file.fileno()
        os.fsync(descriptor)
        if self._is_nameless:
            # Only when it is given a descriptor does Python use linkat, which follows this link.
            os.link(_OWN_DESCRIPTORS / str(descriptor), self._hidden, src_dir_fd=descriptor)
        old = like or self._path
        self._hidden.chmod(stat.S_IMODE(old.stat().st_mode) if old.exists() else self._new_mode)

    def publish(self) -> None:
        self._hidden.replace(self._path)

    def close(self) -> None:
        self._hidden.unlink(missing_ok=True)
        with suppress(OSError):  # on a full disk, the rest of the buffer fails again
            self.file.close()


def _open_nameless(folder: Path) -> int | None:
    if hasattr(os, "O_TMPFILE") and _OWN_DESCRIPTORS.is_dir():
        with suppress(OSError):  # not every file system has such files
            return os.open(folder, os.O_TMPFILE | os.O_RDWR, _PRIVATE)
    return None


def _mode_of_new_file(unused: Path) -> int:
    """Create a file to see its mode, since reading the umask would change it for all threads."""
    try:
        unused.touch(exist_ok=False)
        return stat.S_IMODE(unused.stat().st_mode)
    finally:
        unused.unlink(missing_ok=True)


def _descriptor_named_by(path: Path) -> int | None:
    """1 for /dev/stdout, 3 for /dev/fd/3, and None for an ordinary path."""
    folders = (Path("/dev/fd"), _OWN_DESCRIPTORS.resolve())
    for _ in range(_MAX_LINKS):
        if path.name.isdecimal() and path.parent.resolve() in folders:
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None
