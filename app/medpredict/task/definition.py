"""A prediction task: what is predicted, from what, and the checks that its keys agree."""

import copy
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import MISSING, dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from medpredict.errors import InputError, Problem, listed
from medpredict.ml.algorithms import ALGORITHMS, recipe_for
from medpredict.ml.arrays import Bools, Floats
from medpredict.ml.equation import Equation
from medpredict.ml.estimator import Column, Imported, Recipe, rows_without_risk
from medpredict.task.feature import Feature, TaskError, ValueRules
from medpredict.task.names import Names

Examples = dict[str, dict[str, float | str | None]]  # invented patients, by title

PROSE = ("purpose", "applies_to", "not_for")  # the keys that only the card repeats

_DIRECTIONS = {None: 0, "up": 1, "down": -1}
MAX_FEATURES = 500
_PROBE_ROWS = 200


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What is predicted, and how a file writes it. Labelled rows can be read with this alone."""

    name: str
    title: str = ""
    labels: tuple[str, str]  # the disease second
    label_spellings: tuple[tuple[str, ...], tuple[str, ...]] = ((), ())
    label_column: str | None = None
    group_column: str | None = None
    one_is_disease: bool = True


@dataclass(frozen=True, kw_only=True)
class Task(Outcome):
    """What is predicted, and from what. docs/tasks.md explains each field."""

    algorithm: str = "logistic"
    options: dict[str, Any] = field(default_factory=dict)
    sensitivity: float = 0.8
    purpose: str = ""
    applies_to: str = ""
    not_for: str = ""
    source: str = ""
    threshold: float | None = None
    onnx: str | None = None
    equation: dict[str, str] = field(default_factory=dict)
    features: tuple[Feature, ...]
    examples: dict[str, dict[str, float | str]] = field(default_factory=dict)
    expected_risks: dict[str, str] = field(default_factory=dict)  # text, to keep their digits

    def __post_init__(self) -> None:
        _check_keys(self)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Read the shape of a task file, in which the features are a table by name."""
        features = [Feature(name=name, **_with_tuples(f)) for name, f in data["features"].items()]
        return cls(**{**_with_tuples(data), "features": tuple(features)})

    def to_dict(self) -> dict[str, Any]:
        """The shape of a task file, without the fields that have their default."""
        features = {feature.name: _given_fields(feature) for feature in self.features}
        for feature in features.values():
            del feature["name"]
        keys = _given_fields(self)
        if self.is_imported:
            del keys["algorithm"]
        return {**keys, "features": features}

    def example_patients(self) -> Examples:
        """Its own examples with every feature, or else one patient in the middle of each range."""
        if self.examples:
            return {title: self.spelt_out(patient) for title, patient in self.examples.items()}
        return {"Example": self.decode(self.middle)}

    def example_rows(self, titles: Iterable[str]) -> Floats:
        rows = [self.encode(self.examples[title]) for title in titles]
        return self.mark_missing(np.array(rows, np.float64))

    @property
    def middle(self) -> Floats:
        """A patient in the middle of each range."""
        middle = self.ranges.mean(axis=1)
        return np.asarray(np.where(self.rules.whole[0], np.floor(middle), middle))

    def probe_rows(self) -> Floats:
        """Invented rows across the ranges and levels, on which to try an imported model.

        The first row is the first example, and each later one shares fewer values with it. Wholly
        random rows would show little, since most of their risks are near 0 or 1.
        """
        rng = np.random.RandomState(0)  # its stream is the same in every release
        shape = _PROBE_ROWS, len(self.features)
        low, high = self.ranges.T
        position = np.clip(rng.uniform(-0.25, 1.25, shape), 0, 1)  # A third are at an end.
        values = low + position * (high - low)
        values = np.where(self.rules.whole[0], values.round(), values)
        is_optional = np.array([feature.optional for feature in self.features])
        values[is_optional & (rng.random_sample(shape) < 0.1)] = np.nan
        share_changed = np.linspace(0, 1, _PROBE_ROWS)[:, None]
        is_changed = rng.random_sample(shape) < share_changed
        first_example = self.example_rows(self.examples)[0]
        return np.asarray(np.where(is_changed, values, first_example))

    @property
    def is_imported(self) -> bool:
        """Whether it describes an imported model, for `build`, and not one for `train`."""
        return bool(self.equation or self.onnx)

    @cached_property
    def has_categories(self) -> bool:
        return any(feature.levels for feature in self.features)

    @property
    def levels(self) -> list[list[str]]:
        return [list(feature.levels) for feature in self.features]

    @property
    def fills(self) -> Floats:
        return np.array([feature.fill for feature in self.features], np.float64)

    @cached_property
    def formula(self) -> Equation | None:
        """Its `equation` as a model, whose reference patient is the first example."""
        if not self.equation:
            return None
        steps = list(self.equation), list(self.equation.values())
        first = self.example_rows(self.examples)[0]
        reference = np.where(np.isinf(first), self.middle, first)  # It is refused later.
        return Equation(*steps, list(self.names), self.levels, self.fills, reference)

    @cached_property
    def imported(self) -> Imported | None:
        """The imported model, if there is one. A row to which it gives no risk is refused."""
        return self.formula

    def with_imported(self, model: Imported) -> Self:
        """A task only names its ONNX file, so its predictor supplies the model."""
        task = copy.copy(self)
        vars(task)["imported"] = model
        return task

    def spelt_out(self, patient: Mapping[str, Any]) -> dict[str, float | str | None]:
        """The patient with every feature, and each level as the task spells it."""
        decoded = self.decode(np.array(self.encode(patient), np.float64))
        numbers = {f.name: patient.get(f.name) for f in self.features if not f.levels}
        return decoded | numbers  # An integer stays one.

    def with_feature(self, name: str, /, **changes: Any) -> Self:
        features = {feature.name: feature for feature in self.features}
        features[name] = replace(features[name], **changes)
        return replace(self, features=tuple(features.values()))

    @property
    def label(self) -> str:
        """Its title, or else its name as words."""
        return self.title or re.sub("[-_]", " ", self.name).capitalize()

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(feature.name for feature in self.features)

    @cached_property
    def titles(self) -> dict[str, str]:
        return {feature.name: feature.label for feature in self.features}

    @cached_property
    def ranges(self) -> Floats:
        """Each feature's least and greatest accepted value, [d, 2]."""
        return np.array([[feature.low, feature.high] for feature in self.features], np.float64)

    @cached_property
    def name_table(self) -> Names:
        return Names(self.features)

    @cached_property
    def columns(self) -> list[Column]:
        """What an algorithm needs to know of each feature."""
        return [
            Column(
                f.low,
                f.high,
                f.optional,
                _DIRECTIONS[f.direction],
                len(f.levels),
                f.missing_is_informative,
            )
            for f in self.features
        ]

    def recipe(self, **options: Any) -> Recipe:
        return recipe_for(self.algorithm, self.options | options)

    def encode(self, patient: Mapping[str, Any]) -> list[float]:
        """A row of the matrix, from values under the features' own names."""
        return [feature.encode(patient.get(feature.name)) for feature in self.features]

    def decode(self, row: Floats) -> dict[str, float | str | None]:
        return {f.name: f.shown(x) for f, x in zip(self.features, row.tolist(), strict=True)}

    def mark_missing(self, X: Floats) -> Floats:
        """Turn the numbers that mean "not measured" into NaN."""
        return self.rules.mark_missing(X)

    def faults(self, X: Floats, *, training: bool = False) -> Bools:
        """Which values are refused, [n, d], once the missing ones are marked."""
        faults = self.rules.faults(X, training)
        if self.imported:  # A row also fails if it gets no probability, which costs an extra run.
            valid = np.flatnonzero(~faults.any(axis=1))
            rows, features = rows_without_risk(self.imported, X[valid])
            faults[valid[rows], features] = True
        return faults

    def problems(self, X: Floats, faults: Bools) -> Iterator[Problem]:
        """The faults in words, located by row and feature."""
        for row, index in zip(*faults.nonzero(), strict=True):
            feature, value = self.features[index], float(X[row, index])
            kind = "missing" if math.isnan(value) else "out_of_range"
            yield Problem((int(row), feature.name), feature.refusal(value), kind)

    def count_faults(self, faults: Bools) -> dict[str, int]:
        """How many values are refused, for each feature that has any."""
        counts = zip(self.names, faults.sum(axis=0).tolist(), strict=True)
        return {name: count for name, count in counts if count}

    @cached_property
    def diagnostics(self) -> list[int]:
        """The features that have a level from which the disease is present by definition."""
        return [at for at, f in enumerate(self.features) if f.diagnostic_from is not None]

    def at_diagnostic_levels(self, X: Floats) -> Bools:
        """Which rows reach the level of each of those features, [n, diagnostics]."""
        return np.greater_equal(X.take(self.diagnostics, axis=1), self.rules.diagnostic_levels)

    def diagnosed(self, X: Floats) -> Bools:
        """Which rows have the disease by definition."""
        return np.logical_or.reduce(self.at_diagnostic_levels(X), axis=1)  # type: ignore[no-any-return]

    @cached_property
    def rules(self) -> ValueRules:
        return ValueRules(self.features)


