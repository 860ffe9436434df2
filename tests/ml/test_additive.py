"""The default model finds curves, leaves lines straight, and is robust to typing errors."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from medpredict.errors import LimitError
from medpredict.ml.additive import AdditiveRecipe
from medpredict.ml.arrays import rows_in_cache
from medpredict.ml.estimator import Column


def draw(log_odds, n, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    return X, (rng.random(n) < expit(log_odds(X))).astype(int)


def line(X):
    return X[:, 0] - 0.5 * X[:, 1]


def bowl(X):
    return 1.5 * np.abs(X[:, 0]) - 1 + X[:, 1]


def fit(X, y, first=None):
    columns = [first or Column(), Column(), Column()]
    return AdditiveRecipe().fit(X, y, columns, np.random.default_rng(0))


def regret(model, truth):
    X, y = draw(truth, 50_000, seed=9)
    return log_loss(y, model.predict(X)) - log_loss(y, expit(truth(X)))


def test_on_a_line_it_agrees_with_maximum_likelihood():
    X, y = draw(line, 20_000, seed=0)
    oracle = LogisticRegression(C=np.inf).fit(X, y).predict_proba(X)[:, 1]
    assert np.abs(fit(X, y).predict(X) - oracle).mean() < 0.01


def test_it_finds_a_curve():
    assert regret(fit(*draw(bowl, 2000, seed=0)), bowl) < 0.005


def test_typing_errors_do_not_ruin_it():
    X, y = draw(line, 1000, seed=0)
    X[np.flatnonzero(y == 0)[:4], 0] = 500
    assert regret(fit(X, y), line) < 0.01


@pytest.mark.parametrize("direction", [1, -1])
def test_it_keeps_a_direction_against_the_rows(direction):
    model = fit(*draw(bowl, 2000, seed=0), Column(direction=direction))
    sweep = np.column_stack([np.linspace(-5, 5, 500), np.zeros((500, 2))])
    steps = direction * np.diff(model.predict(sweep))
    assert steps.min() >= 0
    assert steps.sum() > 0.2


def test_too_many_coefficients_are_refused_at_once():
    with pytest.raises(LimitError, match="25,000 coefficients"):
        AdditiveRecipe().fit(
            np.zeros((99, 500)), np.arange(99) % 2, [Column(levels=50)] * 500, None
        )


def test_a_wide_model_is_the_same_with_a_plain_inverse(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 1)) + 0.05 * rng.normal(size=(400, 110))  # nearly collinear
    y = (rng.random(400) < expit(2 * X[:, 0])).astype(int)
    by_halves = AdditiveRecipe().fit(X, y, [Column()] * 110, rng).predict(X)
    monkeypatch.setattr("medpredict.ml.empirical_bayes._inverse", np.linalg.inv)
    plain = AdditiveRecipe().fit(X, y, [Column()] * 110, rng).predict(X)
    assert by_halves == pytest.approx(plain, abs=1e-7)


def test_a_row_that_is_alone_in_the_last_block_gets_the_same_bits():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows_in_cache(np.empty((0, 40))) + 1, 40))
    y = (rng.random(len(X)) < expit(X.sum(axis=1))).astype(int)
    model = AdditiveRecipe().fit(X[:500], y[:500], [Column()] * 40, rng)
    for first in range(10):
        X[-1] = X[first]
        log_odds = model.log_odds(X)
        assert log_odds[-1] == log_odds[first]
