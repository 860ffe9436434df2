"""The default model finds curves, leaves lines straight, and shrugs off typing errors."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from medpredict import load, save, train
from medpredict.errors import LimitError
from medpredict.ml.additive import AdditiveRecipe
from medpredict.ml.estimator import Column
from medpredict.task.definition import Task
from medpredict.task.feature import Feature
from medpredict.training.guards import patients_needed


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


def test_an_option_that_is_a_numpy_scalar_is_saved_as_a_number(tmp_path):
    X, y = draw(line, 300, seed=0)
    features = tuple(Feature(name=name, range=(-9, 9)) for name in "abc")
    task = Task(name="made-up", labels=("no", "yes"), features=features)
    model = train(task, X, labels=y, options={"c": np.float64(2)}, threshold=np.float32(0.5))
    save(model, tmp_path / "made-up.joblib")
    assert load(tmp_path / "made-up.joblib").task.options == {"c": 2}


def test_the_sample_size_is_that_of_rileys_example():
    # BMJ 2020;368:m441 and pmsampsize: 24 parameters, a prevalence of 0.174 and an R² of 0.288.
    null_loss = log_loss([0, 1], [0.174, 0.174], sample_weight=[0.826, 0.174])
    assert patients_needed(24, 0.174, null_loss + np.log(1 - 0.288) / 2) == pytest.approx(
        662, abs=7
    )


def test_a_wide_model_is_the_same_with_a_plain_inverse(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 1)) + 0.05 * rng.normal(size=(400, 110))  # nearly collinear
    y = (rng.random(400) < expit(2 * X[:, 0])).astype(int)
    by_halves = AdditiveRecipe().fit(X, y, [Column()] * 110, rng).predict(X)
    monkeypatch.setattr("medpredict.ml.additive._inverse", np.linalg.inv)
    plain = AdditiveRecipe().fit(X, y, [Column()] * 110, rng).predict(X)
    assert by_halves == pytest.approx(plain, abs=1e-7)


def test_a_costly_model_is_cross_validated_once(monkeypatch):
    X, y = draw(line, 300, seed=0)
    features = tuple(Feature(name=name, range=(-9, 9)) for name in "abc")
    task = Task(name="made-up", labels=("no", "yes"), features=features)
    assert "repeated 3 times" in str(train(task, X, labels=y).card["performance"])
    monkeypatch.setattr("medpredict.training.resampling._REPEAT_BELOW_WORK", 300 * 12**2)
    assert "repeated" not in str(train(task, X, labels=y).card["performance"])
