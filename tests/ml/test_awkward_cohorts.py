"""Fits converge on awkward cohorts, or raise, and are calibrated on their own rows."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

from medpredict.ml.algorithms import recipe_for
from medpredict.ml.estimator import Column
from medpredict.ml.solvers import ConvergenceError
from scripts.compare_models import misses, run_trial


def fit(X, y, algorithm="logistic", **options):
    columns = [Column(optional=bool(np.isnan(values).any())) for values in X.T]
    return recipe_for(algorithm, options).fit(X, y, columns, np.random.default_rng(0))


def rare_sign(n, seed):
    """One strong sign among 20 useless items. It also returns the true risks."""
    rng = np.random.default_rng(seed)
    age, sign = rng.normal(size=n), rng.random(n) < 0.04
    X = np.column_stack([age, sign, rng.random((n, 20)) < 0.3])
    risk = expit(0.6 * age + 6 * sign - 3)
    return X, (rng.random(n) < risk).astype(int), risk


def sick_are_tested(n, seed):
    """Three of four measurements are missing in most of the healthy, and in few of the sick."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 4))
    y = (rng.random(n) < expit(X @ [0.5, 1, 1.2, 0.8] - 1.5)).astype(int)
    X[:, 1:][rng.random((n, 3)) < np.where(y, 0.05, 0.7)[:, None]] = np.nan
    return X, y


def test_a_rare_strong_sign_is_learnt():
    X, y, truth = rare_sign(5000, seed=1000)
    for seed in range(20):
        risk = fit(*rare_sign(340, seed)[:2]).predict(X)
        assert log_loss(y, risk) < log_loss(y, truth) + 0.05
        assert risk[X[:, 1] == 1].mean() > 0.5


def test_varied_cohorts_meet_the_criteria():
    # In the last one, penalties that are updated short of the mode lead to a singular Hessian.
    assert misses([run_trial(seed) for seed in [*range(100_020, 100_040), 100_125]]) == []


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("empirical_bayes._MOST_STEPS", 2),
        ("empirical_bayes._PENALTY_TOLERANCE", 0),
        ("empirical_bayes._inverse", lambda matrix: np.linalg.inv(0 * matrix)),
        ("empirical_bayes._inverse", lambda matrix: np.nan * matrix),
        ("terms._MOST_ROUNDS", 1),
    ],
    ids=["mode", "penalties", "singular", "not a number", "neutral terms"],
)
def test_a_fit_that_does_not_converge_is_no_model(monkeypatch, name, value):
    monkeypatch.setattr(f"medpredict.ml.{name}", value)
    with pytest.raises(ConvergenceError, match="Leave out any feature"):
        fit(*sick_are_tested(500, seed=0))


@pytest.mark.parametrize(
    ("algorithm", "options"), [("logistic", {}), ("logistic", {"c": 1.0}), ("forest", {})]
)
def test_neutral_missing_values_leave_a_model_calibrated(algorithm, options):
    X, y = sick_are_tested(1500, seed=0)
    model = fit(X, y, algorithm, **options)
    assert y.mean() / model.predict(X).mean() == pytest.approx(1, abs=0.03)
    for f in (1, 2, 3):
        tested = X[~np.isnan(X[:, f])]
        withheld = np.where(np.arange(4) == f, np.nan, tested)
        expected = model.predict(tested).mean()
        assert model.predict(withheld).mean() == pytest.approx(expected, abs=0.01)


def test_a_slope_does_not_learn_who_was_tested():
    X, y = sick_are_tested(20_000, seed=0)
    low, high = fit(X, y).log_odds(np.array([[0.0, 0, -1, 0], [0.0, 0, 1, 0]]))
    assert (high - low) / 2 == pytest.approx(1.2, abs=0.15)
