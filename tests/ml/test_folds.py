import numpy as np

from medpredict.ml import folds

y = np.random.default_rng(0).integers(2, size=400)


def test_folds_are_stratified_and_keep_duplicate_rows_together():
    rows = np.column_stack([np.arange(400), np.full(400, np.nan)])
    groups = folds.group_duplicates(np.tile(rows, (2, 1)))
    split = folds.assign_folds(np.tile(y, 2), groups, 5, np.random.default_rng(0))
    assert (split[:400] == split[400:]).all()
    assert np.ptp(np.bincount(split[:400], y)) <= 1
