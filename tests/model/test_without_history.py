"""A predictor that is built by hand, with no rows, can do all that a trained one can."""

import numpy as np
import pytest
from scipy.special import expit

from medpredict import Predictor, evaluate, load, recalibrate, report, save
from medpredict.ml.logistic import Logistic
from medpredict.task.definition import Task
from medpredict.task.feature import Feature
from scripts.launch import medpredict
from tests.helpers import as_csv, command, run

TASK = Task(
    name="gout",
    labels=("no_gout", "gout"),
    features=(Feature(name="urate", range=(1, 20)), Feature(name="sex", levels=("f", "m"))),
)
zeros = np.zeros(2)
ESTIMATOR = Logistic(
    transform="none",
    offset=zeros,
    mean=zeros,
    scale=np.ones(2),
    weights=np.array([0.6, 0]),
    knot_weights=zeros,
    centre=zeros,
    level_effects=[np.empty(0), np.array([0, 0.5])],
    if_missing=zeros,
    intercept=-5.0,
    importances=zeros,
)


@pytest.fixture
def folder(tmp_path):
    save(Predictor(TASK, ESTIMATOR, threshold=0.25), tmp_path / "gout.joblib")
    return tmp_path


@pytest.fixture
def cohort(tmp_path):
    rng = np.random.default_rng(0)
    urate, is_male = rng.uniform(2, 12, 3000).round(2), rng.integers(2, size=3000)
    y = rng.random(3000) < expit(-6 + 0.6 * urate + 0.5 * is_male)
    rows = zip(urate, np.array(["f", "m"])[is_male], y.astype(int), strict=True)
    (tmp_path / "cohort.csv").write_text(as_csv([["urate", "sex", "outcome"], *rows]))
    return tmp_path / "cohort.csv"


def test_a_predictor_without_history_is_served(folder, cohort):
    patient = {"urate": 19, "sex": "m"}
    with medpredict("--model-dir", folder) as server:
        answer = server.client.post("/predict/gout?explain=true", json=patient).json()
        curves = server.client.post("/predict/gout/what-if", json=patient).json()["curves"]
        card = server.client.get("/models/gout").json()
        for path in ("/openapi.json", "/metrics", "/models/gout/drift", "/v2/models/gout"):
            assert server.client.get(path).status_code == 200
        assert run("score", "gout", cohort, "--url", server.url).returncode == 0
    assert (answer["probability"], answer["warnings"]) == (pytest.approx(expit(6.9)), [])
    assert curves["urate"]["values"] == [half / 2 for half in range(2, 41)]
    assert card["model_version"] == answer["model_version"]
    assert card.keys().isdisjoint({"data", "performance", "importances"})
    assert "training_range" not in card["features"][0]


def test_a_predictor_without_history_is_evaluated_and_recalibrated(folder, cohort, capsys):
    model = load("gout", folder)
    result = evaluate(model, cohort)
    assert result["findings"][0]["code"] == "miscalibrated"
    assert "Trained on" not in report(result, model.card)

    assert command(capsys, "recalibrate", folder / "gout.joblib", cohort, "--out", folder)[0] == 0
    adapted = load("gout", folder)
    assert adapted.calibration.intercept == pytest.approx(-1, abs=0.15)
    assert (adapted.threshold, adapted.card["lineage"][0]["parent"]) == (0.25, model.version)
    assert "data" not in adapted.card
    assert recalibrate(model, cohort).version == adapted.version
