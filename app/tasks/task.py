"""A prediction task, and the one rule for which values it accepts."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from app.errors import Problem
from app.ml.arrays import Bools, Floats
from app.ml.forest import ForestRecipe
from app.ml.logistic import LogisticRecipe
from app.tasks.feature import Feature
from app.tasks.spellings import Spellings

DATA = Path(__file__).with_name("data")


class BundledData(NamedTuple):
    """The rows that come with a task, and what a card may claim of a model trained on them."""

    path: Path
    purpose: str
    applies_to: str
    not_for: str
    origin: str
    credit: str
    simulated: bool


class Diagnostic(NamedTuple):
    """A level from which the disease is present by definition, whatever a model says."""

    feature: str
    level: float


@dataclass(frozen=True, eq=False)
class Task:
    name: str
    title: str
    features: tuple[Feature, ...]
    labels: tuple[str, str]  # the disease second
    label_spellings: tuple[tuple[str, ...], tuple[str, ...]]
    one_is_disease: bool  # whether 0/1 labels can be read without asking
    recipe: LogisticRecipe | ForestRecipe
    sensitivity: float  # what the threshold is chosen to reach
    bundled: BundledData
    examples: Mapping[str, tuple[float | None, ...]]  # invented, and valid
    ordered_pairs: tuple[tuple[str, str], ...] = ()  # the second should not be below the first
    diagnostic: Diagnostic | None = None

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(feature.name for feature in self.features)

    @cached_property
    def spellings(self) -> Spellings:
        return Spellings(self.features)

    def mark_missing(self, X: Floats) -> Floats:
        """Turn the zeros that mean "not measured" into NaN."""
        return np.where(self._bounds.blank == X, np.nan, X)

    def faults(self, X: Floats, *, training: bool = False) -> Bools:
        """Which values are refused, [n, d], once the missing ones are marked."""
        bounds = self._bounds
        faults: Bools = np.isnan(X) & (bounds.required_in_training if training else bounds.required)
        faults |= bounds.low > X
        faults |= bounds.high < X
        if bounds.has_whole:
            faults |= (np.floor(X) < X) & bounds.whole
        return faults

    def problems(self, X: Floats, faults: Bools) -> Iterator[Problem]:
        """The faults in words, located by row and feature."""
        for row, index in zip(*faults.nonzero(), strict=True):
            feature, value = self.features[index], float(X[row, index])
            kind = "missing" if np.isnan(value) else "out_of_range"
            yield Problem((int(row), feature.name), feature.refusal(value), kind)

    def count(self, faults: Bools) -> dict[str, int]:
        """How many values are refused, for each feature that has any."""
        return {
            name: n for name, n in zip(self.names, faults.sum(axis=0).tolist(), strict=True) if n
        }

    def decide(self, X: Floats, probability: Floats, threshold: float) -> Bools:
        """Which rows are given the disease label."""
        positive = probability >= threshold
        if self.diagnostic:
            positive |= self.diagnosed(X)
        return positive

    def diagnosed(self, X: Floats) -> Bools:
        if not self.diagnostic:
            return np.zeros(len(X), np.bool_)
        return X[:, self.names.index(self.diagnostic.feature)] >= self.diagnostic.level

    @cached_property
    def _bounds(self) -> "_Bounds":
        return _Bounds(self.features)


class _Bounds:
    """The features' rules as arrays [1, d]: NumPy is quickest when a lone row has their shape."""

    def __init__(self, features: tuple[Feature, ...]) -> None:
        self.low = np.array([[f.low for f in features]], np.float64)
        self.high = np.array([[f.high for f in features]], np.float64)
        self.blank = np.array([[0 if f.zero_is_missing else np.nan for f in features]])
        self.whole = np.array([[f.whole for f in features]])
        self.has_whole = bool(self.whole.any())
        self.required = np.array([[not f.optional for f in features]])
        self.required_in_training = self.required & [not f.optional_in_training for f in features]
