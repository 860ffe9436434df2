"""Check an imported model against its task, and say what the worked examples leave unchecked."""

from decimal import Decimal
from typing import NamedTuple

import numpy as np

from medpredict.errors import InputError, listed, quoted
from medpredict.ml.arrays import Bools, Floats, Ints, blocks
from medpredict.ml.equation import Equation
from medpredict.model.predictor import Predictor, what_if
from medpredict.task.definition import Task
from medpredict.task.feature import TaskError

_SLIP = 1.1  # the size of a typing error that the examples should show
_SINGLE_PRECISION = 1e-6
_MOST_EXAMPLES_SWEPT = 5
_TOLERANCE = 0.001  # between a risk and its source's
_WORST_ROWS = 5


class SourceRisks(NamedTuple):
    """The risks that a model's source gave some rows."""

    column: str
    risks: Floats  # NaN for an empty cell
    row_numbers: Ints


def check(predictor: Predictor) -> list[str]:
    """It raises if the model fails a check, and otherwise gives advice for whoever builds it."""
    task = predictor.task
    risks = predictor.probability(task.example_rows(task.examples))
    for title, has_risk in zip(task.examples, ~np.isnan(risks), strict=True):
        if not has_risk:
            raise TaskError(f"examples.{title}", "the model gives no probability for it.")
    X = task.example_rows(task.expected_risks)
    risk = predictor.probability(X)
    if not meets_examples(task, risk).all():
        raise mismatch(task, risk)
    _check_missing_values(predictor, X)
    _check_directions(predictor, X[:_MOST_EXAMPLES_SWEPT])

    if task.formula and (unchecked := _unchecked_numbers(task, task.formula, X)):
        return [
            f"No worked example would show an error of a tenth in {listed(unchecked, 8)}. Check "
            "those by eye, or add examples or digits."
        ]
    return []


def compare(risks: Floats, source: SourceRisks, force: bool) -> str:
    """A note for the card. Unless forced, it raises if any risk differs from its source's."""
    is_given = ~np.isnan(source.risks)
    expected, numbers = source.risks[is_given], source.row_numbers[is_given]
    is_probability = (expected >= 0) & (expected <= 1)
    if not (len(expected) and is_probability.all()):
        where = f"row {numbers[is_probability.argmin()]} does not" if len(expected) else "is empty"
        raise InputError(f"{quoted(source.column)} must hold risks from 0 to 1, but {where}.")

    differences = np.nan_to_num(np.abs(risks[is_given] - expected), nan=np.inf, posinf=np.inf)
    mismatches = int((differences > _TOLERANCE + 1e-12).sum())
    if not mismatches:
        blank = int((~is_given).sum())
        return (
            f"It was verified on {len(expected):,} rows: every risk is within {_TOLERANCE} of its "
            "source's." + f" The other {blank:,} rows had no risk to compare with." * bool(blank)
        )
    finding = (
        f"In {mismatches:,} of {len(expected):,} rows, the risk differs from its source's by over "
        f"{_TOLERANCE}, and by up to {min(differences.max(), 1):.3f}."
    )
    if force:
        return f"It failed verification, and was built all the same. {finding}"
    worst = np.argsort(-differences, kind="stable")[: min(mismatches, _WORST_ROWS)]
    shown = [_describe_difference(numbers[at], differences[at]) for at in worst]
    raise InputError(
        f"{finding} The worst are {listed(shown)}. Check that {quoted(source.column)} is the risk "
        "of the disease, and that the source got these values, in single precision if the model "
        "takes that. In a row with a gap, check that if_missing is what the source fills in. To "
        "accept the difference, give",
        force=True,
    )


def _describe_difference(row: int, difference: float) -> str:
    return f"row {row} (no risk)" if np.isinf(difference) else f"row {row} (by {difference:.4f})"


def meets_examples(task: Task, risk: Floats) -> Bools:
    """Which of the examples' risks round to those expected. Its last axis is the examples."""
    expected = list(map(Decimal, task.expected_risks.values()))
    margin = np.array([10.0 ** int(each.as_tuple().exponent) / 2 for each in expected])
    margin += _SINGLE_PRECISION if task.onnx else 1e-13
    return np.asarray(np.abs(risk - np.array(expected, np.float64)) <= margin)


def mismatch(task: Task, risk: Floats) -> TaskError:
    at = int(meets_examples(task, risk).argmin())
    title, expected = list(task.expected_risks.items())[at]
    has_missing = task.onnx and np.isnan(task.example_rows([title])).any()
    caution = " An exported model may treat a gap differently from the original."
    hint = caution if has_missing else ""
    return TaskError(
        f"expected_risks.{title}",
        f"the model gives {risk[at]:.{max(len(expected), 6)}g}, and not {expected}. Check the "
        f"model, and the example's values, units and order, against their source.{hint}",
    )


def _check_missing_values(predictor: Predictor, X: Floats) -> None:
    for at, feature in enumerate(predictor.task.features):
        if not feature.optional or feature.if_missing is not None or np.isnan(X[:, at]).any():
            continue
        if predictor.task.onnx:
            # A graph can give a plausible risk for a missing value, though it never saw one.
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
        curves = what_if(predictor, row)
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
        is_met = meets_examples(task, equation.as_risk(last).reshape(-1, len(X))).all(axis=1)
        pairs = zip(literals[block], np.ravel(is_met), strict=True)
        unchecked += [f"{each.value:.10g} ({each.step})" for each, met in pairs if met]
    return list(dict.fromkeys(unchecked))
