"""Single answers behave as a clinician expects, for the bundled models and for a user's own."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import log_loss

from medpredict import evaluate, load, train
from medpredict.bundled.simulate import simulate
from medpredict.model.predictor import Calibration
from scripts.tasks import fit
from scripts.textbook import TEXTBOOK_FOREST
from tests.helpers import DIABETES, HEADER, LINE, PATIENT, ROW, from_csv, in_process

FORMAT_1 = Path(__file__).with_name("format-1")
LOGISTIC = replace(DIABETES, algorithm="logistic")
FRESH, FRESH_LABELS = simulate(10_000, seed=77)
OPTIONAL = [index for index, feature in enumerate(DIABETES.features) if feature.optional]
BMI, DIRECTED = 5, (1, 5, 6)


def largest_shift(estimator):
    means = [estimator.predict(np.where(np.arange(8) == f, np.nan, FRESH)).mean() for f in OPTIONAL]
    return np.abs(np.array(means) - estimator.predict(FRESH).mean()).max()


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
def test_nor_that_of_a_model_of_600_rows(task, missing):
    for seed in range(100, 104):
        X, y = simulate(600, seed)
        if missing == "never":
            X, y = simulate(1500, seed)
            complete = ~np.isnan(X).any(axis=1)
            X, y = X[complete][:600], y[complete][:600]
        elif missing != "at random":
            X[np.flatnonzero(y == 0)[: 10 if "few" in missing else 220], BMI] = np.nan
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
        row = np.where(np.isin(np.arange(8), OPTIONAL) & (rng.random(8) < 0.4), np.nan, row)
        assert max(largest_fall(own, row, feature) for feature in DIRECTED) <= 1e-12
        assert largest_fall(own, row, 7, sign=-1) <= 1e-12


def test_the_bundled_forest_is_monotone_and_the_textbook_one_is_not():
    textbook, bundled = (
        fit(DIABETES, *simulate(600, 1), **TEXTBOOK_FOREST),
        load("diabetes").estimator,
    )
    assert max(largest_fall(textbook, row, 1) for row in FRESH[:20]) > 0.01
    assert max(largest_fall(bundled, row, f) for row in FRESH[:40] for f in DIRECTED) <= 1e-12


def test_the_guarantees_cost_next_to_nothing():
    free = fit(DIABETES, *simulate(4000, seed=0), max_features=3, monotone=False, blank_share=0.0)
    ours, theirs = (
        log_loss(FRESH_LABELS, e.predict(FRESH)) for e in (load("diabetes").estimator, free)
    )
    assert ours <= theirs + 0.01


@pytest.mark.parametrize("folder", [None, FORMAT_1])
@pytest.mark.parametrize("glucose", [200, 600])
def test_from_the_diagnostic_level_the_probability_is_1_in_every_interface(folder, glucose):
    patient, row = PATIENT | {"glucose": glucose}, [ROW[0], glucose, *ROW[2:]]
    tensor = {"name": "x", "shape": [1, 8], "datatype": "FP64", "data": row}
    with in_process(model_dir=folder) as client:
        answer = client.post("/predict/diabetes?explain=true", json=patient).json()
        text = f"{HEADER}\n{LINE.replace('155', str(glucose))}"
        [line] = from_csv(client.post("/predict/diabetes/file", content=text).text)
        outputs = client.post("/v2/models/diabetes/infer", json={"inputs": [tensor]}).json()[
            "outputs"
        ]
    assert answer["probability"] == float(line["probability"]) == outputs[1]["data"][1] == 1
    explanation = answer["explanation"]
    assert explanation["base"] + explanation["contributions"].pop("glucose") == pytest.approx(1)
    assert set(explanation["contributions"].values()) == {0}
    assert "diagnostic criterion" in explanation["note"]
    assert load("diabetes", folder).predict(PATIENT | {"glucose": 199.9}).probability[0] < 1


def test_a_calibrated_logistic_model_explains_a_diagnosis_in_probability():
    X, y = simulate(300, seed=1)
    model = replace(train(LOGISTIC, X, labels=y), calibration=Calibration(-2, 0.5))
    result = model.predict([PATIENT, PATIENT | {"glucose": 250}], explain=True)
    assert (result.explanation.unit, result.probability[1]) == (["log_odds", "probability"], 1)
    assert result.explanation.base[1] + result.explanation.contributions[1].sum() == pytest.approx(
        1
    )


@pytest.mark.parametrize(("healthy", "is_kept"), [(0, True), (1, True), (8, False)])
def test_a_users_model_keeps_the_rule_only_if_their_rows_agree(healthy, is_kept):
    X, y = simulate(400, seed=2)
    X[:30, 1], y[:30] = 250, np.arange(30) >= healthy
    model = train("diabetes", X, labels=y, options={"trees": 10})
    assert (model.predict(PATIENT | {"glucose": 250}).probability[0] == 1) == is_kept
    assert any("Dropped the rule" in note for note in model.card["notes"]) != is_kept


def test_evaluate_counts_diagnosed_rows_apart():
    X, y = simulate(400, seed=2)
    X[:30, 1], y[:30] = 250, np.arange(30) >= 2
    result = evaluate("diabetes", X, labels=y)
    assert (result["rows"], result["diagnostic"]) == (370, {"rows": 30, "positive_rows": 28})
    assert result["figures"] == evaluate("diabetes", X[30:], labels=y[30:])["figures"]
