"""Make a predictor from a task with an imported model: an equation or an ONNX file."""

import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from medpredict.building import verification
from medpredict.building.wiring import wire_up
from medpredict.cohort.patients import id_columns
from medpredict.cohort.rows import RawInput, read_cohort
from medpredict.errors import InputError, Options, listed, mention, quoted
from medpredict.ml.arrays import Floats, Ints
from medpredict.model.card import History
from medpredict.model.predictor import Predictor
from medpredict.model.profile import NO_PROFILE, Profile
from medpredict.options import BuildOptions, check_options, listing_options
from medpredict.stats.figures import cautious_auc, looks_reversed
from medpredict.stats.privacy import without_rare_features
from medpredict.stats.sample import Sample
from medpredict.tables.layout import Wanted
from medpredict.tables.values import read_lone_column
from medpredict.task.columns import find_column
from medpredict.task.definition import Task
from medpredict.task.feature import TaskError
from medpredict.task.toml_file import read_task
from medpredict.training.record import typical_patient

log = logging.getLogger(__name__)

_FEWEST_PATIENTS = 20
_MOST_BAD_ROWS = 0.1  # as a share of all rows
REFERENCE = "Reference"  # the title of an example that explanations start from


@listing_options
def build(
    task: str | os.PathLike[str] | Task, data: Any = None, **given: Unpack[BuildOptions]
) -> Predictor:
    """A model from a task file that has an equation or names an ONNX file. Nothing is fitted.

    It raises an `InputError` unless the model gives the risks that the task expects. `data` is rows
    of the patients that it will see, which give it ranges and a reference for drift. They need no
    labels. With `risk_column`, the model must also give the risks that its source gave those rows.
    What remains to be checked by eye is logged as a warning.
    """
    predictor, advice = assemble(task, data, given)
    for text in advice:
        log.warning("%s", text)
    return predictor


def assemble(
    task: str | os.PathLike[str] | Task, data: Any, given: Options
) -> tuple[Predictor, list[str]]:
    """The model, and advice for whoever builds it. The card's notes are for those who use it."""
    options: BuildOptions = check_options(BuildOptions, given)
    if data is None and any(options.values()):
        raise InputError("The options for reading rows need rows. Give them with", data="FILE")
    if options["force"] and not options["risk_column"]:
        raise InputError(mention("force") + " has no effect without", risk_column="COLUMN")
    folder = Path() if isinstance(task, Task) else Path(task).parent
    task = task if isinstance(task, Task) else read_task(task)
    if not task.is_imported or task.threshold is None:
        raise InputError("The task has no [equation] and no onnx, so it is for `medpredict train`.")

    onnx_file = folder / str(task.onnx)
    estimator, advice = (task.formula, []) if task.formula else wire_up(task, onnx_file)
    predictor = Predictor(task, estimator, task.threshold)
    advice += verification.check(predictor)
    titles = listed(map(quoted, task.expected_risks))
    notes = [f"It gives the expected risk for {titles}."]
    if task.onnx and not options["risk_column"]:
        advice.append(
            "An export can differ from its source in rows that no example shows. To verify it, "
            "give " + mention("data") + " with " + mention("risk_column") + "."
        )

    profile, population = NO_PROFILE, None
    if data is not None:
        X, patients, notes_on_rows = _check_rows(predictor, RawInput.of(data), options)
        notes += notes_on_rows
        X = without_rare_features(X, patients)
        _, first_visits = np.unique(patients, return_index=True)
        population = X[first_visits]
        profile = Profile.of_imported(task, X, population)

    reference, who = _reference(task, population)
    notes.append(f"Explanations compare a patient with {who}.")
    origin = "The equation of a task file" if task.formula else f"The file {onnx_file.name}"
    history: History = {"origin": f"{origin}. {task.source}".strip(), "notes": notes}
    estimator = replace(estimator, reference=reference)
    return replace(predictor, estimator=estimator, profile=profile, history=history), advice


def _check_rows(
    predictor: Predictor, data: RawInput, options: BuildOptions
) -> tuple[Floats, Ints, list[str]]:
    """Check the model on the user's rows. It returns the good rows, their patients and notes."""
    task, risk_column = predictor.task, options["risk_column"]
    set_aside = [risk_column] if risk_column else []
    with data.open(Wanted(task, options["columns"] or {}, set_aside), options) as table:
        header = table.layout.header
        risk_columns = [find_column(header, name) for name in set_aside]
        ids = id_columns(task, table.layout, None, risk_columns)
        X, numbers, cells, errors = table.read_all([*risk_columns, *ids.columns])
    _, patients = ids.choose(header, cells) or (None, numbers)
    good = np.setdiff1d(np.arange(len(X)), list(errors))
    X, patients = X[good], patients[good]

    count = len(np.unique(patients))
    if count < _FEWEST_PATIENTS or len(errors) > _MOST_BAD_ROWS * len(numbers):
        first_error = next(iter(errors.values()), "")
        raise InputError(
            f"The data needs {_FEWEST_PATIENTS} good rows of different patients, and at most a "
            f"tenth of bad ones. It has {count:,} good and {len(errors):,} bad. "
            f"{first_error}".strip()
        )
    notes = []
    if risk_column:
        risks = predictor.estimator.predict(X)
        source_risks = read_lone_column(cells[risk_columns[0]])[good]
        notes.append(verification.compare(risks, source_risks, numbers[good], options))
    _refuse_reversed(predictor, data, options, set_aside)
    notes.append(
        f"Its ranges and its reference for drift are from {len(X):,} rows of "
        f"{data.name or 'a frame'}. Nothing was fitted to them."
    )
    if errors:
        notes.append(f"Skipped {len(errors):,} of the rows, which cannot be used.")
    return X, patients, notes


def _refuse_reversed(
    predictor: Predictor, data: RawInput, options: BuildOptions, set_aside: list[str]
) -> None:
    try:
        cohort = read_cohort(predictor.task, data, options, extra_columns=set_aside)
    except InputError:  # The rows need no labels.
        return
    sample = Sample.of(predictor.probability(cohort.X), cohort.y, cohort.patients)
    if looks_reversed(cautious_auc(sample)):
        disease = predictor.task.labels[1]
        raise TaskError(
            "expected_risks",
            f"the model gives its lowest risks to the rows labelled {disease}. Either those labels "
            f"are reversed, or the expected risks are not those of {disease}.",
        )


def _reference(task: Task, X: Floats | None) -> tuple[Floats, str]:
    """The patient that explanations start from, and a description of that patient."""
    if REFERENCE in task.examples:
        return task.example_rows([REFERENCE])[0], f"the example {REFERENCE}"
    if X is not None:
        typical = typical_patient(task, X, np.arange(len(X)))
        if not task.faults(typical[None]).any():
            return typical, "a typical one of those rows"
    return task.example_rows(task.examples)[0], "the first example"
