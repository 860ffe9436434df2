"""The words around the figures: groups, denominators, labels, and where the advice leads."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from medpredict import InputError, evaluate, evaluate_risks, recalibrate, report, save, train
from medpredict.evaluation import wording
from medpredict.task.definition import Task
from tests.evaluation.cohorts import MODEL, cases_and_controls, cohort, findings, line
from tests.helpers import command


def with_a_group(risks, rows=12_000):
    """A right model, whose risks in the group `b` are these."""
    rng = np.random.default_rng(0)
    risk = np.append(expit(rng.normal(-1.1, 1.3, rows)), risks)
    group = ["a"] * rows + ["b"] * len(risks)
    return pd.DataFrame({"risk": risk, "y": (rng.random(len(risk)) < risk) * 1, "group": group})


def judge(frame, **options):
    return evaluate_risks(frame.risk, frame.y, 0.3, by=frame.group, **options)


def test_a_model_that_is_blind_to_a_group_does_not_fit():
    frame = with_a_group(np.random.default_rng(1).uniform(0.09, 0.11, 2800))
    result, part = judge(frame), frame[frame.group == "b"]
    found = findings(result)
    assert result["conclusion"] == "does_not_fit"
    assert f"AUC is {roc_auc_score(part.y, part.risk):.2f}" in found["subgroup_poor_ranking"]
    assert f"b, it flags 0.0% of the {part.y.sum()} cases" in found["subgroup_low_sensitivity"]
    assert result["next_command"] is None
    assert judge(frame[frame.group == "a"])["conclusion"] == "fits"  # as the advice says


def test_a_group_of_low_risk_is_named_and_changes_no_conclusion():
    frame = with_a_group(expit(np.random.default_rng(1).normal(-3.2, 1, 4000)))
    result = judge(frame)
    assert (result["conclusion"], [*findings(result)]) == ("fits", ["subgroup_low_sensitivity"])
    for group, (_, part) in zip(result["subgroups"], frame.groupby("group"), strict=True):
        flagged = part[part.risk >= 0.3]
        assert group["share_positive"] == pytest.approx(len(flagged) / len(part), abs=1e-4)
        assert group["figures"]["ppv"]["value"] == pytest.approx(flagged.y.mean(), abs=1e-6)
    assert {"PPV", "Flagged"} <= {*wording.subgroups_table(result["subgroups"])[0]}


@pytest.mark.parametrize(("centre", "rows"), [(-1.9, 8000), (-3.2, 60)])
def test_a_sensitivity_that_is_not_surely_under_half_is_no_finding(centre, rows):
    frame = with_a_group(expit(np.random.default_rng(1).normal(centre, 1.3, rows)))
    assert "subgroup_low_sensitivity" not in findings(judge(frame))


@pytest.mark.parametrize(
    "names",
    [
        ["<40", "40-49", "50-69", "70+"],
        ["under 18", "18 to 64", "over 64"],
        ["<70", "70+"],
        ["-1", "2", "10"],
        ["icu 2", "icu 10", "ward 1"],
        ["Asian", "black", "White"],
    ],
)
def test_groups_are_in_their_natural_order(names):
    frame = with_a_group([], 600).assign(group=names[::-1] * (600 // len(names)))
    assert [group["group"] for group in judge(frame)["subgroups"]] == names


def test_rows_are_called_patients_only_when_they_are():
    frame = cohort(900, line(1))
    assert "of the 900 patients" in wording.usefulness_note(evaluate(MODEL, frame))
    result = evaluate(MODEL, frame.assign(patient_id=np.arange(900) // 3))
    assert f"{(expit(frame.marker) >= 0.3).mean():.1%} of the 900 rows" in report(result)
    assert (
        f"{frame.outcome.mean():.1%} of 900 rows of 300 patients"
        in findings(result)["miscalibrated"]
    )


def censored(rows, intercept=0, slope=1, seed=0):
    frame, rng = cohort(rows, line(intercept, slope), seed), np.random.default_rng(seed + 100)
    ends, leaves = np.where(frame.outcome, rng.uniform(0, 5, rows), 9), rng.uniform(0, 9, rows)
    return frame.assign(t=np.minimum(ends, leaves), outcome=frame.outcome * (ends <= leaves))


FOLLOWED = {"time_column": "t", "horizon": 5}


def test_the_verdict_states_the_horizon_and_weights_are_captioned():
    frame = censored(3000)
    result = evaluate(MODEL, frame, by="sex", **FOLLOWED)
    share = ((frame.t < 5) & (frame.outcome == 0)).mean()
    assert f"by 5 in 't', and {share:.1%} of the rows were censored" in result["verdict"]
    assert result["verdict"].startswith("The model fits")
    assert wording.confusion_table(result)[0][0] == "Uncensored rows, unweighted"
    assert report(result).count("are weighted for censoring") == 3
    rows, prevalence = cases_and_controls(300, 700)
    assert "Rows, unweighted" in report(evaluate(MODEL, rows, prevalence=prevalence))


def test_the_table_of_patients_has_three_digits():
    frame = cohort(400).assign(marker=[2, 7, 32.5, 131.75, 400] * 80)
    assert evaluate(MODEL, frame)["characteristics"][0]["cohort"] == "32.5 (7 to 132)"


@pytest.mark.parametrize("codes", [(44054006, 44054011), (10**17 + 1, 10**17 + 2)])
def test_codes_are_compared_exactly(codes):
    frame = cohort(500)
    coded = frame.assign(outcome=[str(codes[label]) for label in frame.outcome])
    assert evaluate(MODEL, coded, positive_label=codes[1])["positive_rows"] == frame.outcome.sum()


def test_a_third_label_is_a_question_unless_it_is_a_slip():
    frame = cohort(1000).replace({"outcome": {0: "alive", 1: "died"}})
    frame.loc[:4, "outcome"] = "pending"
    assert evaluate(MODEL, frame, positive_label="died")["rows"] == 995
    frame.loc[:599, "outcome"] = "pending"
    with pytest.raises(InputError, match="negative_label"):
        evaluate(MODEL, frame, positive_label="died")
    result = evaluate(MODEL, frame, positive_label="died", negative_label="alive")
    assert (result["conclusion"], result["rows"]) == ("not_valid", 400)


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


def over_a_year(shifts):
    parts = [
        cohort(3000, line(shift), seed).assign(seen=f"2026-{3 * seed + 1:02}-15")
        for seed, shift in enumerate(shifts)
    ]
    return pd.concat(parts, ignore_index=True)


@pytest.mark.parametrize(
    ("shifts", "when"),
    [
        ((0, 0, 0.8, 0.8), "from 2026-Q3 on"),
        ((0, -0.8, -0.8, -0.8), "from 2026-Q2 on"),
        ((0.8, 0, 0, 0), "in 2026-Q1"),
        ((0, 0.8, 0.8, 0), "from 2026-Q2 to 2026-Q3"),
    ],
)
def test_periods_that_are_off_are_named_and_get_no_single_correction(shifts, when):
    frame = over_a_year(shifts)
    result, off = evaluate(MODEL, frame, by="seen:quarter"), frame[np.repeat(shifts, 3000) != 0]
    assert f"is {off.outcome.mean() / expit(off.marker).mean():.2f} {when}," in result["advice"]
    assert (result["next_command"], "design_unclear" in findings(result)) == (None, False)
    assert "case-control" not in result["advice"]
    # By themselves, those periods are off alike, and one correction suits them.
    assert "Recalibrate" in evaluate(MODEL, off, by="seen:quarter")["advice"]


def test_a_ranking_that_decays_is_dated_and_no_pooled_correction_hides_it():
    frame = over_a_year((0, 0, 0, 0))
    frame.loc[6000:, "marker"] = frame.marker[6000:].to_numpy()[::-1]
    result = evaluate(MODEL, frame, by="seen:quarter")
    assert re.search(r"slope is -?0.0\d from 2026-Q3 on, and (0.9|1.0)\d in", result["advice"])
    corrected = recalibrate(MODEL, frame, method="slope").predict(frame.drop(columns="seen"))
    result = evaluate_risks(corrected.probability, frame.outcome, by=frame.seen)
    assert "the calibration slope is" in findings(result)["subgroup_miscalibrated"]


def test_a_period_without_cases_may_be_pending():
    frame = over_a_year((0, 0, 0, -99))
    advice = evaluate(MODEL, frame, by="seen:quarter")["advice"]
    assert ("is 0.00 from 2026-Q4 on" in advice, "that whole period" in advice) == (True, True)


def test_a_group_that_is_all_flagged_and_cannot_be_ranked_is_named():
    assert "b, the AUC is 0.50" in findings(judge(with_a_group([0.31] * 2000)))["subgroup_doubtful"]


def test_pending_outcomes_are_mended_by_dropping_their_whole_period():
    frame = over_a_year((0, 0, 0, 0)).astype({"outcome": float})
    is_recent = frame.seen > "2026-10"
    frame.loc[is_recent & (frame.outcome == 0), "outcome"] = np.nan
    result = evaluate(MODEL, frame)
    assert (result["conclusion"], "that whole period" in result["advice"]) == ("not_valid", True)
    assert evaluate(MODEL, frame[~is_recent])["conclusion"] == "fits"
    assert evaluate(MODEL, frame.dropna(subset="outcome"))["conclusion"] != "fits"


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
    out = command(capsys, "recalibrate", *files, "--out", tmp_path / "new")[1]
    intervals = {row.split()[0]: row.count(" to ") for row in out.splitlines() if row}
    assert (intervals["Brier"], intervals["Sensitivity"]) == (2, 1)


def test_a_coarse_model_knows_its_files_and_no_others(tmp_path):
    features = {name: {"levels": ["no", "yes"]} for name in ("fever", "cough")}
    task = Task.from_dict({"name": "flu", "labels": ["well", "ill"], "features": features})
    for seed in range(3):
        rng = np.random.default_rng(seed)
        signs = rng.random((3000, 2)) < 0.4
        frame = pd.DataFrame(np.where(signs, "yes", "no"), columns=[*features])
        frame["outcome"] = (rng.random(3000) < expit(signs @ [2, 1.5] - 2)) * 1
        frame.to_csv(tmp_path / f"{seed}.csv", index=False)
    model = recalibrate(train(task, tmp_path / "0.csv"), tmp_path / "1.csv")
    results = [evaluate(model, tmp_path / f"{seed}.csv") for seed in range(3)]
    uses = [[each["use"] for each in result["overlap"]] for result in results]
    assert uses == [["trained"], ["recalibrated"], []]


def test_a_fit_needs_the_whole_interval_of_the_auc():
    rng = np.random.default_rng(5)
    risk = expit(rng.normal(0, 0.36, 40_000))
    result = evaluate_risks(risk, (rng.random(len(risk)) < risk) * 1)
    auc = result["figures"]["auc"]
    assert auc["low"] < 0.6 < auc["value"]
    assert "The AUC may be below 0.6." in findings(result)["imprecise"]


def test_every_group_is_looked_at_and_the_worst_comes_first():
    frame = with_a_group([0.3] * 2000)  # A risk at the threshold is flagged.
    parts = {"0 no cases": (0.001, 0), "c": (0.2, 0.4), "d": (0.2, 0.6)}
    for name, (risk, rate) in parts.items():
        part = pd.DataFrame({"risk": risk, "y": (np.arange(500) < 500 * rate) * 1, "group": name})
        frame = pd.concat([frame, part], ignore_index=True)
    found = findings(judge(frame))
    assert re.findall(r"group is (\w+)", found["subgroup_low_sensitivity"]) == ["c", "d"]
    assert re.findall(r"group is (\w+)", found["subgroup_miscalibrated"])[:2] == ["d", "c"]
