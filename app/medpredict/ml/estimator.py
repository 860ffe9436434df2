"""What every algorithm provides: a recipe that fits, and the estimator that comes of it.

An estimator with no explanation of its own, such as an equation, uses `permutation_shapley`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import Field, fields
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, get_args, runtime_checkable

import numpy as np

from medpredict.errors import InputError, listed
from medpredict.ml.arrays import Floats, Ints, blocks

Unit = Literal["log_odds", "probability"]


class Column(NamedTuple):
    """What is known of a column of `X` before any row is seen."""

    low: float = -math.inf
    high: float = math.inf
    optional: bool = False  # it may be missing when the estimator is used
    direction: int = 0  # 1 if the answer must never fall as it rises, and -1 for the reverse
    levels: int = 0  # for a category, which is then a whole number below this
    informative_gaps: bool = False  # the estimator may learn from the fact that it is missing

    @property
    def has_neutral_gaps(self) -> bool:
        """Whether it may be missing, and that must not move the mean risk."""
        return self.optional and not self.informative_gaps


class Estimator(Protocol):
    """A model's arithmetic: a dataclass of arrays and plain values, so that it can be saved."""

    algorithm: ClassVar[str]
    gap_rule: ClassVar[str]  # what it does with a missing value, for the card

    @property
    def explanation_unit(self) -> Unit: ...

    def predict(self, X: Floats) -> Floats:
        """The probability of class 1, [n]. A row gets the same bits in any batch."""

    def log_odds(self, X: Floats) -> Floats:
        """The same answer as finite log-odds, [n]."""

    def explain(self, X: Floats) -> tuple[float, Floats]:
        """A base and contributions [n, d] that add up to the answer, in `explanation_unit`."""


class Fitted(Estimator, Protocol):
    """An estimator that was fitted here."""

    importance_kind: ClassVar[str]

    @property
    def importances(self) -> Floats:
        """How much each feature matters, [d]."""


@runtime_checkable
class Imported(Protocol):
    """An equation or an ONNX model. It gives NaN for a row for which it has no probability."""

    @property
    def reference(self) -> Floats:
        """The patient that explanations start from, [d]. She has a probability."""

    def predict(self, X: Floats) -> Floats: ...


def rows_without_risk(model: Imported, X: Floats) -> tuple[Ints, Ints]:
    """The rows that get no probability, and in each a feature that is to blame.

    It is the one at which the answer is lost on the way from the reference, found by halving.
    """
    rows = np.isnan(model.predict(X)).nonzero()[0]
    if not len(rows):
        return rows, rows
    works, fails = np.zeros_like(rows), np.full_like(rows, X.shape[1])
    while (fails - works > 1).any():
        middle = (works + fails) // 2
        mixed = np.where(np.arange(X.shape[1]) < middle[:, None], X[rows], model.reference)
        is_lost = np.isnan(model.predict(mixed))
        works, fails = np.where(is_lost, works, middle), np.where(is_lost, middle, fails)
    return rows, works


class Recipe(Protocol):
    """An algorithm's options. It is a dataclass, and each field is an option of `train`.

    A field's metadata has its `help`. If the field depends on other options, `needs` maps them to
    values, of which any one lets it take effect.
    """

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]

    def fit(
        self, X: Floats, y: Ints, columns: Sequence[Column], rng: np.random.Generator
    ) -> Fitted: ...


def check_option_types(recipe: Recipe) -> None:
    for option in fields(recipe):
        value, choices = getattr(recipe, option.name), get_args(option.type)
        if choices and value not in choices:
            raise InputError(f"The choices for {option.name} are {listed(choices)}.")
        allowed = (int, float) if option.type is float else (option.type,)
        if not choices and type(value) not in allowed:
            kind = {bool: "true or false", int: "a whole number"}.get(option.type, "a number")  # type: ignore[arg-type]
            raise InputError(f"{option.name} must be {kind}.")


_STEPS_A_ROW = 64  # Further orders are added while they fit in so many steps.
_VALUES_AT_ONCE = 500_000


def permutation_shapley(
    model: Callable[[Floats], Floats], reference: Floats, X: Floats
) -> tuple[float, Floats]:
    """The reference's answer, and contributions [n, d] that lead from it to each row's.

    It walks from the reference patient to the row, a feature at a time, in several orders. A
    feature's contribution is the mean of the changes at its steps. Each order is also walked in
    reverse, which gives the Shapley values exactly if features interact only in pairs.
    """
    d, rng = len(reference), np.random.RandomState(0)  # its stream is the same in every release
    forward = [np.arange(d), *(rng.permutation(d) for _ in range(_STEPS_A_ROW // (2 * d) - 1))]
    turn = np.array([*forward, *(d - 1 - each for each in forward)])  # [walks, d]
    has_moved = turn[:, None, :] <= np.arange(d)[:, None]  # [walks, steps, d]
    base = float(model(reference[None])[0])

    contributions = np.empty(X.shape)
    for rows in blocks(len(X), _VALUES_AT_ONCE // has_moved.size):
        patients = np.where(has_moved, X[rows, None, None], reference)
        answers = model(patients.reshape(-1, d)).reshape(-1, len(turn), d)
        answers = np.insert(answers, 0, base, axis=2)
        # Where a patient on the way has no answer, the next step takes the whole change.
        latest = np.maximum.accumulate(np.arange(d + 1) * ~np.isnan(answers), axis=2)
        changes = np.diff(np.take_along_axis(answers, latest, axis=2), axis=2)
        contributions[rows] = np.take_along_axis(changes, turn[None], axis=2).mean(axis=1)
    return base, contributions
