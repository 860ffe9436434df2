"""Subgroups: their findings, their figures and their order."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from medpredict import evaluate_risks
from medpredict.evaluation import wording
from tests.evaluation.cohorts import (
    findings,
)


def with_a_group(risks, rows=12_000):
    """A right model, whose risks in the group `b` are these."""
    rng = np.random.default_rng(0)
    risk = np.append(expit(rng.normal(-1.1, 1.3, rows)), risks)
    group = ["a"] * rows + ["b"] * len(risks)
    return pd.DataFrame({"risk": risk, "y": (rng.random(len(risk)) < risk) * 1, "group": group})


def with_exact_rows(frame, *parts):
    """Each part is a group's name, a risk, and its numbers of rows and of cases."""
    for name, risk, rows, cases in parts:
        part = pd.DataFrame({"risk": risk, "y": (np.arange(rows) < cases) * 1, "group": name})
        frame = pd.concat([frame, part], ignore_index=True)
    return frame


def judge(frame, **options):
    return evaluate_risks(frame.risk, frame.y, 0.3, by=frame.group, **options)


def test_a_model_that_is_blind_to_a_group_does_not_fit():
    frame = with_a_group(np.random.default_rng(1).uniform(0.09, 0.11, 2800))
    result, part = judge(frame), frame[frame.group == "b"]
    found = findings(result)
    assert result["conclusion"] == "does_not_fit"
    assert f"AUC is {roc_auc_score(part.y, part.risk):.2f}" in found["subgroup_poor_ranking"]
    assert f"b, it flags 0.0% of the {part.y.sum()} cases" in found["subgroup_low_sensitivity"]
    assert "subgroup_doubtful" not in found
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
def test_a_sensitivity_that_is_not_significantly_under_half_is_no_finding(centre, rows):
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


def test_a_group_that_is_all_flagged_and_cannot_be_ranked_is_named():
    assert "b, the AUC is 0.50" in findings(judge(with_a_group([0.31] * 2000)))["subgroup_doubtful"]


def test_every_group_is_looked_at_and_the_worst_comes_first():
    frame = with_a_group([0.3] * 2000)  # A risk at the threshold is flagged.
    parts = ("0 no cases", 0.001, 500, 0), ("c", 0.2, 500, 200), ("d", 0.2, 500, 300)
    found = findings(judge(with_exact_rows(frame, *parts)))
    assert re.findall(r"group is (\w+)", found["subgroup_low_sensitivity"]) == ["c", "d"]
    assert re.findall(r"group is (\w+)", found["subgroup_miscalibrated"])[:2] == ["d", "c"]


@pytest.mark.parametrize(("rows", "cases", "is_low"), [(100, 30, False), (120, 36, True)])
def test_a_groups_auc_is_low_only_if_a_one_sided_test_shows_it(rows, cases, is_low):
    standard_error = np.sqrt((rows + 1) / (12 * cases * (rows - cases)))  # Mann and Whitney's
    assert (0.5 + norm.ppf(0.95) * standard_error < 0.6) == is_low
    found = findings(judge(with_exact_rows(with_a_group([]), ("b", 0.3, rows, cases))))
    assert ("below 0.6 in a one-sided test" in found.get("subgroup_doubtful", "")) == is_low


def test_the_group_with_the_lowest_sensitivity_comes_first():
    parts = ("b", 0.1, 2000, 200), ("b", 0.4, 50, 20), ("c", 0.1, 2000, 200)
    frame = with_exact_rows(with_a_group([]), *parts)
    message = findings(judge(frame))["subgroup_low_sensitivity"]
    assert re.findall(r"group is (\w+)", message) == ["c", "b"]
