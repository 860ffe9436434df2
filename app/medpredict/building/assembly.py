"""Make a predictor of a task that brings its own model."""

import logging
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from medpredict.building import verification
from medpredict.building.wiring import wire_up
from medpredict.cohort.patients import choose_patient_column, number_ids
from medpredict.cohort.rows import RawInput, id_columns, read_cohort
from medpredict.errors import InputError, Options, listed, mention, quoted
from medpredict.ml.arrays import Floats, Ints
from medpredict.ml.equation import Equation
from medpredict.ml.onnx_model import OnnxModel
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

_FEWEST_ROWS = 20
_MOST_BAD_ROWS = 0.1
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
    if not task.brings_model or task.threshold is None:
        raise InputError("The task has no [equation] and no onnx, so it is for `medpredict train`.")
    estimator: Equation | OnnxModel
    if task.formula:
        estimator, advice = task.formula, list[str]()
    else:
        estimator, advice = wire_up(task, folder / str(task.onnx))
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
        rows = RawInput.of(data)
        X, patients, skipped, source = _read_rows(task, rows, options)
        if source:
            notes.append(verification.compare(estimator.predict(X), source, options["force"]))
        _refuse_reversed(predictor, rows, options)
        X = without_rare_features(X, patients)
        population = X[np.unique(patients, return_index=True)[1]]  # each patient's first row
        profile = Profile.of_users(task, X, population)
        notes.append(
            f"Its ranges and its reference for drift are from {len(X):,} rows of "
            f"{rows.name or 'a frame'}, without {skipped:,} bad ones. Nothing was fitted to them."
        )
    reference, who = _reference(predictor, population)
    values = task.decode(reference).items()
    shown = [f"{task.titles[name]} {value}" for name, value in values if value is not None]
    notes.append(f"Explanations compare a patient with {who}: {listed(shown, 12)}.")
    origin = (
        "The equation of a task file" if task.formula else f"The file {Path(str(task.onnx)).name}"
    )
    history: History = {"origin": f"{origin}. {task.source}".strip(), "notes": notes}
    estimator = replace(estimator, reference=reference)
    return replace(predictor, estimator=estimator, profile=profile, history=history), advice


def _read_rows(
    task: Task, rows: RawInput, options: BuildOptions
) -> tuple[Floats, Ints, int, verification.SourceRisks | None]:
    """The good rows and their patients, the number of the others, and the source's risks."""
    risk_column = options["risk_column"]
    set_aside = [risk_column] if risk_column else []
    with rows.open(Wanted(task, options["columns"] or {}, set_aside), options) as table:
        columns = [find_column(table.layout.header, name) for name in set_aside]
        header, (ids, is_stated) = (
            table.layout.header,
            id_columns(task, table.layout, None, columns),
        )
        X, numbers, cells, found = table.read_all([*columns, *ids])
    id = ids[0] if is_stated else choose_patient_column(header, {at: cells[at] for at in ids})
    is_good = ~np.isin(np.arange(len(X)), list(found))
    X, errors = X[is_good], list(found.values())
    patients = numbers[is_good] if id is None else number_ids(cells[id])[is_good]
    count = len(np.unique(patients))
    if count < _FEWEST_ROWS or len(errors) > _MOST_BAD_ROWS * (len(X) + len(errors)):
        raise InputError(
            f"The data needs {_FEWEST_ROWS} good rows of different patients, and at most a tenth "
            f"of bad ones. It has {count:,} good and {len(errors):,} bad. "
            f"{''.join(errors[:1])}".strip()
        )
    if not risk_column:
        return X, patients, len(errors), None
    risks = read_lone_column(cells[columns[0]])
    return (
        X,
        patients,
        len(errors),
        verification.SourceRisks(risk_column, risks[is_good], numbers[is_good]),
    )


def _refuse_reversed(predictor: Predictor, rows: RawInput, options: BuildOptions) -> None:
    cohort, set_aside = None, list(filter(None, [options["risk_column"]]))
    with suppress(InputError):  # The rows need no labels.
        cohort = read_cohort(predictor.task, rows, options, extra_columns=set_aside)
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
    """The patient that explanations start from, and who she is."""
    task = predictor.task
    if REFERENCE in task.examples:
        return task.example_rows([REFERENCE])[0], f"the example {REFERENCE}"
    if X is not None:
        typical = typical_patient(task, X, np.arange(len(X)))
        if not task.faults(typical[None]).any():
            return typical, "a typical one of those rows"
    return task.example_rows(task.examples)[0], "the first example"
