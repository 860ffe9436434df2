"""`import medpredict`, on frames."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import clone

import medpredict
from scripts.bench.measure import Result, in_turn, require
from scripts.bench.workloads import bundled, peer_model, rows
from scripts.tasks import TASKS


def predict(_: Path) -> Iterator[Result]:
    for name, task in TASKS.items():
        frame_of = partial(pd.DataFrame, columns=list(task.names))
        ours = medpredict.load(name)
        peer = clone(peer_model(name)).fit(frame_of(bundled(name).X), bundled(name).y)
        for size in (1, 100_000):
            X = rows(name, size)[0]
            frame = frame_of(X)
            require(np.array_equal(ours.predict(frame).probability, ours.probability(X)), "frames")
            a, b = in_turn(partial(ours.predict, frame), partial(peer.predict_proba, frame))
            work = f"Python `predict`, {name}, a frame of {size:,} row{'s' * (size > 1)}"
            yield Result(work, "s", a, "scikit-learn", b)
