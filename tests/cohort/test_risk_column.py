"""A column of risks with no model, through Python, the command and HTTP, against scikit-learn."""

import json
import re

import httpx
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn import metrics

from medpredict import InputError, VerdictError, evaluate, evaluate_risks, load, report
from medpredict.bundled.simulate import simulate_csv
from tests.helpers import as_csv, as_workbook, command, in_process

RNG = np.random.default_rng(3)
ROWS = 4000
RISK = expit(RNG.normal(-1.5, 1.3, ROWS)).round(3).clip(0.001, 0.999)
Y = (RNG.random(ROWS) < RISK).astype(int)
POINTS = (logit(RISK) + RNG.normal(3, 1, ROWS)).round().clip(0, 6).astype(int)
SEX = RNG.choice(["f", "m"], ROWS)
PERCENT = (100 * RISK).round(1)
NEEDS_PROBABILITIES = r"calibration|brier|net.benefit|log.loss|observed.expected|mean.p|decision.c"


def table(columns, **dialect):
    return as_csv([[*columns, "outcome"], *zip(*columns.values(), Y, strict=True)], **dialect)


def value(result, name):
    return result["figures"][name]["value"]


def codes(result):
    return [finding["code"] for finding in result["findings"]]


def near(expected):
    return pytest.approx(expected, abs=1e-6)


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text(table({"risk": RISK, "points": POINTS, "sex": SEX}))
    return path


def test_every_interface_gives_the_figures_of_scikit_learn(capsys, file, server):
    result = evaluate_risks(RISK, Y, 0.2, by={"sex": SEX})
    assert result["conclusion"] == "fits"
    assert "cannot know whether this score was fitted" in result["method"]
    assert value(result, "auc") == near(metrics.roc_auc_score(Y, RISK))
    assert value(result, "brier") == near(metrics.brier_score_loss(Y, RISK))
    assert value(result, "ppv") == near(metrics.precision_score(Y, RISK >= 0.2))

    options = "--threshold", 0.2, "--by", "sex", "--json", "--strict"
    status, out, _ = command(capsys, "evaluate", "--risk-column", "risk", file, *options)
    url = f"{server.url}/evaluate?risk_column=risk&threshold=0.2&by=sex"
    for other in json.loads(out), httpx.post(url, content=file.read_bytes()).json():
        assert (other["figures"], other["subgroups"]) == (result["figures"], result["subgroups"])
    assert status == 0
    page = httpx.post(url, content=file.read_bytes(), headers={"Accept": "text/html"}).text
    assert "Calibration curve" in page
    assert "cannot know" in page
    assert "None" not in page


def test_the_route_has_the_key_the_limits_and_strict(file):
    body, key = file.read_bytes(), {"X-API-Key": "k" * 32}
    with in_process(api_keys=["k" * 32], max_file_bytes=len(body)) as client:
        for query, content, headers, status in (
            ("risk_column=risk", body, {}, 401),
            ("risk_column=risk", body + b"\n", key, 413),
            ("", body, key, 422),
            ("risk_column=absent", body, key, 422),
            ("risk_column=points&threshold=3&strict=true", body, key, 409),
        ):
            reply = client.post(f"/evaluate?{query}", content=content, headers=headers)
            assert reply.status_code == status


def test_a_scored_file_gives_the_figures_of_its_model(capsys, tmp_path):
    model, rows, scored = load("diabetes"), tmp_path / "rows.csv", tmp_path / "scored.csv"
    rows.write_bytes(simulate_csv(1500, seed=5))
    frame = pd.read_csv(rows)
    frame[frame.glucose < 200].to_csv(rows, index=False)  # A rule decides the others.
    command(capsys, "score", "diabetes", rows, "-o", scored)
    own = evaluate(model, scored, against_column="probability")
    given = evaluate(
        data=scored, risk_column="probability", threshold=model.threshold, positive_label="diabetes"
    )
    for key in "figures", "roc", "calibration_curve", "decision_curve", "confusion_matrix":
        assert given[key] == own[key]
    assert (own["against"]["changed_decisions"], own["against"]["rows"]) == (0, own["rows"])
    _, out, _ = command(capsys, "evaluate", "diabetes", "--against-column", "glucose", rows)
    assert "Against the column 'glucose'" in out


