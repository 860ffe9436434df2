"""What `train` adds to a logistic recipe: options, the sample size and cross-validation."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

from medpredict import load, save, train
from medpredict.task.definition import Task
from medpredict.task.feature import Feature
from medpredict.training.guards import patients_needed

rng = np.random.default_rng(0)
X = rng.normal(size=(300, 3))
y = (rng.random(300) < expit(X[:, 0] - 0.5 * X[:, 1])).astype(int)
FEATURES = tuple(Feature(name=name, range=(-9, 9)) for name in "abc")
TASK = Task(name="made-up", labels=("no", "yes"), features=FEATURES)


def test_an_option_that_is_a_numpy_scalar_is_saved_as_a_number(tmp_path):
    model = train(TASK, X, labels=y, options={"c": np.float64(2)}, threshold=np.float32(0.5))
    save(model, tmp_path / "made-up.joblib")
    assert load(tmp_path / "made-up.joblib").task.options == {"c": 2}


def test_a_costly_model_is_cross_validated_once(monkeypatch):
    assert "repeated 3 times" in str(train(TASK, X, labels=y).card["performance"])
    monkeypatch.setattr("medpredict.training.resampling._REPEAT_BELOW_WORK", 300 * 12**2)
    assert "repeated" not in str(train(TASK, X, labels=y).card["performance"])


def test_the_sample_size_is_that_of_rileys_example():
    # BMJ 2020;368:m441 and pmsampsize: 24 parameters, a prevalence of 0.174 and an R² of 0.288.
    null_loss = log_loss([0, 1], [0.174, 0.174], sample_weight=[0.826, 0.174])
    model_loss = null_loss + np.log(1 - 0.288) / 2
    assert patients_needed(24, 0.174, model_loss) == pytest.approx(662, abs=7)
