"""Save a shadow, which is a version on trial beside the live one, promote it, or roll back."""

from pathlib import Path

from medpredict.errors import InputError, ModelFileError, listed
from medpredict.model import store
from medpredict.model.file_format import to_bytes
from medpredict.model.predictor import Predictor
from medpredict.model.store import Installed

FOLDER = "shadow"  # inside the folder of the live models


def difference(shadow: Predictor, live: Predictor) -> str | None:
    """Name what would make a caller's row, or its answer, mean something else to the shadow."""
    expected = _interface(live)
    for name, value in _interface(shadow).items():
        if value != expected[name]:
            return name
    return None


def _interface(predictor: Predictor) -> dict[str, object]:
    task = predictor.task
    units = [feature.unit for feature in task.features]
    return {"labels": task.labels, "features": task.names, "units": units, "levels": task.levels}


def save_shadows(shadows: list[Predictor], folder: Path) -> Installed:
    """Save the shadows. In a new folder, the bundled models become the live ones."""
    live_folder = folder if store.model_files(folder) else store.BUNDLED_MODELS
    for shadow in shadows:
        if shadow.name not in store.model_files(live_folder):
            raise InputError(f"Nothing was saved: {folder} has no live {shadow.name} model.")
        live = store.load(shadow.name, live_folder)
        if shadow.version == live.version:
            raise InputError(f"Nothing was saved: version {live.version} is live already.")
        _require_alike(shadow, live)
    contents = {shadow.name: to_bytes(shadow) for shadow in shadows}
    copied = {} if live_folder == folder else store.install([], folder).copied
    return store.put(contents, folder / FOLDER)._replace(copied=copied)


def promote(name: str, folder: Path) -> Installed:
    """Make the shadow live. Its file is removed last, so a run that is killed loses no model."""
    path = store.model_files(folder / FOLDER).get(name)
    if path is None:
        raise InputError(f"There is no shadow of {name} in {folder}. {_choices(name, folder)}")
    with store.locked(path.parent):
        content, shadow = path.read_bytes(), store.load(name, path.parent)
        try:
            _require_alike(shadow, store.load(name, folder))
        except ModelFileError:
            # A damaged live file cannot be compared, and must not block its own replacement.
            if name not in store.model_files(folder):
                raise
        installed = store.put({name: content}, folder)
        path.unlink()
    return installed


def restore(name: str, folder: Path, version: str) -> Installed:
    """Make a previous version live again."""
    path = _previous(name, folder).get(version)
    if path is None:
        raise InputError(f"{name} has no previous version {version}. {_choices(name, folder)}")
    if store.read(path).name != name:
        raise InputError(f"{path} holds another model than {name}.")
    return store.put({name: path.read_bytes()}, folder)


def _previous(name: str, folder: Path) -> dict[str, Path]:
    """The files that were replaced, by version."""
    files = {}
    for stem, path in store.model_files(folder / store.PREVIOUS).items():
        model, _, version = stem.rpartition("-")
        if model == name:
            files[version] = path
    return files


def _choices(name: str, folder: Path) -> str:
    return f"Its previous versions: {listed(_previous(name, folder), 50) or 'none'}."


def _require_alike(shadow: Predictor, live: Predictor) -> None:
    if what := difference(shadow, live):
        raise InputError(
            f"Nothing was changed: a shadow must have the {what} of the live {live.name} model, "
            "in the same order, and this one does not."
        )