@pytest.mark.parametrize(
    ("header", "cells", "separator"),
    [
        ("Risk (%)", PERCENT, ","),
        ("riskPct", PERCENT, ","),
        ("10y_percent", PERCENT, "\t"),
        ("risk", [f"{x}%" for x in PERCENT], ","),
        ("risk", [f"{x} %".replace(".", ",") for x in PERCENT], ";"),
    ],
)
def test_percentages_are_read_where_the_file_says_so(header, cells, separator):
    data = table({header: cells}, delimiter=separator).encode()
    result = evaluate(data=data, risk_column=header, threshold=0.299)
    assert result["risk_column"]["scale"] == "percent"
    assert result["figures"] == evaluate_risks(RISK, Y, 0.299)["figures"]
    with pytest.raises(InputError, match=r"0\.08 for 8%"):
        evaluate(data=data, risk_column=header, threshold=20)


def test_a_percent_header_over_fractions_is_a_question():
    data = as_workbook(Data=[["risk %", "outcome"], *zip(RISK.tolist(), Y.tolist(), strict=True)])
    with pytest.raises(InputError, match="risk_scale='probability'"):
        evaluate(data=data, risk_column="risk %")
    for scale, mean in ("probability", RISK.mean()), ("percent", RISK.mean() / 100):
        result = evaluate(data=data, risk_column="column_1", risk_scale=scale)
        assert result["mean_probability"] == near(mean)


@pytest.mark.parametrize("score", [POINTS, PERCENT, (RISK > 0.3).astype(int), logit(RISK)])
def test_points_get_the_figures_for_ranking_only(capsys, tmp_path, score):
    path, page = tmp_path / "rows.csv", tmp_path / "report.html"
    path.write_text(table({"score": score, "risk": RISK, "sex": SEX}))
    arguments = "evaluate", path, "--risk-column", "score", "--against-column", "risk", "--by=sex"
    _, text, _ = command(capsys, *arguments, "--report", page)
    _, as_json, _ = command(capsys, *arguments, "--json", "--threshold", 1)
    result = json.loads(as_json)
    assert (result["conclusion"], codes(result)) == ("inconclusive", ["ranking_only"])
    assert value(result, "auc") == near(metrics.roc_auc_score(Y, score))
    assert value(result, "sensitivity") == near(metrics.recall_score(Y, score >= 1))
    assert "--risk-scale percent" in " ".join(text.split())
    for output in text, as_json, page.read_text():
        assert not re.search(NEEDS_PROBABILITIES, output, re.IGNORECASE)


@pytest.mark.parametrize(
    ("values", "strays", "scale"),
    [
        (RISK, [999, -1, None, "high"], "probability"),
        (RISK, [999] * 150, "probability"),
        (POINTS, [999, None], "points"),
        ([f"{x}%" for x in PERCENT], ["0.3", "120%"], "percent"),
    ],
)
def test_strays_are_bad_rows(values, strays, scale):
    result = evaluate_risks([*strays, *values[len(strays) :]], Y)
    assert result["risk_column"]["scale"] == scale
    assert [each["row"] for each in result["skipped"]] == list(range(len(strays)))
    assert result["figures"] == evaluate_risks(values[len(strays) :], Y[len(strays) :])["figures"]


def test_losing_the_risks_of_many_cases_is_not_valid():
    is_lost = (Y == 1) & (np.arange(ROWS) % 7 == 0)
    assert is_lost.mean() < 0.05
    assert codes(evaluate_risks(np.where(is_lost, np.nan, RISK), Y)) == ["rows_excluded"]


def test_the_default_threshold_finds_no_harm_and_the_advice_mends_the_risks():
    wrong = expit(0.5 * logit(RISK) - 2.5)
    result = evaluate_risks(wrong, Y)
    assert result["threshold"] == pytest.approx(Y.mean(), abs=5e-4)
    assert "No threshold was given" in report(result)
    assert (codes(result)[0], result["next_command"]) == ("miscalibrated", None)
    assert "recalibrate" not in result["advice"].lower()
    intercept, slope = map(float, re.findall(r"of (-?[\d.]+)", result["advice"]))
    evaluate_risks(expit(intercept + slope * logit(wrong)), Y, strict=True)

    low = np.where(RISK < 0.5, RISK, 0.2) * 0.1
    low[Y == 0] = np.where(low[Y == 0] > 0.045, 0.9, low[Y == 0])
    default = evaluate_risks(low, Y)
    assert "no_net_benefit" not in codes(default)
    assert "no_net_benefit" in codes(evaluate_risks(low, Y, default["threshold"]))
    with pytest.raises(VerdictError):
        evaluate_risks(wrong, Y, strict=True)


