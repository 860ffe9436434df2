"""What there is to say of an accepted row: what it lacks, and why to doubt its answer."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import compress

import numpy as np

from app.ml.arrays import Floats
from app.tasks.task import Task


@dataclass(frozen=True)
class Caution:
    """A reason to doubt an answer."""

    code: str
    feature: str
    message: str


@dataclass(frozen=True, eq=False)
class Remarks:
    missing: tuple[str, ...]
    warnings: tuple[Caution, ...]


class Remarker:
    """Flags all rows at once, then words each distinct set of flags once."""

    def __init__(self, task: Task, training_ranges: list[list[float]]) -> None:
        self._task = task
        self._low, self._high = np.array(training_ranges).T[:, None].copy()
        self._lesser, self._greater = (
            np.array([task.names.index(pair[side]) for pair in task.ordered_pairs], np.intp)
            for side in (0, 1)
        )
        # In the order of the flags in `of`, after those for missing values.
        self._cautions = [
            Caution(
                "outside_training_range",
                name,
                f"{name} is outside the range seen in training ({low:g} to {high:g}), "
                "so the probability is less certain.",
            )
            for name, (low, high) in zip(task.names, training_ranges, strict=True)
        ]
        self._cautions += [
            Caution("inconsistent", greater, f"{greater} is below {lesser}: are they swapped?")
            for lesser, greater in task.ordered_pairs
        ]
        if task.diagnostic:
            name, level = task.diagnostic
            message = (
                f"{name} of {level:g} {task.features[task.names.index(name)].unit} or more meets "
                f"the diagnostic criterion, so the prediction is {task.labels[1]} "
                "whatever the probability."
            )
            self._cautions.append(Caution(f"diagnostic_{name}", name, message))
        self._worded = lru_cache(maxsize=1024)(self._word)

    def of(self, X: Floats) -> list[Remarks]:
        groups = [np.isnan(X), (self._low > X) | (self._high < X)]
        if self._task.ordered_pairs:
            groups.append(X.take(self._greater, axis=1) < X.take(self._lesser, axis=1))
        if self._task.diagnostic:
            groups.append(self._task.diagnosed(X)[:, None])
        flags = np.ascontiguousarray(np.concatenate(groups, axis=1))
        return list(map(self._worded, flags.view(f"V{flags.shape[1]}").ravel().tolist()))

    def _word(self, flags: bytes) -> Remarks:
        names = self._task.names
        missing, cautions = compress(names, flags), compress(self._cautions, flags[len(names) :])
        return Remarks(tuple(missing), tuple(cautions))
