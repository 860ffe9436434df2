"""From a diagnostic level, the disease is present by definition, whatever the estimator says."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from medpredict import evaluate, load, train
from medpredict.bundled.simulate import simulate
from medpredict.model.predictor import Calibration
from tests.helpers import DIABETES, HEADER, LINE, PATIENT, ROW, from_csv, in_process

FORMAT_1 = Path(__file__).with_name("format-1")
LOGISTIC = replace(DIABETES, algorithm="logistic")


@pytest.mark.parametrize("folder", [None, FORMAT_1])
@pytest.mark.parametrize("glucose", [200, 600])
def test_from_the_diagnostic_level_the_probability_is_1_in_every_interface(folder, glucose):
    patient, row = PATIENT | {"glucose": glucose}, [ROW[0], glucose, *ROW[2:]]
    tensor = {"name": "x", "shape": [1, 8], "datatype": "FP64", "data": row}
    with in_process(model_dir=folder) as client:
        answer = client.post("/predict/diabetes?explain=true", json=patient).json()
        text = f"{HEADER}\n{LINE.replace('155', str(glucose))}"
        [line] = from_csv(client.post("/predict/diabetes/file", content=text).text)
        reply = client.post("/v2/models/diabetes/infer", json={"inputs": [tensor]})
    outputs = reply.json()["outputs"]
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
    total = result.explanation.base[1] + result.explanation.contributions[1].sum()
    assert total == pytest.approx(1)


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
