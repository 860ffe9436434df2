"""The one object that owns an answer. Every route, command and Python call ends in it."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cached_property
from typing import Any

import numpy as np

from medpredict.errors import InputError
from medpredict.ml.arrays import Floats
from medpredict.ml.estimator import Estimator
from medpredict.ml.solvers import sigmoid
from medpredict.model.calibration import Calibration
from medpredict.model.card import Card
from medpredict.model.profile import Profile
from medpredict.model.results import Explanation, Predictions, RowError
from medpredict.task.definition import PROSE, Task
from medpredict.task.frames import as_matrix
from medpredict.task.warnings import Flagger, diagnostic_note

_UNVERSIONED = (*PROSE, "label_column")  # keys of a task that change no answer


@dataclass(frozen=True, eq=False, repr=False)
class Predictor:
    """A task, its fitted estimator, their calibration and the decision rule.

    The decision rule is the threshold, together with the task's diagnostic levels. The card
    describes all this, and nothing that decides an answer is read from it.
    """

    task: Task
    estimator: Estimator
    calibration: Calibration
    threshold: float
    profile: Profile
    version: str
    card: Card = field(repr=False)

    def __repr__(self) -> str:
        return f"<Predictor {self.name} {self.version}>"

    @property
    def name(self) -> str:
        return self.task.name

    @property
    def examples(self) -> dict[str, dict[str, float | str | None]]:
        return self.card["examples"]

    def predict(
        self,
        rows: Any,
        explain: bool = False,
        threshold: float | None = None,
        *,
        columns: Mapping[str, str | None] | None = None,
    ) -> Predictions:
        """Predict for a dict, a list of dicts, a 2-D array, or a pandas or Polars frame.

        Keys and columns are matched by name, and `columns` can say which column is which feature.
        A row that the task refuses raises an `InputError`.
        """
        check_threshold(threshold)
        return self.predict_matrix(as_matrix(self.task, rows, columns or {}), explain, threshold)

    def predict_matrix(
        self, X: Floats, explain: bool = False, threshold: float | None = None
    ) -> Predictions:
        """Predict for rows [n, d] in the features' own order and units."""
        task = self.task
        X = task.mark_missing(X)
        faults = task.faults(X)
        if np.count_nonzero(faults):
            raise RowError.of(task, X, faults)

        threshold = self.threshold if threshold is None else threshold
        probability = self.probability(X)
        positive = probability >= threshold
        flags = self.flagger.flag(X)
        explanation = self._explain(X) if explain else None
        return Predictions(
            task,
            X,
            self.version,
            threshold,
            probability,
            positive,
            flags,
            self.flagger,
            explanation,
        )

    def probability(self, X: Floats) -> Floats:
        """The probability of the disease, for rows that have been checked."""
        if self.calibration.is_identity:
            probability = self.estimator.predict(X)
        else:
            probability = self.calibration.apply(self.estimator.log_odds(X))
        if self.task.diagnostics:
            probability[self.task.diagnosed(X)] = 1
        return probability

    def _explain(self, X: Floats) -> Explanation:
        unit = self.estimator.explanation_unit
        base, contributions = self.calibration.explain(unit, *self.estimator.explain(X))
        explanation = Explanation(
            self.task.names, [unit] * len(X), np.full(len(X), base), contributions, {}
        )
        # A probability of 1 has no log-odds, so a diagnosed row is always told in probability.
        mean_risk = float(sigmoid(np.array(base))) if unit == "log_odds" else base
        for index, level in self.task.diagnostics:
            rows = np.flatnonzero(X[:, index] >= level)
            explanation.base[rows] = mean_risk
            contributions[rows] = 0
            contributions[rows, index] = 1 - mean_risk
            for row in rows.tolist():
                explanation.unit[row] = "probability"
                explanation.notes[row] = diagnostic_note(self.task.features[index])
        return explanation

    @cached_property
    def flagger(self) -> Flagger:
        return Flagger(self.task, self.profile.ranges)


def check_threshold(threshold: float | None) -> None:
    if threshold is not None and not 0 <= threshold <= 1:
        raise InputError("The threshold must be a probability, from 0 to 1.")


def version_of(
    task: Task, estimator: Estimator, calibration: Calibration, threshold: float, profile: Profile
) -> str:
    """A hash of everything that an answer depends on.

    Fitted numbers count in single precision, because processors differ in a double's last bits.
    """
    definition = {key: value for key, value in task.to_dict().items() if key not in _UNVERSIONED}
    digest = hashlib.sha256(json.dumps(definition).encode())

    def add(part: Any) -> None:
        if is_dataclass(part):
            for each in fields(part):
                add(getattr(part, each.name))
        elif isinstance(part, list):
            for item in part:
                add(item)
        elif isinstance(part, str | None):
            digest.update(repr(part).encode())
        else:
            digest.update(np.asarray(part).astype("<f4").tobytes())

    add([estimator, calibration, profile])
    digest.update(repr(float(threshold)).encode())
    return digest.hexdigest()[:12]
