"""Where model files are kept: finding, loading and saving them, one at a time or into a folder.

`install` is safe beside other runs, and keeps the files that it replaces.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from medpredict.atomic import PendingFile, replacing
from medpredict.errors import InputError, ModelFileError, listed
from medpredict.model.file_format import SUFFIX, from_bytes, to_bytes
from medpredict.model.predictor import Predictor

_PACKAGE = Path(__file__).parents[1]
# The models are inside the package once it is installed, and at the top of a checkout.
BUNDLED_MODELS = _PACKAGE / "models"
if not BUNDLED_MODELS.is_dir():
    BUNDLED_MODELS = _PACKAGE.parents[1] / "models"

PREVIOUS = "previous"  # the subfolder that keeps replaced files


def model_files(folder: Path) -> dict[str, Path]:
    """The model files in a folder, by name."""
    paths = sorted(folder.glob(f"[!.]*{SUFFIX}"))
    return {path.stem: path for path in paths}


def load(
    model: str | os.PathLike[str], model_dir: str | os.PathLike[str] | None = None
) -> Predictor:
    """Open a model by its name, or by the path of its .joblib file. Nothing in the file is run.

    A name is looked up in `model_dir`, or else among the bundled models.
    """
    if not isinstance(model, str) or model.endswith(SUFFIX) or os.sep in model:
        return read(Path(model))
    folder = Path(model_dir or BUNDLED_MODELS)
    paths = model_files(folder)
    if model not in paths:
        where = f"in {folder}" if model_dir else "among the bundled ones"
        raise ModelFileError(
            f"There is no model {model!r} {where}. Found: {listed(paths) or 'none'}."
        )
    predictor = read(paths[model])
    require_name(predictor, paths[model])
    return predictor


def read(path: Path) -> Predictor:
    return from_bytes(path.read_bytes, path)


def require_name(predictor: Predictor, path: Path) -> None:
    if predictor.name != path.stem:
        raise ModelFileError(
            f"Cannot load {path}: it holds a {predictor.name} model, so it must be called "
            f"{predictor.name}{SUFFIX}."
        )


def save(predictor: Predictor, path: str | os.PathLike[str]) -> None:
    """Write a model file. A reader sees the old file or the whole new one."""
    with replacing(Path(path)) as file:
        file.write(to_bytes(predictor))


@dataclass(frozen=True)
class Installed:
    """The files that were written, each by its model's name."""

    saved: dict[str, Path]
    kept: dict[str, Path]  # where each replaced file now is
    copied: dict[str, Path]  # the bundled models that a new folder was given


def install(predictors: Iterable[Predictor], folder: Path) -> Installed:
    """Save the models. A new folder for a bundled task also gets the other bundled models."""
    contents = {predictor.name: to_bytes(predictor) for predictor in predictors}
    return put(contents, folder, model_files(BUNDLED_MODELS))


def put(
    contents: dict[str, bytes], folder: Path, bundled_files: dict[str, Path] | None = None
) -> Installed:
    """Every file is written before any is replaced, so a full disk changes no model."""
    bundled_files = bundled_files or {}
    saved = {name: folder / f"{name}{SUFFIX}" for name in contents}
    kept: dict[str, Path] = {}
    copied: dict[str, Path] = {}
    drafts: list[PendingFile] = []
    folder.mkdir(parents=True, exist_ok=True)

    with locked(folder), ExitStack() as stack:

        def write(path: Path, content: bytes, like: Path | None = None) -> None:
            drafts.append(draft := stack.enter_context(closing(PendingFile(path))))
            draft.file.write(content)
            draft.seal(like)

        stack.callback(_remove_if_empty, folder / PREVIOUS)
        for name, path in saved.items():
            if path.is_file() and (old := path.read_bytes()) != contents[name]:
                kept[name] = folder / PREVIOUS / f"{name}-{_version_of_file(path, old)}{SUFFIX}"
                kept[name].parent.mkdir(exist_ok=True)
                write(kept[name], old, like=path)
        is_new = not model_files(folder) and saved.keys() <= bundled_files.keys()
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
def locked(folder: Path) -> Iterator[None]:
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


def _version_of_file(path: Path, content: bytes) -> str:
    with suppress(ModelFileError):
        version = read(path).version
        if re.fullmatch(r"\w{1,64}", version):  # it comes from a file, and goes into a path
            return version
    return hashlib.sha256(content).hexdigest()[:12]


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


Model = Predictor | str | os.PathLike[str]


def as_predictor(model: Model) -> Predictor:
    if not isinstance(model, Predictor | str | os.PathLike):
        raise InputError(
            f"The model must be a medpredict model, its name or its path, not a "
            f"{type(model).__name__}."
        )
    return model if isinstance(model, Predictor) else load(model)
