"""The one object that owns an answer. Every route, command and Python call ends in it."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cached_property
from itertools import groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from typing_extensions import TypedDict

from medpredict.errors import MAX_PROBLEMS, InputError
from medpredict.ml.arrays import Bools, Floats, blocks, column_blocks
from medpredict.ml.estimator import Estimator, Imported, Unit
from medpredict.ml.onnx_model import OnnxModel
from medpredict.ml.solvers import logit, sigmoid
from medpredict.model.card import Card, History, write_card
from medpredict.model.profile import NO_PROFILE, Profile
from medpredict.model.results import Explanation, Flagger, Predictions, RowError, diagnostic_note
from medpredict.task.definition import PROSE, Examples, Task
from medpredict.task.feature import Feature, round_significant
from medpredict.task.frames import read_rows

_MANY_ROWS = 256
_UNVERSIONED = *PROSE, "source", "onnx", "label_column", "group_column"  # they change no answer


class Calibration(NamedTuple):
    """An update of a model's probabilities for a new population, by logistic recalibration.

    The answer's log-odds are `intercept + slope * the estimator's log-odds`.
    """

    intercept: float = 0.0
    slope: float = 1.0

    def apply(self, log_odds: Floats) -> Floats:
        return sigmoid(self.intercept + self.slope * log_odds)

    def then(self, later: "Calibration") -> "Calibration":
        """The one calibration that does what this one and then `later` would."""
        return Calibration(later.intercept + later.slope * self.intercept, later.slope * self.slope)

    def explain(self, unit: Unit, base: float, contributions: Floats) -> tuple[float, Floats]:
        """Carry an estimator's explanation through, so that it adds up to the calibrated answer."""
        if self == UNCHANGED:
            return base, contributions
        if unit == "log_odds":
            return self.intercept + self.slope * base, self.slope * contributions
        # Calibration scales each row's distance from the base, and its contributions get the same
        # factor. A distance of almost 0 is replaced, so that the factor is defined.
        distance = contributions.sum(axis=1)
        distance[np.abs(distance) < 1e-9] = 1e-9
        new_base = float(self.apply(logit(np.array(base))))
        risks = self.apply(logit(base + distance))
        factor = (risks - new_base) / distance
        return new_base, contributions * factor[:, None]


UNCHANGED = Calibration()


@dataclass(frozen=True, eq=False, repr=False)
class Predictor:
    """A task, an estimator for it and a threshold. It needs no training data.

    One that has seen rows also has their `profile`, for warnings and drift, and a `history`.
    """

    task: Task
    estimator: Estimator
    threshold: float
    calibration: Calibration = UNCHANGED
    profile: Profile = NO_PROFILE
    examples: Examples = field(default_factory=dict)  # by default, the task's
    history: History = field(default_factory=lambda: History())
    file: Path | None = field(default=None, init=False)  # that it was loaded from

    def __post_init__(self) -> None:
        check_threshold(self.threshold)
        if isinstance(self.estimator, OnnxModel):
            model = self.estimator.probed(self.task.probe_rows())
            object.__setattr__(self, "estimator", model)
            object.__setattr__(self, "task", self.task.with_imported(model))
        examples = {title: self.task.spelt_out(each) for title, each in self.examples.items()}
        object.__setattr__(self, "examples", examples or self.task.example_patients())

    def __repr__(self) -> str:
        return f"<Predictor {self.name} {self.version}>"

    @property
    def name(self) -> str:
        return self.task.name

    @cached_property
    def version(self) -> str:
        """A hash of everything that an answer depends on."""
        definition = {k: v for k, v in self.task.to_dict().items() if k not in _UNVERSIONED}
        digest = hashlib.sha256(json.dumps(definition).encode())
        for part in _version_bytes([self.estimator, self.calibration, self.profile]):
            digest.update(part)
        digest.update(repr(float(self.threshold)).encode())
        return digest.hexdigest()[:12]

    @cached_property
    def card(self) -> Card:
        return write_card(
            self.task,
            self.estimator,
            self.version,
            self.threshold,
            self.profile,
            self.examples,
            self.history,
        )

    @property
    def known_ranges(self) -> Floats:
        """Each feature's range in training, [d, 2], or with no training rows the accepted one."""
        return self.profile.ranges if len(self.profile.ranges) else self.task.ranges

    def predict(
        self,
        rows: Any,
        explain: bool = False,
        threshold: float | None = None,
        *,
        columns: Mapping[str, str | None] | None = None,
        partial: bool = False,
    ) -> Predictions:
        """Predict for a dict, a list of dicts, a 2-D array, or a pandas or Polars frame.

        Keys and columns are matched by name, and `columns` can say which column is which feature.
        A row that the task refuses raises an `InputError`. With `partial`, it gets NaN instead,
        and its reason is in the result's `errors`.
        """
        check_threshold(threshold)
        X, problems = read_rows(self.task, rows, columns or {})
        if not partial:
            if found := list(islice(problems, MAX_PROBLEMS)):
                raise InputError(
                    each._replace(msg=f"Row {each.loc[0]}: {each.msg}") for each in found
                )
            return self._answer(X, explain, threshold)
        by_row = groupby(problems, lambda problem: int(problem.loc[0]))
        errors = {}
        for row, group in by_row:
            errors[row] = " ".join(each.msg for each in group)
        answers = self._answer(np.delete(X, list(errors), axis=0), explain, threshold)
        return answers.with_errors(dict(sorted(errors.items())))

    def predict_matrix(
        self, X: Floats, explain: bool = False, threshold: float | None = None
    ) -> Predictions:
        """Predict for rows [n, d] in the features' own order and units."""
        task = self.task
        X = task.mark_missing(X)
        if not np.count_nonzero(task.rules.faults(X)):
            answers = self._answer(X, explain, threshold)
            if not (task.imported and np.isnan(answers.probability).any()):
                return answers
        raise RowError.of(task, X, task.faults(X))

    def _answer(self, X: Floats, explain: bool, threshold: float | None) -> Predictions:
        is_given = threshold is not None
        threshold = self.threshold if threshold is None else threshold
        probability, flags = self._score(X)
        positive = probability >= threshold
        explanation = self._explain(X) if explain else None
        return Predictions(
            self.task,
            X,
            self.version,
            threshold,
            probability,
            positive,
            flags,
            self.flagger,
            explanation,
            is_threshold_given=is_given,
        )

    def _score(self, X: Floats) -> tuple[Floats, Bools]:
        """Many rows go a block at a time, by column, so that every pass finds them in the cache."""
        if len(X) < _MANY_ROWS:
            return self._probability(X), self.flagger.flag(X)
        probability = np.empty(len(X))
        flags = np.empty((len(X), self.flagger.width), np.bool_, order="F")
        for rows, block in column_blocks(X):
            self.flagger.flag(block, flags[rows])
            probability[rows] = self._probability(block)
        return probability, flags

    def probability(self, X: Floats) -> Floats:
        """The probability of the disease, for rows that have been checked."""
        probability = np.empty(len(X))
        for rows, block in column_blocks(X):
            probability[rows] = self._probability(block)
        return probability

    def _probability(self, X: Floats) -> Floats:
        if self.calibration == UNCHANGED:
            probability = self.estimator.predict(X)
        else:
            probability = self.calibration.apply(self.estimator.log_odds(X))
        if self.task.diagnostics:
            # A row for which an imported model gives no probability stays refused.
            probability[self.task.diagnosed(X) & ~np.isnan(probability)] = 1
        return probability

    def _explain(self, X: Floats) -> Explanation:
        unit = self.estimator.explanation_unit
        base, contributions = self.calibration.explain(unit, *self.estimator.explain(X))
        explanation = Explanation(
            self.task.names,
            [unit] * len(X),
            np.full(len(X), base),
            contributions,
            {},
            self._reference,
        )
        # A probability of 1 has no log-odds, so a diagnosed row is explained in probability.
        mean_risk = float(sigmoid(np.array(base))) if unit == "log_odds" else base
        reached = self.task.at_diagnostic_levels(X).T
        for index, rows in zip(self.task.diagnostics, map(np.flatnonzero, reached), strict=True):
            explanation.base[rows] = mean_risk
            contributions[rows] = 0
            contributions[rows, index] = 1 - mean_risk
            for row in rows.tolist():
                explanation.unit[row] = "probability"
                explanation.notes[row] = diagnostic_note(self.task.features[index])
        return explanation

    @cached_property
    def _reference(self) -> dict[str, float | str | None] | None:
        model = self.estimator
        return self.task.decode(model.reference) if isinstance(model, Imported) else None

    @cached_property
    def flagger(self) -> Flagger:
        return Flagger(self.task, self.known_ranges)


def check_threshold(threshold: float | None) -> None:
    if threshold is not None and not 0 <= threshold <= 1:
        raise InputError("The threshold must be a probability, from 0 to 1.")


def _version_bytes(part: Any) -> Iterator[bytes]:
    """Fitted numbers count in single precision, since processors differ in a double's last bits."""
    if is_dataclass(part):
        yield from _version_bytes([getattr(part, each.name) for each in fields(part)])
    elif isinstance(part, list):
        for item in part:
            yield from _version_bytes(item)
    elif isinstance(part, bytes):
        yield part
    elif isinstance(part, str | None):
        yield repr(part).encode()
    else:
        yield np.asarray(part).astype("<f4").tobytes()


_CURVE_POINTS = 41
_ROUND_STEPS = np.array([1, 2, 5, 10])
_CURVES_AT_ONCE = 50


class Curve(TypedDict):
    values: list[float | str | None]
    probability: list[float]


def what_if(
    predictor: Predictor, row: Floats, units: Mapping[str, str] | None = None
) -> dict[str, Curve]:
    """How one patient's risk moves with each feature, while the others are held still.

    The row [d] must have been checked. A feature that the model does not use has no curve.
    The steps are round numbers in a feature's own unit, or in the one that `units` names for it.
    """
    task, ranges = predictor.task, predictor.known_ranges
    used = np.flatnonzero(~np.isnan(ranges[:, 0]))
    curves = {task.names[at]: Curve(values=[], probability=[]) for at in used}
    for part in blocks(len(used), _CURVES_AT_ONCE):
        grids = [_curve_values(task.features[at], ranges[at], units or {}) for at in used[part]]
        moved = np.repeat(used[part], list(map(len, grids)))  # the feature that each row changes
        rows = np.tile(row, (len(moved), 1))
        rows[np.arange(len(rows)), moved] = np.concatenate(grids)
        risks = predictor.probability(rows)
        has_risk = ~np.isnan(risks)  # An imported model may have none for some of them.
        moved, rows, risks = moved[has_risk], rows[has_risk], risks[has_risk]
        for at, patient, risk in zip(moved.tolist(), rows, risks.tolist(), strict=True):
            curve = curves[task.names[at]]
            curve["values"].append(task.features[at].shown(patient.item(at)))
            curve["probability"].append(risk)
    return curves


def _curve_values(feature: Feature, ends: Floats, units: Mapping[str, str]) -> Floats:
    """The two ends, and the multiples of a round step between them."""
    if feature.levels:
        return np.arange(float(len(feature.levels)))
    factor = feature.other_units.get(units.get(feature.name, ""), 1)
    low, high = ends / factor
    least_step = (high - low) / (_CURVE_POINTS - 2) or 1
    steps = _ROUND_STEPS * 10 ** np.floor(np.log10(least_step))
    step = steps[steps >= least_step][0]
    multiples = np.arange(np.ceil(low / step), high / step) * step
    values = round_significant(multiples * factor, 12)
    if feature.whole:
        values = values.round()
    return np.union1d(values.clip(*ends), ends)
