"""From a labelled file to a served model, with no code."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit

from medpredict import load, save, train
from medpredict.bundled.simulate import simulate_csv
from medpredict.task.toml_file import parse_task
from scripts.launch import medpredict
from tests.helpers import DIABETES, as_workbook, command, from_csv, run

HEART = """
name = "heart"
labels = ["no_disease", "disease"]
label_column = "CHD"
[features.age]
range = [18, 110]
[features.smoking]
levels = ["none", "former", "current"]
optional = true
[features.stage]
levels = [1, 2, 3]
[features.chol]
unit = "mg/dL"
range = [50, 700]
optional = true
"""
PATIENT = {"age": 60, "smoking": "current", "stage": "2", "chol": None}


def cohort(n=400):
    rng = np.random.default_rng(0)
    age, smoking, stage = rng.integers(30, 84, n), rng.integers(3, size=n), rng.integers(1, 4, n)
    risk = expit((age - 65) / 8 + 1.5 * (smoking == 2))
    return pd.DataFrame(
        {
            "Patient ID": [f"P{i}" for i in range(n)],
            "seq": range(n),
            "seen": [f"2020-01-{1 + i % 28:02}" for i in range(n)],
            "remark": [f"remark {i}" for i in range(n)],
            "site": "A",
            "Age": age,
            "smoking": pd.Series(np.array(["none", "former", "current"])[smoking]).mask(
                rng.random(n) < 0.1
            ),
            "stage": stage,
            "Chol (mg/dL)": pd.Series(rng.normal(220, 30, n).round(1)).mask(rng.random(n) < 0.2),
            "2h test": rng.normal(size=n).round(2),
            "CHD": (rng.random(n) < risk).astype(int),
        }
    )


@pytest.fixture
def draft(capsys, tmp_path, monkeypatch):
    """Drafts a task, and trains it with the command that the draft shows."""
    monkeypatch.chdir(tmp_path)

    def train_draft(file, *options):
        answers = "--label-column=CHD", "--features=all", "--gaps=neutral"
        options = options or ["--positive-label=1"]
        status, text, error = command(capsys, "task", "--data", file, *answers, *options)
        assert status == 0, error
        Path("heart.toml").write_text(text)
        [line] = [line for line in text.splitlines() if "medpredict train" in line]
        status, _, error = command(capsys, *shlex.split(line)[2:])
        assert status == 0, error
        return text, load("heart", "my-models")

    return train_draft


def test_a_draft_keeps_the_measurements_and_trains_unedited(draft):
    cohort().to_csv("heart.csv")
    text, model = draft("heart.csv")
    age, smoking, _, chol, _ = model.task.features
    assert model.task.names == ("age", "smoking", "stage", "chol", "value_2h_test")
    assert (age.range, age.whole, age.optional) == ((12, 120), False, False)
    assert (smoking.levels, smoking.optional) == (("current", "former", "none"), True)
    assert (chol.unit, chol.optional) == ("mg/dL", True)
    assert (model.task.labels, model.task.group_column) == (("CHD = 0", "CHD = 1"), "Patient ID")
    assert (text.count("# Left out"), "--skip-bad-rows" in text) == (5, False)
    assert [path.name for path in Path("my-models").iterdir()] == ["heart.joblib"]


@pytest.mark.parametrize(
    ("values", "options"),
    [
        ((1, 2), ("--positive-label", "2")),
        ((-1, 1), ("--positive-label", "1")),
        (("No", "Yes"), ("--positive-label", "yes")),
        (("-", "+"), ("--positive-label", "+")),
        (("alive", "dead"), ("--positive-label", "dead")),
        ((1, 0), ("--positive-label", "0")),
        (("yes", "no"), ("--positive-label", "no")),
    ],
)
def test_a_draft_reads_the_labels_the_right_way_round(draft, values, options):
    rows = cohort()
    rows.assign(CHD=np.array(values)[rows.CHD]).to_csv("heart.csv", sep=";", decimal=",")
    card = draft("heart.csv", *options)[1].card
    assert card["data"]["positive_rows"] == rows.CHD.sum()
    assert card["labels"][1] == f"CHD = {values[1]}"
    assert f"CHD = {values[1]}" in card["purpose"]


def test_a_draft_of_a_workbook_with_a_title_and_a_bad_row_trains(draft):
    frame = cohort().astype(object).fillna("")
    frame.loc[5, "Age"] = "old"
    rows = [["Heart study"], list(frame), *frame.to_numpy().tolist()]
    Path("heart.xlsx").write_bytes(as_workbook(notes=[["Read me"]], rows=rows))
    assert draft("heart.xlsx")[1].card["data"]["skipped_rows"] == 1


def test_a_draft_reads_row_names_a_row_of_units_and_a_typographic_minus(draft):
    lines = ["Chol;Change;CHD", "u;mg/dL;;"]
    lines += [f"r{i};{150 + i % 70},5;−{i % 9},5;{int(i % 70 > 30 + i % 20)}" for i in range(200)]
    Path("heart.csv").write_text("\n".join(lines), "utf-8")
    chol, change = draft("heart.csv", "--positive-label=1", "--group-column=")[1].task.features
    assert (chol.unit, chol.range, change.range) == ("mg/dL", (100, 300), (-15, 6))


@pytest.mark.parametrize(
    ("column", "message"), [("Age", "needs 2 to 12 values"), ("x", "no column 'x'")]
)
def test_a_draft_needs_a_column_of_two_labels(capsys, tmp_path, column, message):
    cohort().to_csv(tmp_path / "heart.csv")
    status, _, error = command(
        capsys, "task", "--data", tmp_path / "heart.csv", "--label-column", column
    )
    assert (status, message in error) == (2, True), error


def test_a_printed_bundled_task_drops_the_claims_about_its_rows(capsys):
    text = command(capsys, "task", "diabetes")[1]
    assert parse_task(text) == replace(DIABETES, purpose="", applies_to="", not_for="")
    assert "# applies_to = " in text


def test_a_bundled_task_trains_without_an_optional_feature():
    rows = pl.read_csv(simulate_csv(600, seed=1)).drop("insulin")
    model = train("diabetes", rows, options={"trees": 10})
    assert "does not use Insulin" in " ".join(model.card["notes"])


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
    words = (
        "train",
        "--task",
        folder / "heart.toml",
        "--data",
        folder / "heart.csv",
        "--out",
        tmp_path,
    )
    wrong = "--knots" if old.task.algorithm == "forest" else "--trees=5"
    assert "not for this model" in command(capsys, *words, wrong)[2]
    assert command(capsys, *words, "--seed", 1)[0] == 0
    assert "auc_difference" in load("heart", tmp_path).card["replaces"]
