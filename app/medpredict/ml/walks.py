"""Explain any model, by walking from a reference patient to this one, a feature at a time.

A feature's contribution is the mean of the changes at its steps. Each order is also walked in
reverse, which gives the Shapley values exactly if features interact only in pairs.
"""

from collections.abc import Callable

import numpy as np

from medpredict.ml.arrays import Floats, blocks

_STEPS_A_ROW = 64  # Further orders are added while they fit in so many steps.
_VALUES_AT_ONCE = 500_000


def explain_by_walks(
    model: Callable[[Floats], Floats], reference: Floats, X: Floats
) -> tuple[float, Floats]:
    """The reference's answer, and contributions [n, d] that lead from it to each row's."""
    d, rng = len(reference), np.random.RandomState(0)  # its stream is the same in every release
    forward = [np.arange(d), *(rng.permutation(d) for _ in range(_STEPS_A_ROW // (2 * d) - 1))]
    turn = np.array([*forward, *(d - 1 - each for each in forward)])  # [walks, d]
    has_moved = turn[:, None, :] <= np.arange(d)[:, None]  # [walks, steps, d]
    base = float(model(reference[None])[0])

    contributions = np.empty(X.shape)
    for rows in blocks(len(X), _VALUES_AT_ONCE // has_moved.size):
        patients = np.where(has_moved, X[rows, None, None], reference)
        answers = model(patients.reshape(-1, d)).reshape(-1, len(turn), d)
        answers = np.insert(answers, 0, base, axis=2)
        # Where a patient on the way has no answer, the next step takes the whole change.
        latest = np.maximum.accumulate(np.arange(d + 1) * ~np.isnan(answers), axis=2)
        changes = np.diff(np.take_along_axis(answers, latest, axis=2), axis=2)
        contributions[rows] = np.take_along_axis(changes, turn[None], axis=2).mean(axis=1)
    return base, contributions
