"""Each suggested command runs as printed, on the version that was judged, and helps."""

import shlex
from dataclasses import replace

import pytest

from medpredict import InputError, evaluate, load, recalibrate, save, train
from medpredict.bundled.simulate import simulate_csv
from tests.evaluation.cohorts import MODEL, TASK, cases_and_controls, cohort, findings, line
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
        ("too low", "In that case only, the command is: medpredict recalibrate"),
        ("wrong by sex", "cannot mend"),
        ("weak", "belongs to its row"),
        ("blank survivors", "never because its outcome is unknown"),
    ],
)
def test_no_command_is_offered_that_might_not_help(case, words):
    result = evaluate(MODEL, CASES[case][0])
    assert (result["next_command"], words in result["advice"]) == (None, True)


def test_it_says_what_recalibration_will_leave():
    assert "will not mend all" in evaluate(MODEL, CASES["wavy"][0])["advice"]
    assert "will not mend all" not in evaluate(MODEL, CASES["too extreme"][0])["advice"]


def test_reversed_labels_are_mended_only_where_the_option_would_be_taken(capsys):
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


@pytest.mark.parametrize("case", ["blank survivors", "another spelling", "refused cases"])
def test_recalibrate_stops_where_it_would_learn_the_bias_of_the_rows_left(case):
    with pytest.raises(InputError, match=r"(?s)cannot be used.*skip_bad_rows=True"):
        recalibrate(MODEL, CASES[case][0], force=True)
    assert "Skipped" in recalibrate(MODEL, CASES[case][0], skip_bad_rows=True).card["notes"][-1]


def test_recalibrate_keeps_the_diagnostic_rule_unless_it_is_surely_wrong():
    patient = {"marker": 1600, "sex": "male"}
    for case, is_kept in (("one slip at the diagnostic level", True), ("a false rule", False)):
        warnings = recalibrate(MODEL, CASES[case][0], force=True).predict(patient).warnings[0]
        assert ("diagnostic_marker" in [warning.code for warning in warnings]) == is_kept


def test_before_and_after_are_at_one_threshold():
    step = recalibrate(MODEL, cohort(2000), method="none", threshold=0.05).card["lineage"][0]
    assert step["before"]["net_benefit"] == step["after"]["net_benefit"]
    assert step["before"] == evaluate(MODEL, cohort(2000), threshold=0.05)["figures"]


def test_a_prevalence_gives_recalibrate_and_train_the_populations_risks():
    rows, prevalence = cases_and_controls(1500, 1500)
    others = cohort(30_000, centre=-3, seed=1)
    for model in (
        recalibrate(MODEL, rows, prevalence=prevalence),
        train(TASK, rows, prevalence=prevalence),
    ):
        result = evaluate(model, others)
        assert (result["conclusion"], "shifted" in findings(result)) == ("fits", False)
        on_card, found = model.card["performance"]["figures"]["ppv"], result["figures"]["ppv"]
        assert on_card["low"] < found["high"]
        assert found["low"] < on_card["high"]
    assert "case-control" in recalibrate(MODEL, rows).card["notes"][-1]
