"""The interfaces of an algorithm: a recipe holds its options, and fitting it gives an estimator."""

import math
from collections.abc import Sequence
from dataclasses import Field, fields
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, get_args, runtime_checkable

import numpy as np

from medpredict.errors import InputError, listed
from medpredict.ml.arrays import Floats, Ints

Unit = Literal["log_odds", "probability"]

_TYPE_NAMES: dict[Any, str] = {bool: "true or false", int: "a whole number", float: "a number"}


class Column(NamedTuple):
    """What is known about a column of `X` before any row is seen."""

    low: float = -math.inf
    high: float = math.inf
    optional: bool = False  # It may be missing when the estimator is used.
    direction: int = 0  # 1 if the risk must never fall as it rises, and -1 for the reverse
    levels: int = 0  # A category's values are the whole numbers below this.
    missing_is_informative: bool = (
        False  # The estimator may learn from the fact that it is missing.
    )


def neutral_features(columns: Sequence[Column]) -> list[int]:
    """The features that may be missing, and whose absence must not move the mean risk."""
    return [
        f for f, each in enumerate(columns) if each.optional and not each.missing_is_informative
    ]


class Estimator(Protocol):
    """A model's arithmetic. It is a dataclass of arrays and plain values, so it can be saved."""

    algorithm: ClassVar[str]
    missing_value_rule: ClassVar[str]  # what it does with a missing value, for the model card

    @property
    def explanation_unit(self) -> Unit: ...

    def predict(self, X: Floats) -> Floats:
        """The probability of class 1, [n]. A row gets the same bits in any batch."""

    def log_odds(self, X: Floats) -> Floats:
        """The same prediction as finite log-odds, [n]."""

    def explain(self, X: Floats) -> tuple[float, Floats]:
        """A base and contributions [n, d] that add up to the prediction, in `explanation_unit`."""


class Fitted(Estimator, Protocol):
    """An estimator that medpredict fitted."""

    importance_kind: ClassVar[str]

    @property
    def importances(self) -> Floats:
        """How much each feature matters, [d]."""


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
        types = (int, float) if option.type is float else (option.type,)
        if choices and value not in choices:
            raise InputError(f"The choices for {option.name} are {listed(choices)}.")
        if not choices and type(value) not in types:
            raise InputError(f"{option.name} must be {_TYPE_NAMES[option.type]}.")


@runtime_checkable
class Imported(Protocol):
    """An equation or an ONNX model. It predicts NaN for a row for which it has no probability."""

    @property
    def reference(self) -> Floats:
        """The patient that explanations start from, [d], who always has a probability."""

    def predict(self, X: Floats) -> Floats: ...


def rows_without_risk(model: Imported, X: Floats) -> tuple[Ints, Ints]:
    """Find the rows that get no probability, and a feature to blame in each.

    Replace the reference patient's values with the row's, from the first feature on. The feature to
    blame is one at which the probability is lost, and it is found by bisection.
    """
    [rows] = np.isnan(model.predict(X)).nonzero()
    if not len(rows):
        return rows, rows
    d = X.shape[1]
    works, fails = np.zeros_like(rows), np.full_like(rows, d)  # numbers of replaced values
    while np.any(fails - works > 1):
        middle = (works + fails) // 2
        is_replaced = np.arange(d) < middle[:, None]
        is_lost = np.isnan(model.predict(np.where(is_replaced, X[rows], model.reference)))
        works = np.where(is_lost, works, middle)
        fails = np.where(is_lost, middle, fails)
    return rows, works
