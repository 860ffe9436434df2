"""Where model files are kept: finding, loading and saving them, one at a time or into a folder.

`install` and `put` lock the folder against other runs, and keep each file that they replace as
`previous/NAME-VERSION.joblib`.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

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

Model = Predictor | str | os.PathLike[str]


def model_files(folder: Path) -> dict[str, Path]:
    """The model files in a folder by name, without hidden ones."""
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


class Installed(NamedTuple):
    """The files that were written, each by its model's name."""

    saved: dict[str, Path]
    kept: dict[str, Path]  # where each replaced file was moved
    copied: dict[str, Path]  # the bundled models that a new folder was given


def install(predictors: Iterable[Predictor], folder: Path) -> Installed:
    """Save the models. A new folder for a bundled task also gets the other bundled models."""
    contents = {predictor.name: to_bytes(predictor) for predictor in predictors}
    bundled = model_files(BUNDLED_MODELS)
    is_bundled_task = contents.keys() <= bundled.keys()
    others = [path for name, path in bundled.items() if name not in contents]
    return put(contents, folder, others if is_bundled_task else [])


def put(contents: dict[str, bytes], folder: Path, copy_if_new: Iterable[Path] = ()) -> Installed:
    """Write model files by name, and also copy some others if the folder has no model yet.

    Every file is written before any is replaced, so a full disk changes no model.
    """
    saved = {name: folder / f"{name}{SUFFIX}" for name in contents}
    kept, copied, drafts = {}, {}, []
    folder.mkdir(parents=True, exist_ok=True)

    with locked(folder), ExitStack() as stack:

        def write(path: Path, content: bytes, like: Path | None = None) -> None:
            draft = stack.enter_context(closing(PendingFile(path)))
            draft.file.write(content)
            draft.seal(like)
            drafts.append(draft)

        stack.callback(_remove_if_empty, folder / PREVIOUS)
        for name, path in saved.items():
            if path.is_file() and (old := path.read_bytes()) != contents[name]:
                kept[name] = folder / PREVIOUS / f"{name}-{_version_of_file(path, old)}{SUFFIX}"
                kept[name].parent.mkdir(exist_ok=True)
                write(kept[name], old, like=path)
            write(path, contents[name])
        if not model_files(folder):
            for source in copy_if_new:
                copied[source.stem] = folder / source.name
                write(copied[source.stem], source.read_bytes())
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
    """The model's version, or a hash of the file if it is damaged."""
    with suppress(ModelFileError):
        version = read(path).version
        if re.fullmatch(r"\w{1,64}", version):  # It becomes part of a path, so it must be safe.
            return version
    return hashlib.sha256(content).hexdigest()[:12]


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def as_predictor(model: Model) -> Predictor:
    if isinstance(model, Predictor):
        return model
    if isinstance(model, str | os.PathLike):
        return load(model)
    kind = type(model).__name__
    raise InputError(f"The model must be a medpredict model, its name or its path, not a {kind}.")
