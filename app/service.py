"""The one path from rows of numbers to predictions. Every route and command goes through it."""

from typing import NamedTuple

import numpy as np

from app.artifact import Artifact
from app.errors import InputError
from app.ml.arrays import Bools, Floats
from app.tasks.remarks import Remarks
from app.tasks.task import Task


class Options(NamedTuple):
    threshold: float | None = None  # None is the model's own
    explain: bool = False


class Explanations(NamedTuple):
    unit: str
    base: float
    contributions: Floats  # [n, d]


class Scores(NamedTuple):
    task: Task
    version: str
    threshold: float
    probability: Floats
    positive: Bools
    remarks: list[Remarks]
    explanations: Explanations | None

    @property
    def labels(self) -> list[str]:
        return list(map(self.task.labels.__getitem__, self.positive.tolist()))

    def split(self) -> list["Scores"]:
        """Each row's scores by themselves, without explanations."""
        rows = zip(self.probability[:, None], self.positive[:, None], self.remarks, strict=True)
        shared = self.task, self.version, self.threshold
        return [Scores(*shared, p, positive, [said], None) for p, positive, said in rows]


class RowError(InputError):
    """Rows hold values that the task refuses. Each problem is located by (row, feature)."""

    def __init__(self, task: Task, X: Floats, faults: Bools) -> None:
        super().__init__(task.problems(X, faults))
        self._task, self._X, self.faults = task, X, faults

    def by_row(self) -> dict[int, "RowError"]:
        """The error that each bad row would get if it came alone."""
        return {
            row: RowError(self._task, self._X[row, None], self.faults[row, None])
            for row in np.flatnonzero(self.faults.any(axis=1)).tolist()
        }


def score(artifact: Artifact, X: Floats, options: Options) -> Scores:
    """Score rows [n, d], or raise a RowError if any value is refused."""
    task, model = artifact.task, artifact.model
    X = task.mark_missing(X)
    faults = task.faults(X)
    if np.count_nonzero(faults):
        raise RowError(task, X, faults)

    threshold = artifact.threshold if options.threshold is None else options.threshold
    probability = model.predict(X)
    return Scores(
        task,
        artifact.version,
        threshold,
        probability,
        task.decide(X, probability, threshold),
        artifact.remarker.of(X),
        Explanations(model.explanation_unit, *model.explain(X)) if options.explain else None,
    )
