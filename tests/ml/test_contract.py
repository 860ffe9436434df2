"""What every algorithm must do, whatever the task."""

import pickle
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import onnx
import pytest
from scipy.special import expit
from skl2onnx import to_onnx
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.metrics import roc_auc_score

from medpredict import build, load, save, train
from medpredict.model.predictor import Calibration
from medpredict.task.definition import Task
from medpredict.task.feature import Feature

FEATURES = (
    Feature(name="signed", range=(-1e9, 1e9)),
    Feature(name="often_missing", range=(0, 1e15), optional=True),
    Feature(name="never_missing", range=(-50, 50), optional=True),
    Feature(name="constant", range=(0, 10), whole=True),
    Feature(name="category", levels=("0", "1", "2", "3"), optional=True),  # no row has a 3
)
KINDS = {
    "additive": ("logistic", {}),
    "logistic": ("logistic", {"c": 1.0}),
    "forest": ("forest", {"trees": 30}),
}


def draw(n, seed):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(size=n), rng.lognormal(size=n), rng.normal(size=n), np.ones(n)])
    X = np.column_stack([X, rng.integers(3, size=n)])
    log_odds = 2 * X[:, 0] + np.log(X[:, 1]) - X[:, 2] + (X[:, 4] == 1)
    y = (rng.random(n) < expit(log_odds)).astype(int)
    X[rng.random(n) < 0.1, 4] = np.nan
    X[rng.random(n) < 0.3, 1] = np.nan
    return X, y


def fit(kind, d=None, seed=0):
    algorithm, options = KINDS[kind]
    X, y = draw(500, seed=0)
    task = Task(name="made-up", labels=("no", "yes"), algorithm=algorithm, features=FEATURES[:d])
    return train(task, X[:, :d], labels=y, options=options, seed=seed)


def imported(kind, folder):
    """The model that `draw` uses, as an equation, or a model from scikit-learn, as ONNX."""
    features = tuple(replace(f, if_missing=1) if f.optional else f for f in FEATURES)
    examples = {"one": {"signed": 2, "often_missing": 3, "never_missing": 4, "constant": 5}}
    task = partial(Task, name="made-up", labels=("no", "yes"), features=features, examples=examples)
    if kind == "equation":
        text = "2 * signed + log(often_missing + .01) - never_missing + (category == 1) * constant"
        return build(
            task(threshold=0.5, equation={"log_odds": text}, expected_risks={"one": "0.998"})
        )
    X, y = draw(500, seed=0)
    trees = ExtraTreesClassifier(20, min_samples_leaf=5, random_state=0)
    trees.fit(np.nan_to_num(X, nan=1), y)
    onnx.save(to_onnx(trees, X[:1].astype(np.float32)), folder / "model.onnx")
    risks = {"one": f"{trees.predict_proba([[2, 3, 4, 5, 1]])[0, 1]:.5f}"}
    return build(task(threshold=0.5, onnx=str(folder / "model.onnx"), expected_risks=risks))


@pytest.fixture(scope="module", params=[*KINDS, "equation", "onnx"])
def model(request, tmp_path_factory):
    if request.param in KINDS:
        return fit(request.param)
    return imported(request.param, tmp_path_factory.mktemp("imported"))


@pytest.fixture(scope="module")
def rows():
    """New rows, then every corner of what the task accepts."""
    corners = product(*([f.low, f.high, *[np.nan] * f.optional] for f in FEATURES))
    return np.vstack([draw(300, seed=1)[0], list(corners)])


def test_it_learns(model):
    X, y = draw(2000, seed=2)
    assert roc_auc_score(y, model.predict(X).probability) > 0.82


@pytest.mark.parametrize("calibration", [Calibration(), Calibration(-1.5, 0.7)])
def test_on_every_accepted_row_the_answer_is_finite_and_its_explanation_adds_up(
    model, rows, calibration
):
    result = replace(model, calibration=calibration).predict(rows, explain=True)
    assert ((result.probability >= 0) & (result.probability <= 1)).all()
    _, units, base, contributions, _, _ = result.explanation
    assert np.isfinite(contributions).all()
    total = base + contributions.sum(axis=1)
    total = np.where(np.array(units) == "log_odds", expit(total), total)
    assert total == pytest.approx(result.probability, abs=1e-7)


def test_the_log_odds_are_those_of_the_probability(model, rows):
    estimator = model.estimator
    assert expit(estimator.log_odds(rows)) == pytest.approx(estimator.predict(rows), abs=1e-5)


def test_a_row_gets_the_same_bits_in_any_batch_and_any_memory_layout(model, rows):
    together = model.predict(rows).probability.tolist()
    assert [model.predict(row[None]).probability[0] for row in rows] == together
    assert model.predict(np.asfortranarray(rows)).probability.tolist() == together


def test_it_takes_no_rows_and_leaves_its_input_alone(model, rows):
    assert len(model.predict(rows[:0], explain=True).records) == 0
    frozen = rows.copy()
    frozen.flags.writeable = False
    assert len(model.predict(frozen, explain=True)) == len(rows)


def test_it_survives_saving_and_pickling(model, rows, tmp_path):
    expected = model.predict(rows, explain=True).records
    save(model, tmp_path / "model.joblib")
    for copy in (load(tmp_path / "model.joblib"), pickle.loads(pickle.dumps(model))):
        assert (copy.version, copy.card) == (model.version, model.card)
        assert copy.predict(rows, explain=True).records == expected


@pytest.mark.parametrize("kind", KINDS)
def test_the_same_seed_gives_the_same_model(kind):
    assert fit(kind).version == fit(kind).version


@pytest.mark.parametrize("kind", KINDS)
def test_a_feature_that_never_varies_has_no_importance(kind):
    importances = np.abs(fit(kind).estimator.importances)
    assert (importances.argmax(), importances[3]) == (0, pytest.approx(0, abs=1e-9))


@pytest.mark.parametrize("d", [1, 2])
@pytest.mark.parametrize("algorithm", KINDS)
def test_a_task_of_very_few_features_trains(algorithm, d):
    assert fit(algorithm, d).card["performance"]["figures"]["auc"]["value"] > 0.75
