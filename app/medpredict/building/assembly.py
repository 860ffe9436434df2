"""Make a predictor of a task that brings its own model."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from medpredict.building import verification
from medpredict.building.verification import wire_up
from medpredict.cohort.rows import RawInput, read_cohort
from medpredict.errors import InputError, listed
from medpredict.ml.arrays import Floats
from medpredict.ml.equation import Equation
from medpredict.ml.onnx_model import OnnxModel
from medpredict.model.card import History
from medpredict.model.predictor import Predictor
from medpredict.model.profile import NO_PROFILE, Profile
from medpredict.options import ReadOptions, check_options, listing_options
from medpredict.stats.figures import cautious_auc, looks_reversed
from medpredict.stats.privacy import without_rare_features
from medpredict.stats.sample import Sample
from medpredict.tables.layout import Wanted
from medpredict.task.definition import Task
from medpredict.task.feature import TaskError
from medpredict.task.toml_file import read_task
from medpredict.training.record import typical_patient

_FEWEST_ROWS = 20
_MOST_BAD_ROWS = 0.1
REFERENCE = "Reference"  # the title of an example that explanations start from


@listing_options
def build(
    task: str | os.PathLike[str] | Task, data: Any = None, **given: Unpack[ReadOptions]
) -> Predictor:
    """A model from a task file that has an equation or names an ONNX file. Nothing is fitted.

    It raises an `InputError` unless the model gives the risks that the task expects. `data` is rows
    of the patients that it will see, which give it ranges and a reference for drift. They need no
    labels.
    """
    reading: ReadOptions = check_options(ReadOptions, given)
    if data is None and any(reading.values()):
        raise InputError("The options for reading rows need rows. Give them with", data="FILE")
    folder = Path() if isinstance(task, Task) else Path(task).parent
    task = task if isinstance(task, Task) else read_task(task)
    if not task.brings_model or task.threshold is None:
        raise InputError("The task has no [equation] and no onnx, so it is for `medpredict train`.")
    estimator: Equation | OnnxModel
    if task.formula:
        estimator, notes = task.formula, list[str]()
    else:
        estimator, notes = wire_up(task, folder / str(task.onnx))
    predictor = Predictor(task, estimator, task.threshold)
    notes += verification.check(predictor)

    profile, X = NO_PROFILE, None
    if data is not None:
        rows = RawInput.of(data)
        X, skipped = _read_rows(task, rows, reading)
        _refuse_reversed(predictor, rows, reading)
        X = without_rare_features(X, np.arange(len(X)))
        profile = Profile.of_users(task, X)
        notes.append(
            f"Its ranges and its reference for drift are from {len(X):,} rows of "
            f"{rows.name or 'a frame'}, without {skipped:,} bad ones. Nothing was fitted to them."
        )
    reference, who = _reference(predictor, X)
    shown = [
        f"{name} {value}" for name, value in task.decode(reference).items() if value is not None
    ]
    notes.append(f"Explanations compare a patient with {who}: {listed(shown, 12)}.")
    origin = (
        "The equation of a task file" if task.formula else f"The file {Path(str(task.onnx)).name}"
    )
    history: History = {"origin": f"{origin}. {task.source}".strip(), "notes": notes}
    estimator = replace(estimator, reference=reference)
    return replace(predictor, estimator=estimator, profile=profile, history=history)


def _read_rows(task: Task, rows: RawInput, reading: ReadOptions) -> tuple[Floats, int]:
    """The good rows, and the number of the others."""
    with rows.open(Wanted(task, reading["columns"] or {}), reading) as table:
        X, _, _, found = table.read_all(())
    X, errors = np.delete(X, list(found), axis=0), list(found.values())
    if len(X) < _FEWEST_ROWS or len(errors) > _MOST_BAD_ROWS * (len(X) + len(errors)):
        raise InputError(
            f"The data needs {_FEWEST_ROWS} good rows, and at most a tenth of bad ones. It has "
            f"{len(X):,} good and {len(errors):,} bad. {''.join(errors[:1])}".strip()
        )
    return X, len(errors)


def _refuse_reversed(predictor: Predictor, rows: RawInput, reading: ReadOptions) -> None:
    cohort = None
    with suppress(InputError):  # The rows need no labels.
        cohort = read_cohort(predictor.task, rows, reading)
    if cohort is None:
        return
    sample = Sample.of(predictor.probability(cohort.X), cohort.y, cohort.patients)
    if looks_reversed(cautious_auc(sample)):
        disease = predictor.task.labels[1]
        raise TaskError(
            "expected_risks",
            f"the model gives its lowest risks to the rows labelled {disease}. Either those labels "
            f"are reversed, or the expected risks are not those of {disease}.",
        )


def _reference(predictor: Predictor, X: Floats | None) -> tuple[Floats, str]:
    """The first of these patients that has a risk."""
    task, candidates = predictor.task, []
    if REFERENCE in task.examples:
        candidates.append((task.example_rows([REFERENCE])[0], f"the example {REFERENCE}"))
    if X is not None:
        typical = typical_patient(task, X, np.arange(len(X)))
        candidates.append((typical, "a typical one of those rows"))
    candidates.append((task.middle, "one in the middle of each range"))
    for row, who in candidates:
        with suppress(InputError):
            predictor.predict_matrix(row[None])
            return row, who
    return task.example_rows(task.examples)[0], "the first example"
