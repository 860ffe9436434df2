"""Cross-validation in which a repeated row cannot be both learnt and tested."""

import numpy as np

from medpredict.ml.arrays import Floats, Ints


def group_repeats(X: Floats) -> Ints:
    """Number the distinct rows from 0; equal rows get equal numbers."""
    canonical = np.ascontiguousarray(np.where(np.isnan(X), np.inf, X + 0.0))  # -0.0 is 0.0
    groups: Ints = np.unique(canonical.view(f"V{8 * X.shape[1]}").ravel(), return_inverse=True)[1]
    return groups


def merge_groups(a: Ints, b: Ints) -> Ints:
    """Number the rows so that those that share a group in `a` or in `b` share a number."""
    groups = a
    while True:
        before = groups
        for given in (b, a):
            least = np.full(given.max() + 1, len(a))
            np.minimum.at(least, given, groups)
            groups = least[given]
        if np.array_equal(groups, before):
            merged: Ints = np.unique(groups, return_inverse=True)[1]
            return merged


def assign_folds(y: Ints, groups: Ints, k: int, rng: np.random.Generator) -> Ints:
    """The fold of each row: groups are shuffled, sorted by class, and dealt out in turn."""
    groups = np.unique(groups, return_inverse=True)[1]
    share_positive = np.bincount(groups, y) / np.bincount(groups)
    shuffled = rng.permutation(len(share_positive))
    dealt = shuffled[np.argsort(share_positive[shuffled], kind="stable")]
    return (dealt.argsort() % k)[groups]
