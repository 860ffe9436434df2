"""Calibration that changes over time, and outcomes that are still pending."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from medpredict import evaluate, evaluate_risks, recalibrate
from tests.evaluation.cohorts import (
    MODEL,
    cohort,
    findings,
    line,
)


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
    # By themselves, those periods are equally off, and one correction suits them.
    assert "recalibrate the model" in evaluate(MODEL, off, by="seen:quarter")["advice"]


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


def test_pending_outcomes_are_fixed_by_dropping_their_whole_period():
    frame = over_a_year((0, 0, 0, 0)).astype({"outcome": float})
    is_recent = frame.seen > "2026-10"
    frame.loc[is_recent & (frame.outcome == 0), "outcome"] = np.nan
    result = evaluate(MODEL, frame)
    assert (result["conclusion"], "that whole period" in result["advice"]) == ("not_valid", True)
    assert evaluate(MODEL, frame[~is_recent])["conclusion"] == "fits"
    assert evaluate(MODEL, frame.dropna(subset="outcome"))["conclusion"] != "fits"
