"""Every figure, curve and printed cell of an evaluation, against scikit-learn and SciPy."""

import json
import re

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import calibration, metrics

from medpredict import evaluate, load
from medpredict.tasks import bundled_rows
from medpredict.tasks.simulate import simulate
from tests.helpers import DIABETES, as_csv, command, listed

X, y = simulate(600, seed=7)
MODEL = load("diabetes")
p = MODEL.predict(X).probability


@pytest.fixture
def cohort(tmp_path):
    rows = [[*row, label] for row, label in zip(listed(X), y, strict=True)]
    path = tmp_path / "mine.csv"
    path.write_text(as_csv([[*DIABETES.names, "Outcome"], *rows, [1, None, *rows[0][2:]]]))
    return path


@pytest.mark.parametrize("threshold", [None, 0.6])
def test_figures(threshold):
    result = evaluate("diabetes", X, labels=y, threshold=threshold)
    decided = p >= (threshold or MODEL.threshold)
    expected = {
        "accuracy": metrics.accuracy_score(y, decided),
        "sensitivity": metrics.recall_score(y, decided),
        "specificity": metrics.recall_score(y, decided, pos_label=0),
        "accuracy_at_half": metrics.accuracy_score(y, p >= 0.5),
        "auc": metrics.roc_auc_score(y, p),
        "log_loss": metrics.log_loss(y, p),
        "brier": metrics.brier_score_loss(y, p),
    }
    found = {name: result["figures"][name]["value"] for name in expected}
    assert found == pytest.approx(expected, abs=1e-6)
    assert all(f["low"] < f["value"] < f["high"] for f in result["figures"].values())
    wilson = binomtest(int(decided[y == 1].sum()), int(y.sum())).proportion_ci(method="wilson")
    assert list(result["figures"]["sensitivity"].values())[1:] == pytest.approx(wilson, abs=1e-6)

    (tn, fp), (fn, tp) = metrics.confusion_matrix(y, decided).tolist()
    cells = {"true_negative": tn, "false_positive": fp, "false_negative": fn, "true_positive": tp}
    assert result["confusion_matrix"] == cells


def test_curves():
    result = evaluate(MODEL, X, labels=y)
    false, true, _ = metrics.roc_curve(y, p, drop_intermediate=False)
    points = [(at["false_positive_rate"], at["true_positive_rate"]) for at in result["roc"]]
    assert len(points) > 50
    assert set(points) <= set(zip(false.round(4), true.round(4), strict=True))

    observed, predicted = calibration.calibration_curve(y, p, n_bins=10)
    assert [at["observed"] for at in result["calibration"]] == pytest.approx(observed, abs=1e-4)
    assert [at["predicted"] for at in result["calibration"]] == pytest.approx(predicted, abs=1e-4)
    counts = np.histogram(p, 10, (0, 1))[0]
    assert [at["rows"] for at in result["calibration"]] == counts[counts > 0].tolist()


def test_the_command_prints_those_cells(cohort, capsys):
    arguments = "evaluate", "diabetes", cohort, "--threshold", 0.6
    result = json.loads(command(capsys, *arguments, "--json")[1])
    assert result["figures"] == evaluate(MODEL, X, labels=y, threshold=0.6)["figures"]
    assert (result["is_training_data"], [row["row"] for row in result["skipped"]]) == (False, [602])

    text = command(capsys, *arguments)[1]
    rows = [re.split(r"\s{2,}", line.strip()) for line in text.splitlines()]
    (tn, fp), (fn, tp) = metrics.confusion_matrix(y, p >= 0.6).astype(str).tolist()
    at = rows.index(["Predicted no_diabetes", "Predicted diabetes"])
    assert rows[at + 1 : at + 3] == [
        ["Labelled no_diabetes", tn, fp],
        ["Labelled diabetes", fn, tp],
    ]
    titles = {"Accuracy": "accuracy", "Sensitivity": "sensitivity", "Specificity": "specificity"}
    titles |= {"AUC": "auc", "Log loss": "log_loss", "Brier": "brier"}
    for title, name in titles.items():
        value, low, high = (f"{x:.3f}" for x in result["figures"][name].values())
        assert [title, value, f"{low} to {high}"] in rows
    for point in result["calibration"]:
        assert [f"{point['predicted']:.3f}", f"{point['observed']:.3f}", str(point["rows"])] in rows
    assert "Row 602: glucose is required" in text


def test_it_says_when_the_rows_are_the_training_rows():
    result = evaluate("breast-cancer", bundled_rows("breast-cancer"))
    assert result["is_training_data"]
    assert "trained on these very rows" in result["method"]
