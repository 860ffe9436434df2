"""Censored follow-up, against scikit-survival, dcurves and the truth."""

import re

import numpy as np
import pytest
from dcurves import dca
from scipy.special import expit
from sksurv.metrics import brier_score, cumulative_dynamic_auc
from sksurv.nonparametric import cumulative_incidence_competing_risks, kaplan_meier_estimator
from sksurv.util import Surv

from medpredict import InputError, evaluate, evaluate_risks, recalibrate, report
from tests.evaluation.cohorts import MODEL, cohort, findings, line
from tests.helpers import in_process

OPTIONS = {"time_column": "years", "horizon": 5}


def followed(rows=6000, competing=0.0, leaving=lambda frame: 11, seed=0, **options):
    """The marker is the log-odds of the event within 5 years. The label 2 is another death."""
    frame, rng = cohort(rows, seed=seed, **options), np.random.default_rng(seed + 1)
    dies = (frame.outcome == 0) & (rng.random(rows) < competing)
    ends = np.where((frame.outcome == 1) | dies, 5 * rng.random(rows), 5 + rng.exponential(9, rows))
    leaves = leaving(frame) * rng.random(rows)
    label = np.where(leaves < ends, 0, np.where(dies, 2, 1))
    return frame.assign(years=np.minimum(ends, leaves), outcome=label)


def value(result, name):
    return result["figures"][name]["value"]


def test_the_figures_are_those_of_scikit_survival_and_dcurves():
    rows = followed().assign(risk=lambda frame: expit(frame.marker))
    result = evaluate(MODEL, rows.drop(columns="risk"), **OPTIONS)
    y = Surv.from_arrays(rows.outcome == 1, rows.years)
    times, survival, band = kaplan_meier_estimator(y["event"], y["time"], conf_type="log-log")
    at = times.searchsorted(5) - 1
    assert result["observed_rate"] == pytest.approx(1 - survival[at], abs=1e-6)
    assert result["mean_probability"] == pytest.approx(rows.risk.mean(), abs=1e-6)
    auc = cumulative_dynamic_auc(y, y, rows.risk, [5])[0][0]
    assert value(result, "auc") == pytest.approx(auc, abs=1e-4)
    assert value(result, "brier") == pytest.approx(
        brier_score(y, y, 1 - rows.risk, 5)[1][0], abs=1e-4
    )
    curve = dca(rows, "outcome", ["risk"], thresholds=[0.3], time=5, time_to_outcome_col="years")
    benefit = curve[curve.model == "risk"].net_benefit.item()
    assert value(result, "net_benefit") == pytest.approx(benefit, abs=0.004)
    assert result["conclusion"] == "fits"

    # With one risk for all, the interval of observed/expected is Greenwood's.
    flat = evaluate_risks(np.full(len(rows), 0.3), rows.outcome, times=rows.years, horizon=5)
    ratio = flat["figures"]["observed_expected"]
    assert 0.3 * (ratio["high"] - ratio["low"]) == pytest.approx(np.ptp(band[:, at]), rel=0.01)


def test_a_competing_event_gives_the_aalen_johansen_estimate():
    rows = followed(competing=0.3).round({"years": 1})  # so with ties
    result = evaluate(MODEL, rows, competing_label=2, **OPTIONS)
    times, incidence = cumulative_incidence_competing_risks(rows.outcome, rows.years)
    expected = incidence[1, times.searchsorted(5, "right") - 1]
    assert result["observed_rate"] == pytest.approx(expected, abs=1e-6)
    assert result["follow_up"]["competing_rows"] == (rows.outcome == 2).sum()
    assert (
        sum(result["confusion_matrix"].values()) == len(rows) - result["follow_up"]["censored_rows"]
    )
    unsaid = evaluate(MODEL, rows, positive_label=1, **OPTIONS)
    assert "competing_label=" in findings(unsaid)["rows_excluded"]


def test_it_allows_for_the_sick_leaving_sooner():
    rows = followed(20_000, leaving=lambda frame: 5.5 + 40 * expit(-3 * frame.marker - 4))
    result = evaluate(MODEL, rows, **OPTIONS)
    assert value(result, "observed_expected") == pytest.approx(1, abs=0.03)
    assert "Censoring depends on the risk" in result["method"]


def test_a_period_is_weighted_by_itself_and_left_out_if_it_is_too_recent():
    years = np.repeat([2015, 2020, 2025], 3000)
    rows = followed(9000, leaving=lambda _: np.select([years == 2015, years == 2020], [90, 6], 2))
    result = evaluate(
        MODEL, rows.assign(seen=[f"{y}-06-30" for y in years]), by="seen:year", **OPTIONS
    )
    ratios = {g["group"]: value(g, "observed_expected") for g in result["subgroups"]}
    assert ratios == pytest.approx({"2015": 1, "2020": 1}, abs=0.08)
    assert "to show a fit where seen (year) is 2025" in findings(result)["subgroup_doubtful"]
    assert "Over time: seen (year)" in report(result)


def test_a_recent_period_fails_if_it_already_has_too_many_cases():
    recent = np.arange(12_000) >= 11_500
    rows = followed(
        12_000,
        leaving=lambda _: np.where(recent, 4.9, 90),
        truth=lambda frame: expit(frame.marker + 4 * recent),
        centre=-2,
    )
    result = evaluate(MODEL, rows.assign(seen=2020 + recent), by="seen:year", **OPTIONS)
    cases = (rows.outcome[recent] == 1).mean()
    assert f"{cases:.1%} of 500 patients have already had" in str(result["findings"])
    assert result["conclusion"] == "does_not_fit"


