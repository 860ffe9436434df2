"""Run a compiled parser in a process of its own, with limits on its memory and its time.

A damaged file can crash such a parser, and a small one can ask it for gigabytes. The child
process runs this module, which imports little so that it starts quickly. The child reads the file
from its standard input, and sends pickled messages back on its standard output.
"""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, suppress
from typing import IO, Any

from medpredict.errors import InputError, LimitError

_TOO_LARGE, _NOT_DECODED = 4, 5  # the child's exit statuses
_BASE_MEMORY = 128 << 20  # bytes, for Python and the parser's library
# A larger file is allowed more: these many bytes for each of its own.
_MEMORY_PER_BYTE = 100
_CONTENT_PER_BYTE = 1000  # because columns of flags and blanks compress very well
# By default these libraries reserve much memory that they never use, which counts to the limit.
_LEAN = {"ARROW_DEFAULT_MEMORY_POOL": "system", "OPENBLAS_NUM_THREADS": "1"}

# A parser takes the file and a budget: the most bytes that the unpacked content may have. It raises
# MemoryError past the budget, UnicodeError for text in an unknown encoding, and InputError for a
# refusal in its own words. Any other error means that the file is damaged.
Parser = Callable[[IO[bytes], int], Iterator[Any]]


def isolated(
    parse: Parser,
    file: IO[bytes],
    kind: str,
    limit: int,
    *,
    grows_with_file: bool = True,
    seconds: float = 0,
    cancelled: threading.Event | None = None,
) -> Generator[Any]:
    """What `parse` yields, as it yields it. `kind` names the format in a refusal.

    `limit` is the parser's budget, unless `grows_with_file` gives a large file more. `seconds`
    limits processor time, so a slow consumer does not use it up; 0 means no limit. The limit on
    memory works only on Linux.
    """
    with ExitStack() as stack:
        source = _with_descriptor(file, stack)
        size = os.fstat(source.fileno()).st_size if grows_with_file else 0
        budget = max(limit, _CONTENT_PER_BYTE * size)
        memory = 3 * limit + _BASE_MEMORY + _MEMORY_PER_BYTE * size
        job = pickle.dumps((parse, budget, memory, seconds))
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, job.hex()],
            stdin=source,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | _LEAN,
        )
        stack.enter_context(child)
        stack.callback(child.kill)
        if cancelled:
            threading.Thread(target=_kill_once_set, args=(child, cancelled), daemon=True).start()
        assert child.stdout
        with suppress(EOFError, pickle.UnpicklingError):  # The status shows if it ended early.
            while True:
                message = pickle.load(child.stdout)
                if isinstance(message, InputError):
                    raise message
                yield message
        status = child.wait()

    if cancelled and cancelled.is_set():
        from concurrent.futures import CancelledError  # slow to import

        raise CancelledError
    if status in (_TOO_LARGE, -signal.SIGABRT):  # Rust aborts when it is refused memory
        raise LimitError(
            f"The {kind} file unpacks to more than {budget:,} bytes, counting the empty cells "
            "between used ones. Unless it is damaged, save it as CSV."
        )
    if status < 0 and status == -signal.SIGPROF:  # Windows has neither
        raise LimitError(
            f"The {kind} file takes more than {seconds:g} seconds to read. Save it as CSV, or "
            "ask whoever runs the service to process it."
        )
    if status == _NOT_DECODED:
        message = f"The {kind} file is damaged, or its text needs its encoding named with"
        raise InputError(message, "encoding", encoding="NAME")
    if status:
        raise InputError(f"The {kind} file is damaged or cut short. Save it again, or as CSV.")


def _kill_once_set(child: subprocess.Popen[bytes], cancelled: threading.Event) -> None:
    while child.returncode is None:
        if cancelled.wait(0.1):
            child.kill()
            return


def _with_descriptor(file: IO[bytes], stack: ExitStack) -> IO[bytes]:
    """The child needs a real file in which to seek, so a pipe or bytes in memory are copied."""
    with suppress(OSError):
        if file.seekable() and file.fileno() >= 0:
            return file
    if file.seekable() and hasattr(os, "memfd_create"):  # An upload stays off the disk.
        copy: IO[bytes] = stack.enter_context(os.fdopen(os.memfd_create("table"), "w+b"))
    else:
        copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(file, copy)
    copy.flush()
    return copy


def _run_child() -> None:
    parse, budget, memory, seconds = pickle.loads(bytes.fromhex(sys.argv[1]))
    file = sys.stdin.buffer
    file.seek(0)
    # A parser may print, so its standard output is moved out of the way of the messages.
    out = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_PROF, seconds)  # Its signal ends the process.
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a dump would hold patients' values
        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        if soft == resource.RLIM_INFINITY or soft > memory:
            resource.setrlimit(resource.RLIMIT_DATA, (memory, hard))
    try:
        for message in parse(file, budget):
            pickle.dump(message, out, pickle.HIGHEST_PROTOCOL)
            out.flush()
    except InputError as error:
        pickle.dump(error, out)
        out.flush()
    except MemoryError:
        sys.exit(_TOO_LARGE)
    except UnicodeError:
        sys.exit(_NOT_DECODED)


if __name__ == "__main__":
    _run_child()