def _check_keys(task: Task) -> None:
    """Refuse a task whose keys are wrong or disagree. Each feature checks its own."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", task.name):
        raise TaskError("name", "use up to 64 small letters, digits, - and _, as in a URL.")
    labels = {label.strip().casefold() for label in task.labels}
    if len(labels - {""}) != 2:
        raise TaskError("labels", "give two different words, the disease second.")
    if not 0 < task.sensitivity <= 1:
        raise TaskError("sensitivity", "give a share above 0 and at most 1, such as 0.9.")
    if task.algorithm not in ALGORITHMS:
        raise TaskError("algorithm", f"the choices are {listed(ALGORITHMS)}.")
    if not 0 < len(set(task.names)) == len(task.names) <= MAX_FEATURES:
        raise TaskError("features", f"give 1 to {MAX_FEATURES}, each with its own name.")
    numbers = {feature.name for feature in task.features if not feature.levels}
    for feature in task.features:
        if feature.at_least is not None and feature.at_least not in numbers - {feature.name}:
            raise feature.error("at_least", "it must name another feature that is a number.")
    _ = task.name_table  # Building it refuses a spelling that two features share.
    _check_options(task)
    if task.is_imported:
        _check_imported_model(task)
    else:
        _check_trained_model(task)
    _check_examples(task)


def _check_options(task: Task) -> None:
    known = [option.name for option in fields(ALGORITHMS[task.algorithm])]
    for name in task.options:
        if name not in known:
            raise TaskError(f"options.{name}", f"{task.algorithm} takes {listed(known)}.")
    try:
        task.recipe()
    except InputError as error:
        raise TaskError("options", str(error)) from None


def _check_trained_model(task: Task) -> None:
    stray = [key for key in ("threshold", "expected_risks") if getattr(task, key)]
    stray += [f"features.{f.name}.if_missing" for f in task.features if f.if_missing is not None]
    if stray:
        raise TaskError(stray[0], "it goes with [equation] or onnx, and not with training.")


def _check_imported_model(task: Task) -> None:
    if task.equation and task.onnx:
        raise TaskError("onnx", "give either onnx or [equation].")
    if task.threshold is None or not 0 <= task.threshold <= 1:
        raise TaskError("threshold", "give the risk from which to flag a patient, such as 0.2.")
    if not task.expected_risks:
        raise TaskError("expected_risks", "give the risk of at least one worked example.")
    for title, risk in task.expected_risks.items():
        if title not in task.examples:
            raise TaskError(f"expected_risks.{title}", "no example has that title.")
        if not re.fullmatch(r"0\.\d+|1\.0+|[1-9](\.\d+)?[eE]-0*[1-9]\d?", risk):
            raise TaskError(f"expected_risks.{title}", "give a probability, such as 0.105.")


def _check_examples(task: Task) -> None:
    for title, example in task.examples.items():
        if unknown := example.keys() - task.names:
            raise TaskError(f"examples.{title}.{min(unknown)}", "there is no such feature.")
        X = task.example_rows([title])
        if problem := next(task.problems(X, task.faults(X)), None):
            raise TaskError(f"examples.{title}", problem.msg)


def _with_tuples(data: Mapping[str, Any]) -> dict[str, Any]:
    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    return {name: frozen(value) for name, value in data.items()}


def _given_fields(instance: Task | Feature) -> dict[str, Any]:
    """The fields that differ from their default. A model's version is a hash of these."""

    def plain(value: Any) -> Any:
        return list(map(plain, value)) if isinstance(value, tuple) else value

    given = {}
    for each in fields(instance):
        default = each.default if each.default_factory is MISSING else each.default_factory()
        value = getattr(instance, each.name)
        if value != default or each.name == "algorithm":
            given[each.name] = plain(value)
    return given