def test_periods_are_plotted_at_their_distance_in_time():
    rows = cohort(900).assign(seen=np.repeat(["2019-12-01", "2020-01-05", "2020-10-01"], 300))
    page = report(evaluate(MODEL, rows, by="seen:month")).partition("AUC over time")[2]
    first, second, third = map(float, re.findall(r'circle cx="([\d.]+)"', page)[:3])
    assert (third - second) / (second - first) == pytest.approx(9, abs=0.1)


def test_a_horizon_that_nobody_reaches_is_refused_even_if_the_last_patient_is_a_case():
    rows = followed(300).assign(outcome=1)
    rows.loc[rows.years.nsmallest(20).index, "outcome"] = 0
    with pytest.raises(InputError, match="in that column's unit"):
        evaluate(MODEL, rows, time_column="years", horizon=1825)


def test_days_with_a_point_between_thousands_are_read_as_days():
    rows = followed(2000).assign(years=lambda frame: (365 * frame.years).round().astype(int))
    german = rows.assign(years=[f"{days:,}".replace(",", ".") for days in rows.years])
    options = {"time_column": "years", "horizon": 1825}
    saved = german.to_csv(sep=";", decimal=",", index=False).encode()
    assert (
        evaluate(MODEL, saved, **options)["figures"] == evaluate(MODEL, rows, **options)["figures"]
    )


def test_a_horizon_that_may_be_in_another_unit_is_questioned():
    rows = followed().assign(years=lambda frame: 12 * frame.years)
    result = evaluate(MODEL, rows, **OPTIONS)
    assert "unless it predicts for a different horizon" in result["verdict"]
    assert result["next_command"] is None
    with pytest.raises(InputError, match="another unit"):
        recalibrate(MODEL, rows, **OPTIONS)
    assert "horizon_unclear" not in findings(evaluate(MODEL, followed(truth=line(-0.8)), **OPTIONS))


def test_wrong_risks_raise_the_question_of_the_horizon_unless_the_model_knows_its_own():
    rows, question = followed(truth=line(-0.8)), "predict for a different horizon?"
    assert question in evaluate(MODEL, rows, **OPTIONS)["advice"]
    child = recalibrate(MODEL, followed(seed=7), **OPTIONS)
    result = evaluate(child, rows, **OPTIONS)
    assert "miscalibrated" in findings(result)
    assert question not in result["advice"]


def test_a_model_remembers_the_horizon_that_it_was_recalibrated_to():
    child, rows = recalibrate(MODEL, followed(), **OPTIONS), followed(seed=7)
    assert "the risk within 5, in the unit of the column 'years'" in child.card["purpose"]
    in_months = rows.assign(years=12 * rows.years)
    assert evaluate(child, in_months, time_column="years", horizon=60)["conclusion"] == "fits"
    for options in ({"time_column": "years", "horizon": 2}, {}):
        result = evaluate(child, rows if options else rows.drop(columns="years"), **options)
        assert "the risk within 5" in findings(result)["horizon_unclear"]
        assert result["next_command"] is None
    with pytest.raises(InputError, match="the risk within 5"):
        recalibrate(child, rows, time_column="years", horizon=2)


def test_changed_decisions_add_up():
    result = evaluate(MODEL, followed(), against=MODEL, threshold=0.2, **OPTIONS)
    counts = re.search(
        r"(\d+) decisions change. Flagged only by .*?: (\d+) .*? and (\d+) .*? other (\d+) were",
        report(result),
    )
    assert int(counts[1]) == sum(map(int, counts.groups()[1:]))


def test_the_suggested_recalibration_keeps_the_follow_up():
    rows = followed(truth=line(0.7))
    assert "--time-column years --horizon 5" in evaluate(MODEL, rows, **OPTIONS)["next_command"]
    child = recalibrate(MODEL, rows, **OPTIONS)
    assert child.calibration.intercept == pytest.approx(0.7, abs=0.08)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 1825}, "in that column's unit"),
        ({"horizon": None}, "needs horizon="),
        ({"time_column": None}, "length of follow-up"),
        ({"time_column": "sex"}, "as a number"),
        ({"competing_label": 7}, "has the label '7'"),
        ({"prevalence": 0.1}, "prevalence= cannot go with time_column="),
    ],
)
def test_options_that_cannot_be_right_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        evaluate(MODEL, followed(500), **OPTIONS | options)


def test_the_route_takes_the_options_and_a_bad_time_is_a_bad_row():
    rows = followed(800, competing=0.2).assign(risk=lambda frame: expit(frame.marker))
    rows.loc[3, "years"] = -1
    with in_process() as client:
        query = OPTIONS | {"risk_column": "risk", "competing_label": 2, "threshold": 0.3}
        result = client.post("/evaluate", params=query, content=rows.to_csv(index=False)).json()
    assert [each["row"] for each in result["skipped"]] == [5]
    assert (
        result["figures"]
        == evaluate(MODEL, rows.drop(columns="risk"), competing_label=2, **OPTIONS)["figures"]
    )


def test_a_recalibration_says_what_a_case_is_and_how_many_were_censored():
    rows = followed(competing=0.2)
    censored = ((rows.outcome == 0) & (rows.years < 5)).sum()
    notes = str(recalibrate(MODEL, rows, competing_label=2, **OPTIONS).history)
    assert "within the horizon, that is, at a time of at most 5 in the column" in notes
    assert f"{censored:,} were censored" in notes


def test_the_verdict_gives_the_share_that_was_censored():
    rows = followed()
    share = np.mean((rows.outcome == 0) & (rows.years < 5))
    verdict = evaluate(MODEL, rows, **OPTIONS)["verdict"]
    assert verdict.startswith("The model fits these patients")
    assert f"{share:.1%} of the rows were censored" in verdict
