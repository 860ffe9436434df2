"""A missing value does not move the mean risk, and risk is monotone where the task says so."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import log_loss

from medpredict import load
from medpredict.bundled.simulate import simulate
from scripts.tasks import fit
from scripts.textbook import TEXTBOOK_FOREST
from tests.helpers import DIABETES

LOGISTIC = replace(DIABETES, algorithm="logistic")
FRESH, FRESH_LABELS = simulate(10_000, seed=77)
OPTIONAL = [index for index, feature in enumerate(DIABETES.features) if feature.optional]
BMI, DIRECTED = 5, (1, 5, 6)


def largest_shift(estimator):
    """How far the mean risk moves, at most, when one optional feature is withheld."""
    usual, shifts = estimator.predict(FRESH).mean(), []
    for feature in OPTIONAL:
        X = FRESH.copy()
        X[:, feature] = np.nan
        shifts.append(abs(estimator.predict(X).mean() - usual))
    return max(shifts)


def largest_fall(estimator, row, feature, sign=1):
    """Along the whole accepted range of one feature, in steps finer than the data's."""
    accepted = DIABETES.features[feature]
    rows = np.tile(row, (2000, 1))
    rows[:, feature] = np.linspace(accepted.low, min(accepted.high, 200), 2000)
    return -(sign * np.diff(estimator.predict(rows))).min()


def test_withholding_a_value_does_not_move_the_bundled_models_mean_risk():
    assert [DIABETES.names[f] for f in OPTIONAL][-1] == "diabetes_pedigree_function"
    assert largest_shift(load("diabetes").estimator) <= 0.01


@pytest.mark.parametrize("task", [DIABETES, LOGISTIC], ids=["forest", "logistic"])
@pytest.mark.parametrize("missing", ["at random", "never", "in a few healthy", "in most healthy"])
def test_withholding_a_value_does_not_move_the_mean_risk_of_a_model_of_600_rows(task, missing):
    for seed in range(100, 104):
        X, y = simulate(600, seed)
        if missing == "never":
            X, y = simulate(1500, seed)
            complete = ~np.isnan(X).any(axis=1)
            X, y = X[complete][:600], y[complete][:600]
        elif missing != "at random":
            healthy = np.flatnonzero(y == 0)
            count = 10 if "few" in missing else 220
            X[healthy[:count], BMI] = np.nan
        assert largest_shift(fit(task, X, y)) <= 0.02


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.sampled_from(["forest", "deep", "logistic"]))
def test_risk_never_falls_along_a_feature_with_a_direction(seed, kind):
    rng = np.random.default_rng(seed)
    X, y = simulate(300, seed)
    y ^= rng.random(300) < rng.choice([0, 0.5])  # with noise, nothing is monotone by luck
    task, options = {
        "forest": (DIABETES, {"trees": 10}),
        "deep": (DIABETES, {"trees": 2, "min_leaf": 1, "max_depth": 20}),
        "logistic": (LOGISTIC, {"knots": True, "transform": "log"}),
    }[kind]
    own = fit(task.with_feature("age", direction="down"), X, y, **options)
    for row in FRESH[rng.integers(len(FRESH), size=6)]:
        is_withheld = np.isin(np.arange(8), OPTIONAL) & (rng.random(8) < 0.4)
        row = np.where(is_withheld, np.nan, row)
        assert max(largest_fall(own, row, feature) for feature in DIRECTED) <= 1e-12
        assert largest_fall(own, row, 7, sign=-1) <= 1e-12


def test_the_bundled_forest_is_monotone_and_the_textbook_one_is_not():
    textbook = fit(DIABETES, *simulate(600, 1), **TEXTBOOK_FOREST)
    bundled = load("diabetes").estimator
    assert max(largest_fall(textbook, row, 1) for row in FRESH[:20]) > 0.01
    assert max(largest_fall(bundled, row, f) for row in FRESH[:40] for f in DIRECTED) <= 1e-12


def test_the_guarantees_cost_next_to_nothing():
    free = fit(DIABETES, *simulate(4000, seed=0), max_features=3, monotone=False, blank_share=0.0)
    with_guarantees = log_loss(FRESH_LABELS, load("diabetes").estimator.predict(FRESH))
    assert with_guarantees <= log_loss(FRESH_LABELS, free.predict(FRESH)) + 0.01
