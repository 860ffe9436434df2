"""The model in service for each task, and its replacement when the file changes."""

import logging
from collections.abc import Iterator
from pathlib import Path

from app import artifact
from app.artifact import Artifact
from app.errors import ModelFileError
from app.tasks import TASKS

log = logging.getLogger(__name__)


class Registry:
    """A request reads `current[name]` once, so one version answers all of it."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder or artifact.BUNDLED
        self._paths = {name: artifact.path_in(folder, task) for name, task in TASKS.items()}
        self._seen = {name: _signature(path) for name, path in self._paths.items()}
        self.current = {name: self._load(name) for name in TASKS}

    @property
    def versions(self) -> dict[str, str]:
        return {name: model.version for name, model in self.current.items()}

    def refresh(self) -> Iterator[tuple[str, bool]]:
        """Try each file that has changed; yield its task, and whether it went into service."""
        for name, path in self._paths.items():
            # Taken before reading, so that a write during the read counts as another change.
            signature = _signature(path)
            if signature == self._seen[name]:
                continue
            self._seen[name] = signature
            try:
                self.current[name] = self._load(name)
            except ModelFileError as error:
                kept = self.current[name].version
                log.error("reload failed", extra={"model": name, "error": str(error), "kept": kept})
                yield name, False
            else:
                log.info("reloaded", extra={"model": name, "version": self.current[name].version})
                yield name, True

    def _load(self, name: str) -> Artifact:
        return artifact.load(self._paths[name], TASKS[name])


def _signature(path: Path) -> tuple[int, ...]:
    """Changes on a rename, a copy in place, or a swap of any symlink on the way."""
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