def test_a_comparison_is_on_the_rows_that_have_both():
    other = np.where(np.arange(ROWS) < 100, np.nan, POINTS)
    result = evaluate_risks(RISK, Y, 0.2, against=other, against_threshold=3)
    found, y, risk, points = result["against"], Y[100:], RISK[100:], POINTS[100:]
    assert (result["rows"], found["rows"], found["unusable_rows"]) == (ROWS, ROWS - 100, 100)
    gain = metrics.roc_auc_score(y, risk) - metrics.roc_auc_score(y, points)
    assert found["auc_difference"]["value"] == near(gain)
    assert found["changed_decisions"] == ((risk >= 0.2) != (points >= 3)).sum()
    assert "brier_difference" not in found

    found = evaluate_risks(RISK, Y, 0.2, against=pd.Series(PERCENT / 2, name="old %"))["against"]
    gain = metrics.brier_score_loss(Y, RISK) - metrics.brier_score_loss(Y, RISK / 2)
    assert (found["brier_difference"]["value"], found["threshold"]) == (near(gain), 0.2)


def test_equal_risks_are_not_one_patient():
    assert evaluate_risks(RISK, RISK > 0.3)["patients"] == ROWS


def test_series_patients_and_prevalence():
    labels = pd.Series(np.where(Y, "dead", "alive")).sample(frac=1, random_state=0)
    result = evaluate_risks(
        pd.Series(RISK),
        labels,
        positive_label="dead",
        patients=np.arange(ROWS) // 4,
        prevalence=0.1,
    )
    assert value(result, "auc") == near(metrics.roc_auc_score(Y, RISK))
    assert (result["patients"], result["threshold"]) == (ROWS // 4, 0.1)


@pytest.mark.parametrize(
    ("risks", "said"),
    [
        (np.column_stack([1 - RISK, RISK]), "one number for each row"),
        (RISK[1:], "one label for each row"),
        (SEX, "holds no numbers"),
        (np.where(Y, np.nan, RISK), "only one class"),
        ([], "one label for each row"),
    ],
)
def test_bad_input_is_named(risks, said):
    with pytest.raises(InputError, match=said):
        evaluate_risks(risks, Y)


def test_capped_risks_codes_for_no_score_and_a_reversed_rival_do_not_pass_in_silence():
    rng = np.random.default_rng(0)
    risk = rng.uniform(0.02, 0.7, 900)
    y = rng.random(900) < risk
    capped = [">30%" if each > 0.3 else f"{each:.1%}" for each in risk]
    assert evaluate_risks(capped, y)["conclusion"] == "not_valid"
    with pytest.raises(InputError, match="-1 is the only value below 0"):
        evaluate_risks(np.where(np.arange(900) % 6, (7 * risk).round(), -1), y)
    assert "ranks patients in reverse" in report(evaluate_risks(risk, y, against=1 - risk))


def test_the_advice_on_a_probability_of_survival_and_on_bands_leads_to_an_answer():
    assert "the risk is 1 minus that" in evaluate_risks(1 - RISK, Y)["advice"]
    band = np.digitize(RISK, [0.1, 0.3])
    with pytest.raises(InputError, match="recode them as points that rise with the risk: 1, 2, 3"):
        evaluate_risks(np.array(["low", "medium", "high"])[band], Y)
    assert value(evaluate_risks(band + 1, Y), "auc") == near(metrics.roc_auc_score(Y, band))


def test_a_comparator_with_an_auc_of_zero_is_called_reversed():
    against = np.where(Y, 0.2, 0.8) + RISK / 10
    assert "ranks patients in reverse" in report(evaluate_risks(RISK, Y, against=against))


def test_a_measurement_in_percent_is_not_silently_taken_for_a_risk():
    hba1c = pd.Series(6 + logit(RISK) / 3, name="HbA1c (%)").round(1)
    assert "a measurement in percent" in evaluate_risks(hba1c, Y)["advice"]
    assert "a measurement" not in evaluate_risks(pd.Series(PERCENT / 2, name="%"), Y)["advice"]
    with pytest.raises(InputError, match=r"flags nobody.*against_scale='points'"):
        evaluate_risks(RISK, Y, 0.2, against=hba1c)
    assert evaluate_risks(RISK, Y, 0.2, against=hba1c, against_scale="percent")["against"]
    assert evaluate_risks(hba1c.rename("PCT (ng/mL)"), Y)["risk_column"]["scale"] == "points"


def test_a_risk_that_equals_the_threshold_is_flagged_in_every_table():
    risk = RISK.round(1).clip(0.1, 0.9)
    result = evaluate_risks(risk, Y, 0.2)
    [row] = (row for row in result["thresholds"] if row["threshold"] == 0.2)
    assert row["sensitivity"] == pytest.approx(metrics.recall_score(Y, risk >= 0.2), abs=1e-6)
    assert result["confusion_matrix"]["true_positive"] == ((risk >= 0.2) & (Y == 1)).sum()
