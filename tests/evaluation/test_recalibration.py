"""What `recalibrate` makes of the cohorts that an evaluation judges."""

import re
import tomllib

import pytest

from medpredict import InputError, evaluate, recalibrate, save, train
from tests.evaluation.cohorts import (
    FOLLOWED,
    MODEL,
    TASK,
    cases_and_controls,
    censored,
    cohort,
    findings,
    line,
)
from tests.evaluation.test_verdicts import CASES
from tests.helpers import command


@pytest.mark.parametrize("case", ["blank survivors", "another spelling", "refused cases"])
def test_recalibrate_stops_where_it_would_learn_the_bias_of_the_rows_left(case):
    with pytest.raises(InputError, match=r"(?s)cannot be used.*skip_bad_rows=True"):
        recalibrate(MODEL, CASES[case][0], force=True)
    assert "Skipped" in recalibrate(MODEL, CASES[case][0], skip_bad_rows=True).card["notes"][-1]


def test_recalibrate_keeps_the_diagnostic_rule_unless_it_is_significantly_wrong():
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


@pytest.mark.parametrize("method", ["intercept", "slope"])
def test_an_update_is_calibrated_on_its_own_rows_and_keeps_the_auc(method):
    frame = censored(500, -0.4, 0.6)
    model = recalibrate(MODEL, frame, method=method, **FOLLOWED)
    figures, [step] = evaluate(model, frame, **FOLLOWED)["figures"], model.card["lineage"]
    assert figures["observed_expected"]["value"] == pytest.approx(1, abs=2e-3)
    assert step["before"]["auc"] == step["after"]["auc"]


def test_the_old_risks_are_not_shown_at_the_new_threshold(tmp_path, capsys):
    save(MODEL, tmp_path / "sepsis.joblib")
    cohort(2000, line(-1)).to_csv(tmp_path / "rows.csv", index=False)
    files = tmp_path / "sepsis.joblib", tmp_path / "rows.csv"
    out = command(capsys, "recalibrate", *files, "--threshold", 0.05, "--out", tmp_path / "new")[1]
    intervals = {row.split()[0]: row.count(" to ") for row in out.splitlines() if row}
    assert (intervals["Brier"], intervals["Sensitivity"]) == (2, 1)
    assert "so the old figures at it are left blank" in " ".join(out.split())


def test_the_fall_in_sensitivity_at_a_fixed_threshold_is_printed(tmp_path, capsys):
    rows = cohort(3000, truth=line(-1.2))
    rows.to_csv(tmp_path / "rows.csv", index=False)
    save(MODEL, tmp_path / "model.joblib")
    files = tmp_path / "model.joblib", tmp_path / "rows.csv"
    options = "--threshold", MODEL.threshold, "--out", tmp_path / "new"
    printed = command(capsys, "recalibrate", *files, *options)[1]
    before, after = map(float, re.findall(r"(\S+) \(", printed.split("Sensitivity")[1])[:2])
    is_case = rows.outcome == 1
    assert before == round(MODEL.predict(rows[is_case]).positive.mean(), 3)
    assert after < before - 0.1


def test_an_equation_keeps_the_horizon_of_a_recalibration(tmp_path, capsys):
    save(recalibrate(MODEL, censored(500, -0.4, 0.6), **FOLLOWED), tmp_path / "model.joblib")
    task = tomllib.loads(command(capsys, "equation", tmp_path / "model.joblib")[1])
    assert f"the risk within {FOLLOWED['horizon']:g}" in task["purpose"]
