import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import calibration
from sklearn import metrics as oracle

from medpredict.ml import folds
from medpredict.validation import figures as metrics

rng = np.random.default_rng(0)
p = rng.random(400).round(2).clip(0.01, 0.99)  # with ties
y = (rng.random(400) < p).astype(int)


def test_figures_agree_with_scikit_learn():
    assert metrics.auc(y, p).value == pytest.approx(oracle.roc_auc_score(y, p))
    assert metrics.log_loss(y, p).value == pytest.approx(oracle.log_loss(y, p))
    assert metrics.brier(y, p).value == pytest.approx(oracle.brier_score_loss(y, p))


def test_curves_agree_with_scikit_learn():
    false, true, _ = oracle.roc_curve(y, p, drop_intermediate=False)
    ours = np.transpose(metrics.roc_curve(y, p)).round(9).tolist()
    assert set(map(tuple, ours)) <= set(zip(false.round(9), true.round(9), strict=True))
    assert (ours[0], ours[-1]) == ([0, 0], [1, 1])
    observed, predicted = calibration.calibration_curve(y, p + 1e-9, n_bins=10)
    assert np.allclose(metrics.calibration(y, p)[:2], (predicted, observed))


def test_intervals_agree_with_scipy_and_with_the_bootstrap():
    wilson = binomtest(int(y.sum()), len(y)).proportion_ci(method="wilson")
    assert metrics.proportion(y == 1)[1:] == pytest.approx(wilson)
    draws = np.random.default_rng(1).integers(len(y), size=(1000, len(y)))
    spread = np.quantile([metrics.auc(y[at], p[at]).value for at in draws], [0.025, 0.975])
    assert metrics.auc(y, p)[1:] == pytest.approx(spread, abs=0.006)


@pytest.mark.parametrize("target", [0.8, 0.97])
def test_the_threshold_is_the_highest_that_reaches_the_sensitivity(target):
    threshold = metrics.threshold_for_sensitivity(y, p, target)
    assert (p[y == 1] >= threshold).mean() >= target > (p[y == 1] >= threshold + 0.002).mean()


def test_folds_are_stratified_and_keep_repeated_rows_together():
    rows = np.column_stack([np.arange(400), np.full(400, np.nan)])
    groups = folds.group_repeats(np.tile(rows, (2, 1)))
    split = folds.assign_folds(np.tile(y, 2), groups, 5, np.random.default_rng(0))
    assert (split[:400] == split[400:]).all()
    assert np.ptp(np.bincount(split[:400], y)) <= 1
