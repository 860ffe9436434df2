"""Cohorts whose truth is known get the right conclusion, by Python, the command and the route."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit

from medpredict import InputError, VerdictError, evaluate, evaluate_risks, report, save
from tests.evaluation.cohorts import MODEL, cases_and_controls, cohort, findings, line
from tests.helpers import command, in_process, without_spelling


def by_sex(frame):
    return np.minimum(expit(frame.marker) * np.where(frame.sex == "female", 1.5, 0.55), 1)


def wavy(frame):
    return expit(frame.marker + 0.6 * np.sin(4 * frame.marker))


def only_the_sick_are_tested():
    frame = cohort(3000)
    is_tested = np.random.default_rng(1).random(3000) < np.where(frame.outcome, 0.7, 0.2)
    return frame.assign(lactate=np.where(is_tested, 2.0, np.nan))


def with_diagnostic_rows(rows, healthy):
    extra = cohort(rows, seed=1).assign(marker=1600 + np.arange(rows), outcome=1)
    extra.loc[: healthy - 1, "outcome"] = 0
    return pd.concat([cohort(3000), extra])


def with_visits(patients, visits):
    frame = cohort(patients).loc[np.repeat(np.arange(patients), visits)]
    return frame.assign(marker=frame.marker + np.arange(len(frame)) * 1e-5, patient_nbr=frame.index)


def spoilt(frame, column, value, rows):
    return frame.assign(**{column: frame[column].astype(object).mask(rows, value)})


FIT = cohort(3000)
RARE = cohort(3000, centre=-3)
EVERY = np.arange(3000)
CASES = {
    "right": (FIT, "fits", []),
    "a few bad rows": (spoilt(FIT, "sex", "x", EVERY < 120), "fits", []),
    "one slip at the diagnostic level": (with_diagnostic_rows(16, 1), "fits", []),
    "a little too low": (cohort(50_000, line(0.12)), "fits", ["slightly_miscalibrated"]),
    "right, but few": (cohort(500), "inconclusive", ["imprecise"]),
    "two rows": (FIT[:2].assign(outcome=[0, 1]), "inconclusive", ["imprecise", "few_events"]),
    "forty patients": (with_visits(40, 25), "inconclusive", ["imprecise", "few_events"]),
    "copies": (pd.concat([cohort(150)] * 20), "inconclusive", ["imprecise", "few_events"]),
    "slope 0.82": (
        cohort(4000, line(-0.15, 0.82), seed=4),
        "inconclusive",
        ["slightly_miscalibrated", "imprecise"],
    ),
    "one control a case": (cases_and_controls(500, 500)[0], "inconclusive", ["design_unclear"]),
    "too high": (cohort(3000, line(-0.5)), "does_not_fit", ["miscalibrated"]),
    "too low": (cohort(3000, line(0.6)), "does_not_fit", ["miscalibrated", "design_unclear"]),
    "too extreme": (cohort(3000, line(-0.35, 0.6)), "does_not_fit", ["miscalibrated"]),
    "wavy": (cohort(30_000, wavy), "does_not_fit", ["miscalibrated"]),
    "wrong by sex": (cohort(3000, by_sex), "does_not_fit", ["subgroup_miscalibrated"]),
    "informative missingness": (
        only_the_sick_are_tested(),
        "does_not_fit",
        ["subgroup_miscalibrated"],
    ),
    "weak": (cohort(8000, spread=0.2), "does_not_fit", ["poor_ranking"]),
    "harmful": (cohort(3000, line(-2)), "does_not_fit", ["miscalibrated", "no_net_benefit"]),
    "a false rule": (with_diagnostic_rows(150, 106), "does_not_fit", ["diagnostic_contradicted"]),
    "reversed": (FIT.assign(outcome=1 - FIT.outcome), "not_valid", ["labels_reversed"]),
    "a new level": (spoilt(FIT, "sex", "H", FIT.sex == "male"), "not_valid", ["rows_excluded"]),
    "blank survivors": (
        spoilt(FIT, "outcome", None, (FIT.outcome == 0) & (EVERY < 1800)),
        "not_valid",
        ["rows_excluded"],
    ),
    "blank cases, under 5% of the rows": (
        spoilt(RARE, "outcome", None, (RARE.outcome == 1) & (EVERY < 1000)),
        "not_valid",
        ["rows_excluded"],
    ),
    "refused cases": (
        spoilt(FIT, "sex", "x", (FIT.outcome == 1) & (EVERY < 420)),
        "not_valid",
        ["rows_excluded"],
    ),
    "another spelling": (
        spoilt(FIT, "outcome", "T2DM", (FIT.outcome == 1) & (EVERY < 420)),
        "not_valid",
        ["rows_excluded"],
    ),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    save(MODEL, (folder := tmp_path_factory.mktemp("models")) / "sepsis.joblib")
    return folder


@pytest.fixture(scope="module")
def service(folder):
    with in_process(model_dir=folder) as client:
        yield client


@pytest.mark.parametrize("case", CASES)
def test_the_conclusion_and_its_findings(case, folder, service, tmp_path, capsys):
    frame, conclusion, codes = CASES[case]
    result = evaluate(MODEL, frame)
    assert (result["conclusion"], list(findings(result))) == (conclusion, codes)
    assert result["verdict"].startswith("The model fits") == (conclusion == "fits")
    tone = {"fits": "good", "inconclusive": "doubtful"}.get(conclusion, "bad")
    assert f'class="verdict {tone}"' in report(result, MODEL.card)

    frame.to_csv(file := tmp_path / "rows.csv", index=False)
    arguments = "evaluate", "sepsis", file, "--model-dir", folder, "--json", "--strict"
    status, printed, _ = command(capsys, *arguments)
    reply = service.post("/evaluate/sepsis", content=file.read_bytes()).json()
    assert status == (conclusion != "fits")
    assert without_spelling(json.loads(printed)["findings"]) == without_spelling(result["findings"])
    assert without_spelling(reply["findings"]) == without_spelling(result["findings"])


def test_strict_in_python_and_over_http(service):
    assert evaluate(MODEL, FIT, strict=True)["conclusion"] == "fits"
    with pytest.raises(VerdictError, match="cannot show") as raised:
        evaluate(MODEL, FIT[:300], strict=True)
    reply = service.post("/evaluate/sepsis?strict=true", content=FIT[:300].to_csv(index=False))
    assert (reply.status_code, reply.json()["verdict"]) == (409, raised.value.evaluation["verdict"])


def test_the_findings_give_the_real_numbers():
    def said(case):
        return " ".join(findings(evaluate(MODEL, CASES[case][0])).values())

    frame = CASES["wrong by sex"][0]
    for sex, rows in frame.groupby("sex"):
        assert (
            f"Where Sex is {sex}, it predicts {expit(rows.marker).mean():.1%}, and "
            f"{rows.outcome.mean():.1%} of {len(rows):,} patients"
        ) in said("wrong by sex")
    frame = CASES["too high"][0]
    shares = f"{expit(frame.marker).mean():.1%} on average, and {frame.outcome.mean():.1%} of"
    assert f"overstates the risk: it predicts {shares}" in said("too high")
    assert "understates" in said("too low")
    assert "too extreme (calibration slope 0.6" in said("too extreme")
    assert "Where Lactate is (not recorded)" in said("informative missingness")
    assert "106 of the 150 such rows are labelled well" in said("a false rule")
    assert "ratio of exactly 1 to 1" in said("one control a case")
    males = (FIT.sex == "male").sum()
    assert f"{males:,} of the 3,000 rows ({males / 3000:.1%})" in said("a new level")
    assert f"In {males:,} of them: sex must be one of female, male" in said("a new level")
    assert "of those labelled ill" in said("refused cases")
    assert "'T2DM'" in said("another spelling")
    low, high = re.findall(r"predicts about ([\d.]+)%, ([\d.]+)% of", said("wavy"))
    assert float(low[1]) > 1.25 * float(low[0]) or float(low[0]) > 50
    assert float(high[1]) < float(high[0])

    frame = CASES["harmful"][0]
    flagged = frame.outcome[expit(frame.marker) >= 0.3]
    benefit = (flagged.sum() - (1 - flagged).sum() * 0.3 / 0.7) / len(frame)
    assert f"treating nobody: its net benefit is lower by {-benefit:.2g}," in said("harmful")
    assert "treating everyone" in findings(evaluate(MODEL, cohort(3000, line(2))))["no_net_benefit"]


@pytest.mark.parametrize(("rows", "centre"), [(40, -1.1), (400, -1.1), (2000, -3.5)])
def test_so_many_patients_as_it_asks_for_do_show_a_fit(rows, centre):
    message = findings(evaluate(MODEL, cohort(rows, centre=centre)))["imprecise"]
    asked = int(re.search(r"about ([\d,]+) patients", message)[1].replace(",", ""))

    def share_that_fit(size):
        runs = (evaluate(MODEL, cohort(size, seed=seed, centre=centre)) for seed in range(20))
        return np.mean([run["conclusion"] == "fits" for run in runs])

    assert share_that_fit(asked) >= 0.7
    assert share_that_fit(asked // 3) <= 0.5


def test_a_prevalence_gives_the_populations_figures():
    frame, prevalence = cases_and_controls(2500, 2500)
    result = evaluate(MODEL, frame, prevalence=prevalence, threshold=0.1)
    assert (result["conclusion"], result["observed_rate"]) == ("fits", prevalence)
    whole = evaluate(MODEL, cohort(60_000, centre=-3), threshold=0.1)["figures"]
    for name in ("ppv", "npv", "brier", "net_benefit", "accuracy", "calibration_intercept"):
        assert (
            result["figures"][name]["low"] < whole[name]["value"] < result["figures"][name]["high"]
        )
    assert evaluate(MODEL, frame, prevalence=2 * prevalence)["conclusion"] == "does_not_fit"
    with pytest.raises(InputError, match="08 for 8%"):
        evaluate(MODEL, frame, prevalence=8)


def test_risks_of_exactly_0_or_1_are_counted_apart():
    frame = cohort(1000)
    frame.loc[:2, ["marker", "outcome"]] = [[1000, 0], [1000, 1], [1001, 0]]
    result = evaluate(MODEL, frame)
    fit = sm.Logit(frame.outcome[3:], sm.add_constant(frame.marker[3:])).fit(disp=0)
    assert result["figures"]["calibration_slope"]["value"] == pytest.approx(fit.params.marker, 1e-5)
    assert result["certain_rows"] == 3
    assert "leave out 3 of the rows" in report(result, MODEL.card)


def test_an_exact_ratio_of_controls_cannot_earn_a_fit():
    everyone = cohort(12_000, centre=-0.92)  # A third are cases, as in the rows below.
    rows = pd.concat([everyone[everyone.outcome == y][:n] for y, n in ((1, 3000), (0, 6000))])
    result = evaluate(MODEL, rows)
    assert (result["conclusion"], [*findings(result)]) == ("inconclusive", ["design_unclear"])
    assert "to the rate in these rows" in result["advice"]
    assert evaluate(MODEL, rows, prevalence=1 / 3)["conclusion"] == "fits"
    assert evaluate(MODEL, rows, prevalence=0.1)["conclusion"] == "does_not_fit"
    assert evaluate(MODEL, rows[1:])["conclusion"] == "fits"


def test_a_fit_needs_the_whole_interval_of_the_auc():
    rng = np.random.default_rng(5)
    risk = expit(rng.normal(0, 0.36, 40_000))
    result = evaluate_risks(risk, (rng.random(len(risk)) < risk) * 1)
    auc = result["figures"]["auc"]
    assert auc["low"] < 0.6 < auc["value"]
    assert "The AUC may be below 0.6." in findings(result)["imprecise"]
