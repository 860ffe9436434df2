"""What every algorithm provides: a recipe that fits, and the estimator that comes of it."""

import math
from collections.abc import Sequence
from dataclasses import Field, fields
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, get_args

import numpy as np

from medpredict.errors import InputError, listed
from medpredict.ml.arrays import Floats, Ints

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


class Recipe(Protocol):
    """An algorithm's options. It is a dataclass, and each field is an option of `train`."""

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
