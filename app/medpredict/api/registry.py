"""The models in service, which follow the files in a folder."""

import logging
from pathlib import Path
from time import monotonic

from medpredict.errors import ModelFileError
from medpredict.model import store
from medpredict.model.predictor import Predictor

log = logging.getLogger(__name__)

_SECONDS_TO_RETIRE = 5  # so that replacing a file by deleting and copying causes no outage
_SECONDS_TO_RETRY = 2


class Registry:
    def __init__(self, folder: Path | None) -> None:
        self.folder = folder or store.BUNDLED_MODELS
        self.predictors: dict[str, Predictor] = {}
        self._signatures: dict[str, tuple[int, ...]] = {}
        self._retry_at: dict[str, float] = {}
        self._absent_since: dict[str, float] = {}
        for name, path in store.model_files(self.folder).items():
            self._signatures[name] = _signature(path)
            self._load(path)
        if not self.predictors:
            raise ModelFileError(f"Cannot load any model: {self.folder} holds no .joblib file.")

    @property
    def versions(self) -> dict[str, str]:
        return {name: predictor.version for name, predictor in self.predictors.items()}

    def refresh(self) -> list[str]:
        """Load each file that is new or has changed. Return the names of those that failed."""
        paths = store.model_files(self.folder)
        failed = [name for name, path in paths.items() if not self._reload(name, path)]
        self._retire_all_but(set(paths))
        return failed

    def _reload(self, name: str, path: Path) -> bool:
        # The signature is taken first, so that a write during the read counts as another change.
        signature = _signature(path)
        is_retry_due = name in self._retry_at and monotonic() >= self._retry_at[name]
        if signature == self._signatures.get(name) and not is_retry_due:
            return True
        self._signatures[name] = signature
        self._retry_at.pop(name, None)
        try:
            self._load(path)
        except ModelFileError as error:
            if error.__cause__:  # an operating system error, which may pass
                self._retry_at[name] = monotonic() + _SECONDS_TO_RETRY
            kept = self.versions.get(name)
            log.error("reload failed", extra={"model": name, "error": str(error), "kept": kept})
            return False
        if name in self.predictors:
            log.info("reloaded", extra={"model": name, "version": self.predictors[name].version})
        return True

    def _load(self, path: Path) -> None:
        predictor = store.read(path)
        is_copy = path.stem != predictor.name and path.stem.startswith(predictor.name)
        if is_copy and path.with_stem(predictor.name).exists():  # such as diabetes-old.joblib
            log.info("not served", extra={"file": path.name, "copy_of": predictor.name})
            return
        store.require_name(predictor, path)
        # The dict is replaced, never changed, because other threads read it.
        self.predictors = dict(sorted({**self.predictors, predictor.name: predictor}.items()))

    def _retire_all_but(self, present: set[str]) -> None:
        now = monotonic()
        absent = self.predictors.keys() - present
        if absent == self.predictors.keys():  # if every file is gone, the volume was probably lost
            absent = set()
        self._absent_since = {name: self._absent_since.get(name, now) for name in absent}
        for name, since in self._absent_since.items():
            if now - since >= _SECONDS_TO_RETIRE:
                self.predictors = {n: p for n, p in self.predictors.items() if n != name}
                del self._signatures[name]
                log.info("retired", extra={"model": name})


def _signature(path: Path) -> tuple[int, ...]:
    """It changes when the file is renamed or overwritten, or a symlink in its path is swapped."""
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
