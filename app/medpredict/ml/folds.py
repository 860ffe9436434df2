"""Stratified, grouped cross-validation, in which duplicate rows always share a fold."""

import numpy as np

from medpredict.ml.arrays import Floats, Ints


def group_duplicates(X: Floats) -> Ints:
    """Number the distinct rows from 0, so that duplicates get the same number."""
    # Rows are compared as bytes, so every NaN must be the same, and -0.0 must become 0.0.
    canonical = np.ascontiguousarray(np.where(np.isnan(X), np.inf, X + 0.0))
    row_bytes = canonical.view(f"V{8 * X.shape[1]}").ravel()
    return _renumbered(row_bytes)


def merge_groups(a: Ints, b: Ints) -> Ints:
    """Number the rows so that those that share a group in `a` or in `b` share a number.

    These are connected components. Each group takes its members' lowest number until none changes.
    """
    merged = a
    while True:
        before = merged
        for groups in (b, a):
            lowest = np.full(groups.max() + 1, len(a))
            np.minimum.at(lowest, groups, merged)
            merged = lowest[groups]
        if np.array_equal(merged, before):
            return _renumbered(merged)


def assign_folds(y: Ints, groups: Ints, k: int, rng: np.random.Generator) -> Ints:
    """The fold of each row. Groups are shuffled, sorted by outcome, and dealt out in turn."""
    groups = _renumbered(groups)
    share_positive = np.bincount(groups, y) / np.bincount(groups)
    shuffled = rng.permutation(len(share_positive))
    dealt = shuffled[np.argsort(share_positive[shuffled], kind="stable")]
    fold_of_group = dealt.argsort() % k
    return fold_of_group[groups]


def _renumbered(keys: np.ndarray) -> Ints:
    return np.unique(keys, return_inverse=True)[1]
