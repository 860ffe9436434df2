"""Everything that answers depend on."""

import hashlib
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property

import numpy as np

from app.card import Card
from app.ml.forest import Forest
from app.ml.logistic import Logistic
from app.tasks.remarks import Remarker
from app.tasks.task import Task

Model = Logistic | Forest


@dataclass(frozen=True, eq=False)
class Artifact:
    task: Task
    model: Model
    card: Card

    @property
    def version(self) -> str:
        return self.card["model_version"]

    @property
    def threshold(self) -> float:
        return self.card["threshold"]["value"]

    @cached_property
    def remarker(self) -> Remarker:
        return Remarker(self.task, [f["training_range"] for f in self.card["features"]])


def version_of(model: Model, threshold: float, training_ranges: list[list[float]]) -> str:
    """A hash of what was fitted, in single precision: processors differ in a double's last bits."""
    digest = hashlib.sha256()

    def add(part: object) -> None:
        if is_dataclass(part):
            for field in fields(part):
                add(getattr(part, field.name))
        else:
            digest.update(np.asarray(part).astype("<f4").tobytes())

    for part in (model, threshold, training_ranges):
        add(part)
    return digest.hexdigest()[:12]
