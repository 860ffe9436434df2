"""The service serves whichever models its folder holds."""

import gc
import shutil
import weakref
from dataclasses import replace
from pathlib import Path

import pytest

from medpredict import ModelFileError, Settings, create_app, load, save, train
from medpredict.api import state
from medpredict.bundled.simulate import simulate
from tests.helpers import DIABETES, PATIENT, eventually, in_process, metric

ONE = "/predict/diabetes"


def names(client):
    return [model["name"] for model in client.get("/models").json()["models"]]


def test_an_empty_folder_is_an_error(tmp_path):
    with pytest.raises(ModelFileError, match=r"holds no \.joblib file"):
        create_app(Settings(model_dir=tmp_path))


def test_models_come_and_go_with_their_files(model_dir, tmp_path, monkeypatch):
    monkeypatch.setattr(state, "_SECONDS_TO_RETIRE", 0.1)
    aside = shutil.move(model_dir / "diabetes.joblib", tmp_path)
    with in_process(model_dir=model_dir) as client:
        assert names(client) == ["breast-cancer"]
        assert client.post(ONE, json=PATIENT).status_code == 404
        shutil.copy(aside, model_dir)
        eventually(lambda: client.post(ONE, json=PATIENT).is_success)
        (model_dir / "breast-cancer.joblib").unlink()
        eventually(lambda: names(client) == ["diabetes"])
        assert "/predict/breast-cancer" not in client.get("/openapi.json").json()["paths"]


def test_a_backup_beside_a_model_is_not_served(model_dir, other_model):
    shutil.copy(other_model, model_dir / "diabetes-old.joblib")
    with in_process(model_dir=model_dir) as client:
        assert names(client) == ["breast-cancer", "diabetes"]
        assert client.post(ONE, json=PATIENT).json()["model_version"] == load("diabetes").version


def test_everything_follows_a_reload_that_changes_the_features(model_dir):
    X, y = simulate(300, seed=1)
    task = replace(DIABETES, features=(DIABETES.features[1], DIABETES.features[7]), examples={})
    short = {"glucose": 155, "age": 45}
    with in_process(model_dir=model_dir) as client:
        client.get("/openapi.json")
        assert client.post(ONE, json=short).status_code == 422
        smaller = train(task, X[:, [1, 7]], labels=y, options={"trees": 5})
        save(smaller, model_dir / "diabetes.joblib")
        eventually(lambda: client.post(ONE, json=short).is_success)

        assert client.post(ONE, json=PATIENT).status_code == 422
        assert client.post(f"{ONE}/file", content="age,glucose\n45,155").is_success
        schema = client.get("/openapi.json").json()["components"]["schemas"]["DiabetesPatient"]
        inputs = client.get("/v2/models/diabetes").json()["inputs"]
        assert schema["required"] == [each["name"] for each in inputs] == list(short)


def test_a_reload_that_fails_for_a_temporary_reason_is_tried_again(
    model_dir, other_model, monkeypatch
):
    def out_of_descriptors(_):
        raise OSError(24, "Too many open files")

    monkeypatch.setattr(state, "_SECONDS_TO_RETRY", 0.1)
    new = load(other_model).version
    with in_process(model_dir=model_dir) as client:
        with monkeypatch.context() as patch:
            patch.setattr(Path, "read_bytes", out_of_descriptors)
            shutil.move(shutil.copy(other_model, model_dir / "next"), model_dir / "diabetes.joblib")
            eventually(lambda: metric(client, "reload_failures_total", model="diabetes"))
        eventually(lambda: client.post(ONE, json=PATIENT).json()["model_version"] == new)


def test_a_replaced_model_leaves_memory(model_dir, other_model):
    with in_process(model_dir=model_dir) as client:
        old = weakref.ref(client.app.state.medpredict.predictors["diabetes"])
        client.post("/predict/diabetes", json=PATIENT).raise_for_status()
        shutil.copy(other_model, model_dir)
        eventually(lambda: gc.collect() >= 0 and old() is None)
        assert client.post("/predict/diabetes", json=PATIENT).is_success
