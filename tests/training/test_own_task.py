"""A model of the user's own task, with categories and missing values, through every interface."""

import json

import numpy as np
import polars as pl
import pytest

from medpredict import load, save, train
from medpredict.task.toml_file import parse_task
from scripts.launch import medpredict
from tests.helpers import command, from_csv, run
from tests.training.cohorts import HEART, N, cohort

PATIENT = {"age": 60, "smoking": "current", "stage": "2", "chol": None}


@pytest.fixture(scope="module", params=["logistic", "forest"])
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("heart")
    options = "options = {trees = 20}\n" * (request.param == "forest")
    (folder / "heart.toml").write_text(f'algorithm = "{request.param}"\n{options}{HEART}')
    cohort().to_csv(folder / "heart.csv", index=False)
    save(train(str(folder / "heart.toml"), folder / "heart.csv"), folder / "heart.joblib")
    return folder


@pytest.fixture(scope="module")
def served(folder):
    with medpredict(model_dir=folder) as running:
        yield running


def test_a_category_travels_as_its_word(served):
    def post(**changes):
        return served.client.post("/predict/heart?explain=true", json=PATIENT | changes)

    reply = post().json()
    assert reply == post(smoking="CURRENT").json() == post(stage=2).json()
    assert list(reply["explanation"]["contributions"]) == list(PATIENT)
    assert reply["probability"] > post(smoking="none").json()["probability"]
    assert post(smoking=None).json()["missing"] == ["smoking", "chol"]
    refused = post(smoking="pipe")
    assert (refused.status_code, "none, former, current" in refused.text) == (422, True)


def test_openapi_and_the_card_list_the_levels_and_the_examples_run(served):
    document = served.client.get("/openapi.json").json()
    assert '"enum": ["none", "former", "current"' in json.dumps(document)
    assert served.client.get("/models/heart").json()["features"][2]["levels"] == ["1", "2", "3"]
    examples = [
        (path, example["value"])
        for path, item in document["paths"].items()
        if "heart" in path and "post" in item and "{" not in path
        for example in item["post"]["requestBody"]["content"]
        .get("application/json", {})
        .get("examples", {})
        .values()
    ]
    assert {served.client.post(path, json=body).status_code for path, body in examples} == {200}


def test_v2_takes_a_category_as_bytes(served):
    inputs = [
        {"name": name, "shape": [1], "datatype": "FP64" if name == "age" else "BYTES", "data": [x]}
        for name, x in PATIENT.items()
        if x
    ]
    reply = served.client.post("/v2/models/heart/infer", json={"inputs": inputs})
    assert reply.status_code == 200, reply.text
    outputs = {output["name"]: output["data"] for output in reply.json()["outputs"]}
    expected = served.client.post("/predict/heart", json=PATIENT).json()["probability"]
    assert outputs["predict_proba"][1] == expected


def test_files_and_frames_get_the_same_answers(served, folder, capsys):
    model, file = load("heart", folder), folder / "heart.csv"
    expected = pytest.approx(model.predict(cohort()).probability.tolist(), abs=1e-4)
    assert model.predict(pl.read_csv(file)).probability.tolist() == expected
    assert model.predict(cohort().astype({"smoking": "category"})).probability.tolist() == expected
    headers = {"accept": "text/csv"}
    reply = served.client.post("/predict/heart/file", content=file.read_bytes(), headers=headers)
    texts = [reply.text]
    for where in (("--model-dir", folder), ("--url", served.client.base_url)):
        result = run("score", "heart", file, *where)
        assert result.returncode == 0, result.stderr
        texts.append(result.stdout)
    for text in texts:
        assert [float(row["probability"]) for row in from_csv(text)] == expected


def test_the_other_commands_need_only_the_model_file(folder, capsys, tmp_path):
    model = "heart", folder / "heart.csv", "--model-dir", folder
    result = json.loads(command(capsys, "evaluate", *model, "--json", "--by", "smoking")[1])
    assert result["figures"]["auc"]["value"] > 0.8
    assert "former" in json.dumps(result["subgroups"])
    assert command(capsys, "recalibrate", *model, "--out", tmp_path)[0] == 0
    printed = command(capsys, "task", "heart", "--model-dir", folder)[1]
    assert parse_task(printed) == load("heart", folder).task


def test_training_checks_the_flags_and_compares_with_the_model_it_replaces(
    folder, capsys, tmp_path
):
    old = load("heart", folder)
    save(old, tmp_path / "heart.joblib")
    files = "--task", folder / "heart.toml", "--data", folder / "heart.csv"
    words = "train", *files, "--out", tmp_path
    wrong = "--knots" if old.task.algorithm == "forest" else "--trees=5"
    assert "not for this model" in command(capsys, *words, wrong)[2]
    assert command(capsys, *words, "--seed", 1)[0] == 0
    assert "auc_difference" in load("heart", tmp_path).card["replaces"]


def test_the_reference_for_drift_is_not_the_first_visits(rows, draft, fit):
    task, _ = draft(
        rows.assign(patient=np.arange(N) // 2, eye=["left", "right"] * (N // 2)),
        "--group-column=patient",
    )
    left, right = fit(task).card["features"][-1]["distribution"]["counts"][:2]
    assert 0.7 < left / right < 1.4
