"""Each suggested command runs as printed, on the version that was judged, and helps."""

import shlex
from dataclasses import replace

import pytest
from scipy.special import expit

from medpredict import evaluate, evaluate_risks, load, save
from medpredict.bundled.simulate import simulate_csv
from tests.evaluation.cohorts import (
    FOLLOWED,
    MODEL,
    TASK,
    censored,
    cohort,
    line,
)
from tests.evaluation.test_verdicts import CASES
from tests.helpers import command, in_process


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "our models").mkdir()
    save(MODEL, "our models/sepsis.joblib")


def follow(capsys, advice):
    """Run a command, and give the model that it saves."""
    program, *words = shlex.split(advice)
    assert (program, command(capsys, *words)[0]) == ("medpredict", 0)
    return load(
        words[1].rpartition("/")[2].removesuffix(".joblib"), words[words.index("--out") + 1]
    )


@pytest.mark.parametrize("truth", [line(-1), line(-0.4, 0.55), line(0.3, 1.6)])
def test_following_it_gives_a_model_that_fits_other_patients(truth, capsys):
    rows = cohort(4000, truth).rename(columns={"marker": "M", "outcome": "died"})
    rows.replace({"died": {0: -1}}).to_csv("-my rows.csv", index=False)
    options = {"columns": {"marker": "M"}, "label_column": "died", "negative_label": -1}
    result = evaluate("our models/sepsis.joblib", "-my rows.csv", **options)
    adapted = follow(capsys, result["next_command"])
    assert evaluate(adapted, cohort(6000, truth, seed=1))["conclusion"] == "fits"


def test_a_weak_model_or_a_small_cohort_gets_only_commands_that_run(capsys):
    commands = 0
    for seed in range(24):
        rows = cohort(150 + 30 * seed, line(-1.6, 0.1 * (seed % 8)), seed)
        rows.to_csv("rows.csv", index=False)
        if advice := evaluate("our models/sepsis.joblib", "rows.csv")["next_command"]:
            follow(capsys, advice)
            commands += 1
    assert 8 < commands < 24


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("right", ""),
        ("right, but few", "more patients"),
        ("one control a case", "prevalence="),
        ("too low", "Once you have ruled out those causes, run: medpredict recalibrate"),
        ("wrong by sex", "cannot fix"),
        ("weak", "belongs to its row"),
        ("blank survivors", "never because its outcome is unknown"),
    ],
)
def test_no_command_is_offered_that_might_not_help(case, words):
    result = evaluate(MODEL, CASES[case][0])
    assert (result["next_command"], words in result["advice"]) == (None, True)


def test_it_says_what_recalibration_will_leave():
    assert "will not fix every" in evaluate(MODEL, CASES["wavy"][0])["advice"]
    assert "will not fix every" not in evaluate(MODEL, CASES["too extreme"][0])["advice"]


def test_reversed_labels_are_fixed_only_where_the_option_would_be_taken(capsys):
    CASES["reversed"][0].to_csv("rows.csv", index=False)
    advice = evaluate("our models/sepsis.joblib", "rows.csv")["next_command"]
    assert command(capsys, *shlex.split(advice)[1:])[1].startswith("The model fits")
    coded = replace(MODEL, task=replace(TASK, label_spellings=(("0",), ("1",))))
    assert evaluate(coded, "rows.csv")["next_command"] is None


def test_the_routes_command_acts_on_the_version_that_was_judged(other_model, capsys, tmp_path):
    (tmp_path / "ward 3.csv").write_bytes(rows := simulate_csv(1500, seed=3, prevalence=0.08))
    with in_process(model_dir=other_model.parent) as client:
        reply = client.post(
            "/evaluate/diabetes?threshold=0.1", files={"file": ("ward 3.csv", rows)}
        )
        unnamed = client.post("/evaluate/diabetes", content=rows).json()
    advice = reply.json()["next_command"]
    adapted = follow(capsys, advice)
    assert (adapted.card["lineage"][0]["parent"], adapted.threshold) == (
        load(other_model).version,
        0.1,
    )
    elsewhere = shlex.split(advice.replace(f"--model-dir {other_model.parent}", ""))[1:]
    status, _, error = command(capsys, *elsewhere)
    assert (status, "Nothing was saved" in error) == (2, True)
    assert "save the rows with their labels as labelled-rows.csv" in unnamed["advice"]


def test_it_never_points_at_a_folder_that_holds_a_model_of_that_name(tmp_path):
    (tmp_path / "our models").rename("my-models")
    CASES["too high"][0].to_csv("rows.csv", index=False)
    advice = evaluate("my-models/sepsis.joblib", "rows.csv")["next_command"]
    assert advice.endswith(f"--if-version {MODEL.version} --out recalibrated-{MODEL.version}")


@pytest.mark.parametrize("truth", [line(-1), line(-0.4, 0.55)])
def test_advice_to_correct_names_both_designs_that_would_make_it_wrong(truth):
    frame = cohort(4000, truth)
    for result in (evaluate(MODEL, frame), evaluate_risks(expit(frame.marker), frame.outcome)):
        assert "case-control" in result["advice"]
        assert "follow-up incomplete" in result["advice"]


def test_following_the_advice_on_follow_up_shows_that_the_model_fits():
    frame = censored(8000)
    assert "time_column" in evaluate(MODEL, frame)["advice"]
    assert evaluate(MODEL, frame, **FOLLOWED)["conclusion"] == "fits"


@pytest.mark.parametrize("truth", [line(0), line(-0.8)])
def test_a_group_that_looks_wrong_raises_the_question_of_when_it_was_known(truth):
    rows = cohort(4000, truth=truth)
    rows["cause"] = rows.outcome.map({0: "alive", 1: "cancer"})
    assert evaluate(MODEL, rows, by="cause")["advice"].startswith("Was each group known when")
    assert "each group" not in evaluate(MODEL, rows)["advice"]
