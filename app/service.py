"""The one path from rows of numbers to predictions. Every route and command goes through it."""

from typing import NamedTuple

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


def score(artifact: Artifact, X: Floats, options: Options) -> Scores:
    """Score rows [n, d], or raise an InputError whose problems are located by row and feature."""
    task, model = artifact.task, artifact.model
    X = task.mark_missing(X)
    faults = task.faults(X)
    if faults.any():
        raise InputError(task.problems(X, faults))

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
