"""Save and load model files. The format is described in docs/training.md.

Put models into a folder, safely beside other runs, and keep the files that they replace.
"""

import hashlib
import io
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from medpredict.atomic import PendingFile, replacing
from medpredict.errors import InputError, ModelFileError, listed
from medpredict.model import plain_data
from medpredict.model.migration import MIGRATIONS
from medpredict.model.predictor import Calibration, Predictor
from medpredict.task.definition import Task

FORMAT = 3
SUFFIX = ".joblib"

_PACKAGE = Path(__file__).parents[1]
# The models are inside the package once it is installed, and at the top of a checkout.
BUNDLED_MODELS = _PACKAGE / "models"

PREVIOUS = "previous"

if not BUNDLED_MODELS.is_dir():
    BUNDLED_MODELS = _PACKAGE.parents[1] / "models"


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


def to_bytes(predictor: Predictor) -> bytes:
    import joblib  # slow to import, and only saving needs it

    task = predictor.task
    rows = np.array([task.encode(example) for example in predictor.examples.values()])
    content = {
        "format": FORMAT,
        "task": task.name,
        "features": list(task.names),
        "version": predictor.version,
        "definition": task.to_dict(),
        "model": plain_data.flatten(predictor.estimator),
        "calibration": predictor.calibration._asdict(),
        "threshold": predictor.threshold,
        "profile": plain_data.flatten(predictor.profile),
        "examples": predictor.examples,
        "history": predictor.history,
        "card": predictor.card,  # for programs that open the file without this package
        "known_answer": {
            "rows": rows.tolist(),
            "probabilities": predictor.predict_matrix(rows).probability.tolist(),
        },
    }
    content = plain_data.simplified(content)
    file = io.BytesIO()
    joblib.dump({**content, "checksum": plain_data.checksum(content)}, file, protocol=4)
    # It is read back, so that a file that would not load never replaces one that does.
    _from_bytes(file.getvalue, Path(f"{predictor.name}{SUFFIX}"))
    return file.getvalue()


def read(path: Path) -> Predictor:
    return _from_bytes(path.read_bytes, path)


def _from_bytes(content: Callable[[], bytes], path: Path) -> Predictor:
    cause = None
    try:
        return _checked(plain_data.unpickle(content()), path)
    except (OSError, MemoryError) as error:
        cause = error  # it tells the registry that the file itself may be sound
        reason = getattr(error, "strerror", None) or "it cannot be read"
    except ModelFileError as error:
        reason = str(error)
    except InputError as error:  # such as an extra that is not installed
        reason = f"it is damaged, or cannot be used here. {error}".removesuffix(".")
    except Exception:  # A file that is not ours can fail in any way, at any step.
        reason = "it is cut short, damaged, or not a medpredict model file"
    raise ModelFileError(f"Cannot load {path}: {reason}.") from cause


def _checked(content: dict[str, Any], path: Path) -> Predictor:
    if content["format"] not in (*MIGRATIONS, FORMAT):
        raise ModelFileError(
            f"its format is {int(content['format'])}, and this release reads up to {FORMAT}"
        )
    if content.pop("checksum") != plain_data.checksum(content):
        raise ModelFileError("its checksum does not match, so it is damaged")
    for older in range(content["format"], FORMAT):
        content = MIGRATIONS[older](content)

    predictor = Predictor(
        Task.from_dict(content["definition"]),
        plain_data.rebuild(content["model"]),
        content["threshold"],
        Calibration(**content["calibration"]),
        plain_data.rebuild(content["profile"]),
        content["examples"],
        content["history"],
    )
    # A model keeps the version that it was saved with, even if a migration has changed its parts.
    vars(predictor).update(version=content["version"], file=path)
    if tuple(content["features"]) != predictor.task.names or content["task"] != predictor.name:
        raise ModelFileError("its features are not those of its task, or are in another order")
    if predictor.version != content["card"]["model_version"]:
        raise ModelFileError("its version is damaged")

    known = content["known_answer"]
    answers = predictor.predict_matrix(np.array(known["rows"])).probability
    if not np.abs(answers - known["probabilities"]).max() < (1e-5 if predictor.task.onnx else 1e-9):
        raise ModelFileError("it does not give the answer that it gave when it was saved")
    return predictor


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
    contents = {predictor.name: to_bytes(predictor) for predictor in predictors}
    saved = {name: folder / f"{name}{SUFFIX}" for name in contents}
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
                kept[name] = folder / PREVIOUS / f"{name}-{_version(path, old)}{SUFFIX}"
                kept[name].parent.mkdir(exist_ok=True)
                write(kept[name], old, like=path)
        bundled_files = model_files(BUNDLED_MODELS)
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
