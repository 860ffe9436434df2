"""No group, bin, range or difference of totals describes fewer than 5 patients."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from medpredict import evaluate, train
from tests.evaluation.cohorts import MODEL, TASK, cohort


@pytest.mark.parametrize("visits", [1, 6])
@pytest.mark.parametrize("patients", [4, 12, 60, 500])
def test_no_two_totals_differ_by_a_few_patients(patients, visits):
    frame = cohort(patients, seed=1).loc[np.repeat(np.arange(patients), visits)]
    frame = frame.assign(patient_id=frame.index)
    frame.loc[0, "outcome"], frame.loc[1, "outcome"] = 0, 1
    result = evaluate(MODEL, frame, threshold=0 if patients < 20 else 0.3)
    risk, cases = expit(frame.marker), result["positive_rows"]

    cutoffs = [row["threshold"] for key in ("thresholds", "decision_curve") for row in result[key]]
    flagged = {int((risk >= cutoff).sum()) for cutoff in cutoffs}
    flagged |= set(np.cumsum([each["rows"] for each in result["calibration"][::-1]]).tolist())
    for point in result["roc"]:
        false, true = point.values()
        flagged.add(round(false * (len(frame) - cases) + true * cases))
    assert len(flagged) > min(patients // 12, 50)
    if patients >= 5:
        assert np.diff(sorted(flagged)).min() >= 5 * visits
    else:
        assert result["calibration"] == result["characteristics"] == result["checked_groups"] == []
    assert not {point["predicted"] for point in result["calibration_curve"]} & {*risk.round(6)}


def test_small_groups_are_pooled_and_every_row_is_counted():
    frame = cohort(400).assign(ward=["north"] * 250 + ["south"] * 147 + ["east", "west", None])
    frame["day"] = 20240100 + np.arange(400) % 28
    frame["weight"] = np.where(np.arange(400), 70 + frame.marker, np.nan)
    frame["site"] = ["a"] * 394 + ["b", "b", "b", "c", "c", None]
    groups = pd.DataFrame(evaluate(MODEL, frame, by=["ward", "day", "weight", "site"])["subgroups"])
    assert groups.groupby("column", sort=False).rows.sum().tolist() == [400] * 4
    assert groups.rows.min() >= 5
    names = groups.groupby("column").group.apply(list)
    assert names.ward == ["north", "south and rarer values"]
    assert names.site == ["a", "(rarer values)"]
    assert names.day[:2] == ["up to 20240106", "over 20240106 to 20240113"]
    assert not any(f"{value:.15g}" in " ".join(names.weight) for value in frame.weight.dropna())


def test_two_groups_that_nearly_coincide_are_not_both_shown():
    frame = cohort(400)
    frame["lactate"] = np.where(frame.sex == "male", 2.0, np.nan)
    frame.loc[frame.index[frame.sex == "female"][0], "lactate"] = 3.0
    groups = evaluate(MODEL, frame)["checked_groups"]
    assert [group["group"] for group in groups] == ["female", "male"]
    assert all(abs(a["rows"] - b["rows"]) != 1 for a, b in combinations(groups, 2))


def test_a_lone_case_is_not_placed_in_any_group_or_bin():
    result = evaluate(MODEL, cohort(400).assign(outcome=np.arange(400) == 7), threshold=0)
    assert (result["checked_groups"], len(result["calibration"]), len(result["roc"])) == ([], 1, 2)


def test_one_patient_at_a_diagnostic_level_keeps_her_outcome_private():
    frame = cohort(400)
    frame.loc[0, "marker"] = 1600
    assert evaluate(MODEL, frame)["diagnostic"] == {"rows": 1, "positive_rows": None}
    frame.loc[:4, ["marker", "outcome"]] = [[1600 + n, 1] for n in range(5)]
    assert evaluate(MODEL, frame)["diagnostic"] == {"rows": 5, "positive_rows": 5}


def test_a_training_range_ends_at_round_numbers():
    frame = cohort(400)
    frame.loc[:1, "lactate"] = 0.73, 21.37
    model = train(TASK, frame)
    assert model.card["features"][2]["training_range"] == [0.7, 25]
    low, high = model.card["features"][0]["training_range"]
    assert frame.marker.min() - 0.5 < low < frame.marker.min()
    assert frame.marker.max() < high < frame.marker.max() + 0.5
    [warning] = model.predict({"marker": 0, "sex": "male", "lactate": 28}).warnings[0]
    assert "(about 0.7 to 25)" in warning.message
