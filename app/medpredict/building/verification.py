"""Check an imported model against its task, and say what the worked examples leave unchecked."""

from decimal import Decimal
from itertools import compress

import numpy as np

from medpredict.errors import InputError, listed, quoted
from medpredict.ml.arrays import Bools, Floats, Ints, blocks
from medpredict.ml.equation import Equation
from medpredict.model.predictor import Predictor, what_if
from medpredict.options import BuildOptions
from medpredict.task.definition import Task
from medpredict.task.feature import TaskError

_TYPO = 1.1  # The examples should reveal a number that is wrong by this factor.
_SINGLE_PRECISION = 1e-6
_MOST_EXAMPLES_SWEPT = 5
_TOLERANCE = 0.001  # between a risk and its source's
_WORST_ROWS = 5
_ROWS_AT_ONCE = 256


def check(predictor: Predictor) -> list[str]:
    """Raise an error if the model fails a check, or else return advice for whoever builds it."""
    task = predictor.task
    risks = predictor.probability(task.example_rows(task.examples))
    for title, risk in zip(task.examples, risks, strict=True):
        if np.isnan(risk):
            raise TaskError(f"examples.{title}", "the model gives no probability for it.")
    X = task.example_rows(task.expected_risks)
    risks = predictor.probability(X)
    if not meets_examples(task, risks).all():
        raise mismatch(task, risks)
    _check_missing_values(predictor, X)
    _check_directions(predictor, X[:_MOST_EXAMPLES_SWEPT])

    if task.formula and (unchecked := _unchecked_numbers(task, task.formula, X)):
        return [
            f"No worked example would show an error of a tenth in {listed(unchecked, 8)}. Check "
            "those by eye, or add examples or digits."
        ]
    return []


def compare(risks: Floats, source_risks: Floats, row_numbers: Ints, options: BuildOptions) -> str:
    """Verify the model's risks against those that its source gave, and return a note for the card.

    A row with no risk from the source is not compared.
    """
    column = quoted(str(options["risk_column"]))
    is_given = ~np.isnan(source_risks)
    expected, row_numbers = source_risks[is_given], row_numbers[is_given]
    invalid = row_numbers[(expected < 0) | (expected > 1)]
    if len(invalid) or not len(expected):
        fault = f"row {invalid[0]} does not" if len(invalid) else "is empty"
        raise InputError(f"{column} must hold risks from 0 to 1, but {fault}.")

    differences = np.abs(risks[is_given] - expected)
    differences[np.isnan(differences)] = np.inf
    mismatches = np.count_nonzero(differences > _TOLERANCE + 1e-12)
    if not mismatches:
        note = (
            f"It was verified on {len(expected):,} rows: every risk is within {_TOLERANCE} of its "
            "source's."
        )
        if blank := len(risks) - len(expected):
            note += f" The other {blank:,} rows had no risk to compare with."
        return note
    finding = (
        f"In {mismatches:,} of {len(expected):,} rows, the risk differs from its source's by over "
        f"{_TOLERANCE}, and by up to {min(differences.max(), 1):.3f}."
    )
    if options["force"]:
        return f"It failed verification, and was built all the same. {finding}"
    worst = []
    for at in np.argsort(-differences, kind="stable")[: min(mismatches, _WORST_ROWS)]:
        size = "no risk" if np.isinf(differences[at]) else f"by {differences[at]:.4f}"
        worst.append(f"row {row_numbers[at]} ({size})")
    raise InputError(
        f"{finding} The worst are {listed(worst)}. Check that {column} is the risk of the disease, "
        "and that the source got these values, in single precision if the model takes that. In a "
        "row with a missing value, check that if_missing is what the source imputes. To accept the "
        "difference, give",
        force=True,
    )


def meets_examples(task: Task, risks: Floats) -> Bools:
    """Which of the risks round to the expected ones. The last axis is that of the examples."""
    expected = list(map(Decimal, task.expected_risks.values()))
    exponents = np.array([each.as_tuple().exponent for each in expected])
    margin = 10.0**exponents / 2  # half of the last digit
    margin += _SINGLE_PRECISION if task.onnx else 1e-13
    errors = np.abs(risks - np.array(expected, np.float64))
    return np.asarray(errors <= margin)


def mismatch(task: Task, risks: Floats) -> TaskError:
    """The error for the first example that does not get its expected risk."""
    at = meets_examples(task, risks).argmin()
    title, expected = list(task.expected_risks.items())[at]
    message = (
        f"the model gives {risks[at]:.{max(len(expected), 6)}g}, and not {expected}. Check the "
        "model, and the example's values, units and order, against their source."
    )
    if task.onnx and np.isnan(task.example_rows([title])).any():
        message += " An exported model may treat a missing value differently from the original."
    return TaskError(f"expected_risks.{title}", message)


def _check_missing_values(predictor: Predictor, X: Floats) -> None:
    """Check each optional feature that has no `if_missing`, and that no worked example lacks."""
    for at, feature in enumerate(predictor.task.features):
        if not feature.optional or feature.if_missing is not None or np.isnan(X[:, at]).any():
            continue
        if predictor.task.onnx:
            # A graph can give a plausible risk for a missing value, though it never saw one.
            raise feature.error(
                "optional",
                "nothing shows what the model does with a missing value: give if_missing, or an "
                "example that lacks it and has an expected risk.",
            )
        lacking = X.copy()
        lacking[:, at] = np.nan
        if np.isnan(predictor.estimator.predict(lacking)).any():
            advice = f"give if_missing, or test missing({feature.name})."
            raise feature.error("optional", f"the equation has no risk without it: {advice}")


def _check_directions(predictor: Predictor, X: Floats) -> None:
    """Sweep each feature from each example, to check that the risk moves in its `direction`."""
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
    """The equation's numbers in which a typo would still give every example its expected risk.

    This is mutation testing. Each number is changed in its own copy of the examples, and many
    copies run at once.
    """
    literals = [each for each in equation.program.literals if each.value not in (0, 1)]
    unchecked = []
    for block in blocks(len(literals), _ROWS_AT_ONCE // len(X)):
        batch = literals[block]
        copy_of_row = np.arange(len(batch)).repeat(len(X))
        changed = {
            literal.slot: np.where(copy_of_row == at, _TYPO * literal.value, literal.value)
            for at, literal in enumerate(batch)
        }
        last_step = equation.program.run(np.tile(X, (len(batch), 1)), changed)
        risks = equation.as_risk(last_step).reshape(-1, len(X))
        survivors = compress(batch, map(all, meets_examples(task, risks)))
        unchecked += [f"{each.value:.10g} ({each.step})" for each in survivors]
    return list(dict.fromkeys(unchecked))
