"""Hold a model that was brought against its worked examples, and say what they leave unchecked."""

from decimal import Decimal

import numpy as np

from medpredict.errors import InputError, listed, quoted
from medpredict.ml.arrays import Bools, Floats, blocks
from medpredict.ml.equation import Equation
from medpredict.model.predictor import Predictor, what_if
from medpredict.task.definition import Task
from medpredict.task.feature import TaskError

_SLIP = 1.1  # the size of a typing error that the examples should show
_SINGLE_PRECISION = 1e-6
_MOST_EXAMPLES_SWEPT = 5


def meets(task: Task, risk: Floats) -> Bools:
    """Which of the examples' risks round to those expected. Its last axis is the examples."""
    expected = list(map(Decimal, task.expected_risks.values()))
    margin = np.array([10.0 ** int(each.as_tuple().exponent) / 2 for each in expected])
    margin += _SINGLE_PRECISION if task.onnx else 1e-13
    return np.asarray(np.abs(risk - np.array(expected, np.float64)) <= margin)


def mismatch(task: Task, risk: Floats) -> TaskError:
    at = int(meets(task, risk).argmin())
    title, expected = list(task.expected_risks.items())[at]
    has_gap = task.onnx and np.isnan(task.example_rows([title])).any()
    hint = " An exported model may treat a gap differently from the original." if has_gap else ""
    return TaskError(
        f"expected_risks.{title}",
        f"the model gives {risk[at]:.{max(len(expected), 6)}g}, and not {expected}. Check the "
        f"model, and the example's values, units and order, against their source.{hint}",
    )


def check(predictor: Predictor) -> list[str]:
    """It raises if the model fails a check, and otherwise gives notes for the card."""
    task = predictor.task
    X = task.example_rows(task.expected_risks)
    risk = predictor.probability(X)
    if not meets(task, risk).all():
        raise mismatch(task, risk)
    _check_gaps(predictor, X)
    _check_directions(predictor, X[:_MOST_EXAMPLES_SWEPT])

    titles = listed(map(quoted, task.expected_risks))
    notes = [f"It gives the expected risk for {titles}. That checks the copy, and not the model."]
    if task.formula and (unchecked := _unchecked_numbers(task, task.formula, X)):
        notes.append(
            f"No worked example would show an error of a tenth in {listed(unchecked, 8)}. Check "
            "those by eye, or add examples or digits."
        )
    return notes


def _check_gaps(predictor: Predictor, X: Floats) -> None:
    for at, feature in enumerate(predictor.task.features):
        if not feature.optional or feature.if_missing is not None or np.isnan(X[:, at]).any():
            continue
        if predictor.task.onnx:  # A graph can give a plausible risk for a gap that it never saw.
            advice = "give if_missing, or an example that lacks it and has an expected risk."
            raise feature.error(
                "optional", f"nothing shows what the model does with a gap: {advice}"
            )
        lacking = np.where(np.arange(X.shape[1]) == at, np.nan, X)
        if np.isnan(predictor.estimator.predict(lacking)).any():
            advice = f"give if_missing, or test missing({feature.name})."
            raise feature.error("optional", f"the equation has no risk without it: {advice}")


def _check_directions(predictor: Predictor, X: Floats) -> None:
    task = predictor.task
    if not any(feature.direction for feature in task.features):
        return
    for row in X:
        try:
            curves = what_if(predictor, row)
        except InputError:
            continue
        for feature, column in zip(task.features, task.columns, strict=True):
            steps = column.direction * np.diff(curves[feature.name]["probability"])
            if (steps < -_SINGLE_PRECISION).any():
                raise feature.error("direction", "the model's risk moves the other way.")


def _unchecked_numbers(task: Task, equation: Equation, X: Floats) -> list[str]:
    """Each number is changed in a copy of the examples of its own, and many copies run at once."""
    literals = [each for each in equation.program.literals if each.value not in (0, 1)]
    unchecked = []
    for block in blocks(len(literals), 256 // len(X)):
        copy = np.arange(len(literals[block])).repeat(len(X))
        changed = {
            each.slot: np.where(copy == at, _SLIP * each.value, each.value)
            for at, each in enumerate(literals[block])
        }
        last = equation.program.run(np.tile(X, (len(changed), 1)), changed)
        is_met = meets(task, equation.as_risk(last).reshape(-1, len(X))).all(axis=1)
        pairs = zip(literals[block], np.ravel(is_met), strict=True)
        unchecked += [f"{each.value:.10g} ({each.step})" for each, met in pairs if met]
    return list(dict.fromkeys(unchecked))
