"""The Python interface, on data frames."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import medpredict
from scripts.bench.measure import Result, counted, in_turn, require
from scripts.bench.workloads import bundled, peer_forest, peer_logistic, rows
from scripts.tasks import TASKS


def predict(_: Path) -> Iterator[Result]:
    for name, task in TASKS.items():
        frame_of = partial(pd.DataFrame, columns=list(task.names))
        ours = medpredict.load(name)
        cohort = bundled(name)
        peer = peer_forest(len(cohort.y)) if name == "diabetes" else peer_logistic(cohort.X)
        peer.fit(frame_of(cohort.X), cohort.y)
        for size in (1, 100_000):
            X = rows(name, size)[0]
            frame = frame_of(X)
            require(np.array_equal(ours.predict(frame).probability, ours.probability(X)), "frames")
            a, b = in_turn(partial(ours.predict, frame), partial(peer.predict_proba, frame))
            work = f"Python `predict`, {name}, a frame of {counted(size, 'row')}"
            yield Result(work, "s", a, "scikit-learn", b)
