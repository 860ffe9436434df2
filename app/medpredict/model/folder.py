"""Put models into a folder, safely beside other runs, and keep the files that they replace."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from medpredict.atomic import PendingFile
from medpredict.errors import ModelFileError
from medpredict.model import store
from medpredict.model.predictor import Predictor

PREVIOUS = "previous"


@dataclass(frozen=True)
class Installed:
    """The files that were written, each by its model's name."""

    saved: dict[str, Path]
    kept: dict[str, Path]  # where each replaced file now is
    copied: dict[str, Path]  # the bundled models that a new folder was given


def install(predictors: Iterable[Predictor], folder: Path) -> Installed:
    """Save the models. A new folder for a bundled task also gets the other bundled models.

    Every file is written before any is replaced, so a full disk leaves the models as they were.
    """
    contents = {predictor.name: store.to_bytes(predictor) for predictor in predictors}
    saved = {name: folder / f"{name}{store.SUFFIX}" for name in contents}
    kept: dict[str, Path] = {}
    copied: dict[str, Path] = {}
    drafts: list[PendingFile] = []
    folder.mkdir(parents=True, exist_ok=True)

    with _locked(folder), ExitStack() as stack:

        def write(path: Path, content: bytes, like: Path | None = None) -> None:
            drafts.append(draft := stack.enter_context(closing(PendingFile(path))))
            draft.file.write(content)
            draft.seal(like)

        stack.callback(_remove_if_empty, folder / PREVIOUS)
        for name, path in saved.items():
            if path.is_file() and (old := path.read_bytes()) != contents[name]:
                kept[name] = folder / PREVIOUS / f"{name}-{_version(path, old)}{store.SUFFIX}"
                kept[name].parent.mkdir(exist_ok=True)
                write(kept[name], old, like=path)
        bundled_files = store.model_files(store.BUNDLED_MODELS)
        is_new = not store.model_files(folder) and saved.keys() <= bundled_files.keys()
        for name, path in saved.items():
            write(path, contents[name])
        for name, bundled in bundled_files.items():
            if is_new and name not in saved:
                copied[name] = folder / bundled.name
                write(copied[name], bundled.read_bytes())
        for draft in drafts:
            draft.publish()
    return Installed(saved, kept, copied)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The lock is on the folder itself, so it needs no file and ends with its process."""
    if os.name != "posix":
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _version(path: Path, content: bytes) -> str:
    with suppress(ModelFileError):
        version = store.read(path).version
        if re.fullmatch(r"\w{1,64}", version):  # it comes from a file, and goes into a path
            return version
    return hashlib.sha256(content).hexdigest()[:12]


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
