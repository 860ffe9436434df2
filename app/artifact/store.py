"""Save and load model files. The format is described in docs/training.md."""

from pathlib import Path
from typing import Any

import numpy as np

from app.artifact import plain
from app.artifact.artifact import Artifact
from app.atomic import replacing
from app.errors import ModelFileError
from app.tasks.task import Task

FORMAT = 1

_PACKAGE = Path(__file__).parents[1]
# Inside the package once installed; beside it in a checkout.
BUNDLED = _PACKAGE / "models" if (_PACKAGE / "models").is_dir() else _PACKAGE.parent / "models"


def path_in(folder: Path | None, task: Task) -> Path:
    return (folder or BUNDLED) / f"{task.name}.joblib"


def save(artifact: Artifact, path: Path) -> None:
    import joblib  # slow to import, and only saving needs it

    rows = np.array(list(artifact.task.examples.values()), np.float64)
    content = {
        "format": FORMAT,
        "task": artifact.task.name,
        "features": list(artifact.task.names),
        "model": plain.flatten(artifact.model),
        "card": artifact.card,
        "known_answer": {
            "rows": rows.tolist(),
            "probabilities": artifact.model.predict(rows).tolist(),
        },
    }
    with replacing(path) as file:
        joblib.dump({**content, "checksum": plain.checksum(content)}, file, protocol=4)


def load(path: Path, task: Task) -> Artifact:
    """Read and check a model file, without running anything in it."""
    try:
        return _checked(plain.unpickle(path.read_bytes()), task)
    except OSError as error:
        reason = error.strerror or "it cannot be read"
    except ModelFileError as error:
        reason = str(error)
    except Exception:  # foreign bytes can fail in any way, at any step
        reason = "it is cut short, damaged, or not a medpredict model file"
    raise ModelFileError(f"Cannot load {path}: {reason}.")


def _checked(content: dict[str, Any], task: Task) -> Artifact:
    if content["format"] != FORMAT:
        raise ModelFileError(f"its format is {int(content['format'])}; this release reads {FORMAT}")
    if content.pop("checksum") != plain.checksum(content):
        raise ModelFileError("its checksum does not match, so it is damaged")
    if content["task"] != task.name:
        raise ModelFileError(f"it holds a {content['task']} model, not a {task.name} one")
    if tuple(content["features"]) != task.names:
        raise ModelFileError("its features are not this release's, or are in another order")

    artifact = Artifact(task, plain.rebuild(content["model"]), content["card"])
    rows = np.array(content["known_answer"]["rows"])
    drift = artifact.model.predict(rows) - content["known_answer"]["probabilities"]
    if not np.abs(drift).max() < 1e-9:
        raise ModelFileError("it does not give the answer that it gave when it was saved")
    if not (artifact.version and 0 <= artifact.threshold <= 1 and artifact.remarker.of(rows)):
        raise ModelFileError("its card lacks a version or a threshold")
    return artifact
