"""What `train`, `build` and `recalibrate` do with a new model."""

import shlex
from collections.abc import Callable, Iterable
from pathlib import Path

from medpredict.errors import ModelFileError
from medpredict.model.card import Card
from medpredict.model.predictor import Predictor
from medpredict.model.store import install, load


def model_in(folder: Path, name: str) -> Predictor | None:
    try:
        return load(name, folder)
    except ModelFileError:
        return None


def save_and_report(
    predictors: list[Predictor], folder: Path, summary: Callable[[Predictor], Iterable[str]]
) -> None:
    """It saves before it prints, so that a closed pipe cannot lose the models."""
    installed = install(predictors, folder)
    for predictor in predictors:
        print(*summary(predictor), f"Saved {installed.saved[predictor.name]}", sep="\n\n")
        if predictor.name in installed.kept:
            print(f"Kept the model that it replaces as {installed.kept[predictor.name]}")
    for name in installed.copied:
        print(f"Copied the bundled {name} model into the new folder. Delete it if unwanted.")
    print(f"Serve with: medpredict serve --model-dir {shlex.quote(str(folder))}")


def threshold_line(card: Card) -> str:
    value, target = card["threshold"]["value"], card["threshold"]["target_sensitivity"]
    reason = f"for a sensitivity of {100 * target:g}%" if target else "as given"
    return f"Threshold {value:g}, {reason}."
