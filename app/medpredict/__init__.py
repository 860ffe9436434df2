"""Serve a clinical risk model, validate it on your own patients, and adapt it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from medpredict.errors import InputError, MedpredictError, ModelFileError, VerdictError

if TYPE_CHECKING:
    from medpredict.api.app import create_app
    from medpredict.building.assembly import build
    from medpredict.evaluation.evaluate import evaluate, evaluate_risks
    from medpredict.evaluation.report import report
    from medpredict.model.predictor import Predictor
    from medpredict.model.results import Predictions
    from medpredict.model.store import load, save
    from medpredict.settings import Settings
    from medpredict.training.recalibrate import recalibrate
    from medpredict.training.train import train

__version__ = "0.4.0"

__all__ = [
    "InputError",
    "MedpredictError",
    "ModelFileError",
    "Predictions",
    "Predictor",
    "Settings",
    "VerdictError",
    "build",
    "create_app",
    "evaluate",
    "evaluate_risks",
    "load",
    "recalibrate",
    "report",
    "save",
    "train",
]

# Each name is imported when it is first used, so that `import medpredict` loads next to nothing.
_MODULES = {
    "Predictions": "model.results",
    "Predictor": "model.predictor",
    "Settings": "settings",
    "build": "building.assembly",
    "create_app": "api.app",
    "evaluate": "evaluation.evaluate",
    "evaluate_risks": "evaluation.evaluate",
    "load": "model.store",
    "recalibrate": "training.recalibrate",
    "report": "evaluation.report",
    "save": "model.store",
    "train": "training.train",
}

if not TYPE_CHECKING:  # a type checker should still report a misspelt name

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'medpredict' has no attribute {name!r}")
        return getattr(import_module(f"medpredict.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
