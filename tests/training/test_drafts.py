"""A draft trains unedited, with the command that it shows."""

import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from medpredict import load
from medpredict.task.toml_file import parse_task
from tests.helpers import DIABETES, as_workbook, command
from tests.training.cohorts import cohort


@pytest.fixture
def draft_and_train(capsys, tmp_path, monkeypatch):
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


def test_a_draft_keeps_the_measurements_and_trains_unedited(draft_and_train):
    cohort().to_csv("heart.csv")
    text, model = draft_and_train("heart.csv")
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
def test_a_draft_reads_the_labels_the_right_way_round(draft_and_train, values, options):
    rows = cohort()
    rows.assign(CHD=np.array(values)[rows.CHD]).to_csv("heart.csv", sep=";", decimal=",")
    card = draft_and_train("heart.csv", *options)[1].card
    assert card["data"]["positive_rows"] == rows.CHD.sum()
    assert card["labels"][1] == f"CHD = {values[1]}"
    assert f"CHD = {values[1]}" in card["purpose"]


def test_a_draft_of_a_workbook_with_a_title_and_a_bad_row_trains(draft_and_train):
    frame = cohort().astype(object).fillna("")
    frame.loc[5, "Age"] = "old"
    rows = [["Heart study"], list(frame), *frame.to_numpy().tolist()]
    Path("heart.xlsx").write_bytes(as_workbook(notes=[["Read me"]], rows=rows))
    assert draft_and_train("heart.xlsx")[1].card["data"]["skipped_rows"] == 1


def test_a_draft_reads_row_names_a_row_of_units_and_a_typographic_minus(draft_and_train):
    lines = ["Chol;Change;CHD", "u;mg/dL;;"]
    lines += [f"r{i};{150 + i % 70},5;−{i % 9},5;{int(i % 70 > 30 + i % 20)}" for i in range(200)]
    Path("heart.csv").write_text("\n".join(lines), "utf-8")
    _, model = draft_and_train("heart.csv", "--positive-label=1", "--group-column=")
    chol, change = model.task.features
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


def test_a_numbered_name_does_not_replace_another_feature(draft_and_train):
    rows = cohort()
    noise = np.random.default_rng(0)
    headers = "dose percent 3", "dose percent", "dose%"
    doses = {header: noise.uniform(1, 9, len(rows)).round(1) for header in headers}
    rows[["Patient ID", "CHD"]].assign(**doses, age=rows["Age"]).to_csv("heart.csv", index=False)
    _, model = draft_and_train("heart.csv")
    assert model.task.names == ("dose_percent_3", "dose_percent", "dose_percent_4", "age")


def test_a_printed_bundled_task_drops_the_claims_about_its_rows(capsys):
    text = command(capsys, "task", "diabetes")[1]
    assert parse_task(text) == replace(DIABETES, purpose="", applies_to="", not_for="")
    assert "# applies_to = " in text
