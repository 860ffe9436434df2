"""Run a parser that is written in C in a process of its own, with a ceiling on its memory.

A damaged file can crash such a parser, and a small one can ask it for gigabytes.
"""

import io
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, suppress
from typing import IO, Any

from medpredict.errors import InputError, LimitError

_TOO_LARGE, _NOT_DECODED = 4, 5  # exit statuses
_MEMORY_PER_BYTE = 100  # of the file, on top of a fixed allowance
_CONTENT_PER_BYTE = 1000  # columns of flags and blanks pack very well
# By default these libraries reserve much memory that they never use, and it would count.
_LEAN = {"ARROW_DEFAULT_MEMORY_POOL": "system", "OPENBLAS_NUM_THREADS": "1"}

# It takes the file and the most bytes that its content may have, and raises MemoryError past that.
Parser = Callable[[IO[bytes], int], Iterator[Any]]


def isolated(parse: Parser, file: io.BufferedReader, kind: str, limit: int) -> Generator[Any]:
    """What `parse` yields, as it yields it. `kind` names the format in a refusal."""
    with ExitStack() as stack:
        source = _on_disk(file, stack)
        command = [sys.executable, "-P", "-m", __name__, pickle.dumps((parse, limit)).hex()]
        child = subprocess.Popen(
            command,
            stdin=source,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | _LEAN,
        )
        stack.enter_context(child)
        stack.callback(child.kill)
        assert child.stdout
        with suppress(EOFError, pickle.UnpicklingError):  # the status says if the end was early
            while True:
                yield pickle.load(child.stdout)
        if child.wait() == _TOO_LARGE:
            raise LimitError(
                f"The {kind} file unpacks to far more than its size suggests. Unless it is "
                "damaged, save it as CSV."
            )
        if child.returncode == _NOT_DECODED:
            message = f"The {kind} file is damaged, or its text needs its encoding named with"
            raise InputError(message, "encoding", encoding="NAME")
        if child.returncode:
            raise InputError(f"The {kind} file is damaged or cut short. Save it again, or as CSV.")


def _on_disk(file: io.BufferedReader, stack: ExitStack) -> IO[bytes]:
    """The parsers jump about in the file, so a pipe or bytes in memory are copied first."""
    with suppress(OSError):
        if file.seekable() and file.fileno() >= 0:
            return file
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(file, copy)
    copy.flush()
    return copy


def _main() -> None:
    parse, limit = pickle.loads(bytes.fromhex(sys.argv[1]))
    file = sys.stdin.buffer
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    # A parser may print, so its standard output is moved out of the way of the messages.
    out = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a dump would hold patients' values
        ceiling = 3 * limit + (128 << 20) + _MEMORY_PER_BYTE * size
        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        if soft == resource.RLIM_INFINITY or soft > ceiling:
            resource.setrlimit(resource.RLIMIT_DATA, (ceiling, hard))
    try:
        for message in parse(file, max(limit, _CONTENT_PER_BYTE * size)):
            pickle.dump(message, out, pickle.HIGHEST_PROTOCOL)
            out.flush()
    except MemoryError:
        sys.exit(_TOO_LARGE)
    except UnicodeError:
        sys.exit(_NOT_DECODED)


if __name__ == "__main__":
    _main()
