"""A worker's counts, and their sum over all workers.

Each worker counts in memory and, if there are several, copies its counts to a file at intervals. A
full or emptied folder can therefore make a total wrong for a while, but cannot stop a prediction.

prometheus-client's multiprocess mode would not do. It counts in memory-mapped files, so an emptied
folder loses the counts for good, and a missing one raises an error inside a request. It is also
chosen for the whole process by an environment variable, which `create_app` must not set.
"""

import logging
import os
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path

import orjson

log = logging.getLogger(__name__)

Series = tuple[str, ...]  # the name of a metric, then the values of its labels
Counts = Counter[Series]


class SharedFolder:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._path = folder / f"{os.getpid()}-{os.urandom(4).hex()}.json"
        self._written = b""
        self._is_failing = False

    def write(self, counters: Counts, gauges: Counts) -> None:
        content = orjson.dumps([list(counters.items()), list(gauges.items())])
        try:
            if content != self._written or not self._path.exists():
                self._folder.mkdir(mode=0o700, exist_ok=True)
                _replace(self._path, content)
        except OSError as error:
            if not self._is_failing:
                log.warning("cannot share metrics", extra={"error": error.strerror})
            self._is_failing = True
        else:
            self._written, self._is_failing = content, False

    def others(self) -> Counts:
        """The counters of every other worker, alive or not, and the gauges of those alive."""
        total = Counts()
        with suppress(OSError):
            for path in set(self._folder.glob("*.json")) - {self._path}:
                with suppress(OSError, ValueError):
                    counters, gauges = orjson.loads(path.read_bytes())
                    if _is_alive(path):
                        counters += gauges
                    total.update({tuple(series): value for series, value in counters})
        return total

    def drop_from_dead(self, is_unwanted: Callable[[Series], bool]) -> None:
        """Remove these counters from the files of the workers that have died."""
        with suppress(OSError, ValueError):
            for path in filterfalse(_is_alive, self._folder.glob("*.json")):
                with suppress(OSError, ValueError):
                    counters, _ = orjson.loads(path.read_bytes())
                    kept = [each for each in counters if not is_unwanted(tuple(each[0]))]
                    _replace(path, orjson.dumps([kept, []]))


def _replace(path: Path, content: bytes) -> None:
    """A reader sees the old content or the new, even if several workers write at once."""
    draft = path.with_suffix(f".{os.getpid()}.part")
    draft.write_bytes(content)
    draft.replace(path)


def _is_alive(path: Path) -> bool:
    """Whether the worker that owns this file is running."""
    pid = int(path.stem.partition("-")[0])
    try:
        if os.name == "posix":  # on Windows, this would end the process
            os.kill(pid, 0)
    except OSError:
        return False
    return True
