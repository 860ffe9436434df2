"""Every figure, curve and printed cell of an evaluation, against scikit-learn and SciPy."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.interpolate import CubicSpline
from scipy.special import logit
from scipy.stats import binomtest
from sklearn import calibration, metrics

from medpredict import InputError, evaluate, load, report
from medpredict.bundled import bundled_rows
from medpredict.bundled.simulate import simulate, simulate_csv
from tests.helpers import DIABETES, as_csv, command, listed

X, y = simulate(600, seed=7)
MODEL = load("diabetes")
p = MODEL.predict(X).probability


def net_benefit(risk, threshold):
    (_, fp), (_, tp) = metrics.confusion_matrix(y, risk >= threshold)
    return (tp - fp * threshold / (1 - threshold)) / len(y)


@pytest.fixture
def cohort(tmp_path):
    rows = [[*row, label] for row, label in zip(listed(X), y, strict=True)]
    path = tmp_path / "mine.csv"
    path.write_text(as_csv([[*DIABETES.names, "Outcome"], *rows, [1, None, *rows[0][2:]]]))
    return path


@pytest.mark.parametrize("threshold", [None, 0.6])
def test_figures(threshold):
    result = evaluate("diabetes", X, labels=y, threshold=threshold)
    decided = p >= (threshold or MODEL.threshold)
    expected = {
        "accuracy": metrics.accuracy_score(y, decided),
        "sensitivity": metrics.recall_score(y, decided),
        "specificity": metrics.recall_score(y, decided, pos_label=0),
        "accuracy_at_half": metrics.accuracy_score(y, p >= 0.5),
        "auc": metrics.roc_auc_score(y, p),
        "log_loss": metrics.log_loss(y, p),
        "brier": metrics.brier_score_loss(y, p),
    }
    expected["ppv"] = metrics.precision_score(y, decided)
    expected["npv"] = metrics.precision_score(y, decided, pos_label=0)
    expected["scaled_brier"] = metrics.d2_brier_score(y, p)
    expected["observed_expected"] = y.sum() / p.sum()
    expected["net_benefit"] = net_benefit(p, threshold or MODEL.threshold)
    found = {name: result["figures"][name]["value"] for name in expected}
    assert found == pytest.approx(expected, abs=1e-6)
    assert all(f["low"] < f["value"] < f["high"] for f in result["figures"].values())
    wilson = binomtest(int(decided[y == 1].sum()), int(y.sum())).proportion_ci(method="wilson")
    assert list(result["figures"]["sensitivity"].values())[1:] == pytest.approx(wilson, abs=1e-6)

    (tn, fp), (fn, tp) = metrics.confusion_matrix(y, decided).tolist()
    cells = {"true_negative": tn, "false_positive": fp, "false_negative": fn, "true_positive": tp}
    assert result["confusion_matrix"] == cells


def test_curves():
    result = evaluate(MODEL, X, labels=y)
    false, true, _ = metrics.roc_curve(y, p, drop_intermediate=False)
    points = [(at["false_positive_rate"], at["true_positive_rate"]) for at in result["roc"]]
    assert len(points) > 50
    assert set(points) <= set(zip(false.round(4), true.round(4), strict=True))

    observed, predicted = calibration.calibration_curve(y, p, n_bins=10)
    assert [at["observed"] for at in result["calibration"]] == pytest.approx(observed, abs=1e-4)
    assert [at["predicted"] for at in result["calibration"]] == pytest.approx(predicted, abs=1e-4)
    counts = np.histogram(p, 10, (0, 1))[0]
    assert [at["rows"] for at in result["calibration"]] == counts[counts > 0].tolist()


def test_the_command_prints_those_cells(cohort, capsys):
    arguments = "evaluate", "diabetes", cohort, "--threshold", 0.6
    result = json.loads(command(capsys, *arguments, "--json")[1])
    assert result["figures"] == evaluate(MODEL, X, labels=y, threshold=0.6)["figures"]
    assert (result["is_training_data"], [row["row"] for row in result["skipped"]]) == (False, [602])

    text = command(capsys, *arguments)[1]
    rows = [re.split(r"\s{2,}", line.strip()) for line in text.splitlines()]
    (tn, fp), (fn, tp) = metrics.confusion_matrix(y, p >= 0.6).astype(str).tolist()
    at = rows.index(["Patients", "Predicted no diabetes", "Predicted diabetes"])
    assert rows[at + 1 : at + 3] == [
        ["Labelled no diabetes", tn, fp],
        ["Labelled diabetes", fn, tp],
    ]
    titles = {"Accuracy": "accuracy", "Sensitivity": "sensitivity", "Specificity": "specificity"}
    titles |= {"AUC": "auc", "Log loss": "log_loss", "Brier": "brier"}
    titles |= {"PPV": "ppv", "NPV": "npv", "Calibration slope": "calibration_slope"}
    for title, name in titles.items():
        value, low, high = (f"{x:.3f}" for x in result["figures"][name].values())
        assert [title, value, f"{low} to {high}"] in rows
    page = report(result, MODEL.card)
    for point in result["calibration"]:
        assert (
            f">{point['predicted']:.3f}</th><td>{point['observed']:.3f}</td><td>{point['rows']}<"
            in page
        )
    assert "Row 602: glucose is required" in text


def test_it_says_when_the_rows_are_the_training_rows():
    result = evaluate("breast-cancer", bundled_rows("breast-cancer"))
    assert result["is_training_data"]
    assert "optimistic" in result["method"]


def test_the_calibration_line_and_curve_agree_with_statsmodels():
    result = evaluate(MODEL, X, labels=y)
    binomial, z = sm.families.Binomial(), logit(p)
    fits = {
        "calibration_intercept": sm.GLM(y, np.ones(len(y)), binomial, offset=z).fit(),
        "calibration_slope": sm.GLM(y, sm.add_constant(z), binomial).fit(),
    }
    for name, fit in fits.items():
        expected = [fit.params[-1], *fit.conf_int()[-1]]
        assert list(result["figures"][name].values()) == pytest.approx(expected, abs=1e-5)

    # SciPy's natural cubic splines through unit vectors span the same curves as our basis does.
    knots = np.quantile(z, [0.05, 0.35, 0.65, 0.95])
    spline = CubicSpline(knots, np.eye(4), bc_type="natural")

    def basis(x):
        inside = np.clip(x, knots[0], knots[-1])
        return spline(inside) + spline(inside, 1) * (x - inside)[:, None]

    curve = pd.DataFrame(result["calibration_curve"])
    band = sm.GLM(y, basis(z), binomial).fit().get_prediction(basis(logit(curve.predicted.values)))
    expected = np.column_stack([band.predicted, band.conf_int()])
    assert curve[["observed", "low", "high"]].values == pytest.approx(expected, abs=1e-3)


def test_the_decision_curve_and_the_table_of_thresholds():
    result = evaluate(MODEL, X, labels=y)
    for point in result["decision_curve"][::9]:
        expected = [net_benefit(risk, point["threshold"]) for risk in (p, np.ones(len(y)))]
        assert [point["net_benefit"], point["treat_all"]] == pytest.approx(expected, abs=1e-6)
    assert MODEL.threshold in [row["threshold"] for row in result["thresholds"]]
    for row in result["thresholds"][2:-1]:
        decided = p >= row["threshold"]
        ppv, sensitivity, *_ = metrics.precision_recall_fscore_support(y, decided)
        expected = [
            decided.mean(),
            *sensitivity[::-1],
            *ppv[::-1],
            net_benefit(p, row["threshold"]),
        ]
        assert list(row.values())[1:] == pytest.approx(expected, abs=1e-6)


def test_subgroups_by_quartile_and_by_value():
    ward = np.where(
        np.arange(len(y)) % 3, "North", np.where(np.arange(len(y)) % 2, "south", "SOUTH")
    )
    frame = pd.DataFrame(X, columns=DIABETES.names).assign(outcome=y, ward=ward, code=range(len(y)))
    frame.loc[0, "ward"] = "Jane Doe's own"
    groups = evaluate(MODEL, frame, by="ward")["subgroups"]
    assert [(g["group"].lower(), g["rows"]) for g in groups] == [
        ("north", 400),
        ("south and rarer values", 200),
    ]
    north = ward == "North"
    assert groups[0]["figures"]["auc"]["value"] == pytest.approx(
        metrics.roc_auc_score(y[north], p[north]), abs=1e-6
    )

    groups = evaluate(MODEL, frame.rename(columns={"insulin": "insu"}), by="insulin")["subgroups"]
    low = X[:, 4] <= np.nanquantile(X[:, 4], 0.25, method="lower")
    assert (len(groups), groups[0]["rows"], groups[-1]["rows"]) == (
        5,
        low.sum(),
        np.isnan(X[:, 4]).sum(),
    )
    with pytest.raises(InputError, match="600 values"):
        evaluate(MODEL, frame.assign(code=[f"P{n}" for n in range(len(y))]), by="code")


def test_a_comparison_is_paired(other_model):
    other = load(other_model)
    q = other.predict(X).probability
    found = evaluate(MODEL, X, labels=y, against=other_model.parent)["against"]
    ours, theirs = p >= MODEL.threshold, q >= other.threshold
    assert found["changed_decisions"] == (ours != theirs).sum()
    assert found["newly_positive"]["diabetes"] == (ours & ~theirs & (y == 1)).sum()
    for name, score, a, b in (
        ("auc", metrics.roc_auc_score, p, q),
        ("brier", metrics.brier_score_loss, p, q),
        ("log_loss", metrics.log_loss, p, q),
        ("sensitivity", metrics.recall_score, ours, theirs),
        (
            "specificity",
            lambda y, decided: metrics.recall_score(y, decided, pos_label=0),
            ours,
            theirs,
        ),
    ):
        assert found[f"{name}_difference"]["value"] == pytest.approx(
            score(y, a) - score(y, b), abs=1e-6
        )
    benefit = net_benefit(p, MODEL.threshold) - net_benefit(q, MODEL.threshold)
    assert found["net_benefit_difference"]["value"] == pytest.approx(benefit, abs=1e-6)
    draws = np.random.default_rng(0).integers(len(y), size=(400, len(y)))
    gaps = [
        metrics.roc_auc_score(y[at], p[at]) - metrics.roc_auc_score(y[at], q[at]) for at in draws
    ]
    assert list(found["auc_difference"].values())[1:] == pytest.approx(
        np.quantile(gaps, [0.025, 0.975]), abs=0.003
    )


def test_the_route_gives_what_the_command_gives(client, cohort, capsys):
    printed = json.loads(
        command(capsys, "evaluate", "diabetes", cohort, "--json", "--by", "age")[1]
    )
    reply = client.post("/evaluate/diabetes?by=age", content=cohort.read_bytes())
    assert reply.json() == printed | {"cohort": None}
    page = client.post(
        "/evaluate/diabetes", content=cohort.read_bytes(), headers={"Accept": "text/html"}
    )
    assert printed["verdict"] in page.text
    assert (
        "?label_column=NAME"
        in client.post("/evaluate/diabetes", content=as_csv([DIABETES.names, listed(X)[0]])).text
    )


def test_the_command_compares_with_a_bundled_model_by_its_name(capsys, other_model, tmp_path):
    (file := tmp_path / "cohort.csv").write_bytes(simulate_csv(300, seed=5))
    _, out, _ = command(capsys, "evaluate", other_model, file, "--against", "diabetes", "--json")
    assert json.loads(out)["against"]["model_version"] == MODEL.version
