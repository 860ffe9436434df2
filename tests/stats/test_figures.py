"""The figures and curves of a sample, against scikit-learn, SciPy and statsmodels."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import logit
from scipy.stats import binomtest
from sklearn import metrics
from statsmodels.stats.proportion import proportion_confint

from medpredict.stats import regression
from medpredict.stats.curves import assess, measure
from medpredict.stats.figures import compare, figures_of
from medpredict.stats.sample import Sample

rng = np.random.default_rng(0)
p = rng.random(400).round(2).clip(0.01, 0.99)  # with ties, and with risks at the threshold
y = (rng.random(400) < 0.8 * p).astype(int)
q = (p + rng.normal(0, 0.2, 400)).round(2).clip(0.01, 0.99)
w = rng.integers(1, 4, 400).astype(float)
SAMPLE = Sample.of(p, y)
Z = 1.959963984540054


def values(figures):
    return {name: figure["value"] for name, figure in figures.items()}


def half_width(figure):
    return (figure["high"] - figure["low"]) / 2


def benefits(risk, threshold):
    return (risk >= threshold) * np.where(y, 1, -threshold / (1 - threshold))


def delong(*risks):
    """The variance of the first AUC, or of its difference from the second, from every pair."""
    signs = [np.sign(risk[y == 1, None] - risk[y == 0]) / 2 for risk in risks]
    wins = signs[0] - sum(signs[1:])
    return sum(means.var(ddof=1) / len(means) for means in (wins.mean(0), wins.mean(1)))


@pytest.mark.parametrize("weight", [np.ones(400), w])
def test_the_values(weight):
    flagged, weighted = p >= 0.3, {"sample_weight": weight}
    glm = {"family": sm.families.Binomial(), "freq_weights": weight}
    expected = {
        "accuracy": metrics.accuracy_score(y, flagged, **weighted),
        "accuracy_at_half": metrics.accuracy_score(y, p >= 0.5, **weighted),
        "sensitivity": metrics.recall_score(y, flagged, **weighted),
        "specificity": metrics.recall_score(y, flagged, pos_label=0, **weighted),
        "ppv": metrics.precision_score(y, flagged, **weighted),
        "npv": metrics.precision_score(y, flagged, pos_label=0, **weighted),
        "net_benefit": np.average(benefits(p, 0.3), weights=weight),
        "auc": metrics.roc_auc_score(y, p, **weighted),
        "log_loss": metrics.log_loss(y, p, **weighted),
        "brier": metrics.brier_score_loss(y, p, **weighted),
        "scaled_brier": metrics.d2_brier_score(y, p, **weighted),
        "observed_expected": weight @ y / (weight @ p),
        "calibration_intercept": sm.GLM(y, np.ones(400), offset=logit(p), **glm).fit().params[0],
        "calibration_slope": sm.GLM(y, sm.add_constant(logit(p)), **glm).fit().params[1],
    }
    found = figures_of([replace(SAMPLE, weight=weight)], 0.3)
    assert values(found) == pytest.approx(expected, abs=1e-6)


def test_a_weight_counts_as_so_many_copies_in_every_curve():
    rows = np.repeat(np.arange(400), w.astype(int))
    copies = assess(Sample.of(p[rows], y[rows], patient=rows), 0.3, "")
    weighted = assess(replace(SAMPLE, weight=w), 0.3, "")
    for key in ("roc", "thresholds", "decision_curve"):
        for ours, theirs in zip(weighted[key], copies[key], strict=True):
            assert ours == pytest.approx(theirs, abs=2e-6)
    for key in ("predicted", "observed"):
        expected = [each[key] for each in copies["calibration"]]
        assert [each[key] for each in weighted["calibration"]] == pytest.approx(expected, abs=1e-4)
    assert weighted["mean_probability"] == copies["mean_probability"]


def test_the_intervals_of_independent_rows():
    found = figures_of([SAMPLE], 0.3)
    for name, hits in (("ppv", y[p >= 0.3]), ("accuracy", (p >= 0.3) == y)):
        wilson = binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson")
        assert [found[name]["low"], found[name]["high"]] == pytest.approx(wilson, abs=1e-6)
    assert half_width(found["auc"]) == pytest.approx(Z * delong(p) ** 0.5, abs=1e-6)
    means = {"brier": (p - y) ** 2, "net_benefit": benefits(p, 0.3)}
    means["log_loss"] = -np.log(np.where(y, p, 1 - p))
    for name, each in means.items():
        assert half_width(found[name]) == pytest.approx(Z * each.std(ddof=1) / 20, abs=1e-6)


def test_the_intervals_of_ratios_agree_with_the_jackknife():
    found = figures_of([SAMPLE], 0.3)
    others = [np.arange(400) != row for row in range(400)]
    ratios = np.log([y[rows].sum() / p[rows].sum() for rows in others])
    gains = np.array([1 - np.mean((p - y)[rows] ** 2) / y[rows].var() for rows in others])
    ratio = found["observed_expected"]
    assert np.log(ratio["high"] / ratio["value"]) == pytest.approx(Z * 20 * ratios.std(), rel=0.01)
    assert half_width(found["scaled_brier"]) == pytest.approx(Z * 20 * gains.std(), rel=0.02)


def test_intervals_stay_within_what_is_possible():
    close = Sample.of(
        np.array([0.0, 0.0, 0.0, 0.6, 0.5, 1.0, 1.0]), np.array([0, 0, 0, 0, 1, 1, 1])
    )
    found = figures_of([close], 0.3)
    assert (found["brier"]["low"], found["log_loss"]["low"]) == (0, 0)
    assert (found["auc"]["high"], found["scaled_brier"]["high"]) == (1, 1)
    wrong = figures_of([close.with_risk(1 - close.risk)], 0.3)
    assert (wrong["brier"]["high"], wrong["auc"]["low"]) == (1, 0)


def test_a_figure_that_the_rows_cannot_give_is_null():
    healthy = values(figures_of([SAMPLE.where(y == 0)], 1))
    unknown = {name for name, value in healthy.items() if value is None}
    assert healthy.keys() - unknown == {
        *("accuracy", "accuracy_at_half", "specificity", "npv", "log_loss", "brier")
    }
    separated = assess(Sample.of(p, (p > 0.5).astype(int)), 0.3, "")
    assert separated["figures"]["calibration_slope"]["value"] is None
    assert separated["calibration_curve"] == []


def test_a_single_risk_has_no_slope():
    for risk in np.arange(1, 100) / 100:
        sample = Sample.of(np.full(400, risk), y, patient=np.arange(400) // 2)
        assert np.isnan(regression.line(sample)[1].value)


def test_the_intervals_of_repeat_visits_agree_with_statsmodels():
    patient = np.argsort(np.argsort(y + p)) // 2  # pairs of rows that are alike
    found = figures_of([Sample.of(p, y, patient)], 0.3)
    by_patient = {"cov_type": "cluster", "cov_kwds": {"groups": patient}}
    slope = sm.GLM(y, sm.add_constant(logit(p)), sm.families.Binomial()).fit(**by_patient)
    assert (
        1 < half_width(found["calibration_slope"]) / (Z * slope.bse[1]) < 1.07
    )  # for few patients
    brier = sm.OLS((p - y) ** 2, np.ones(400)).fit(**by_patient)
    assert half_width(found["brier"]) == pytest.approx(Z * brier.bse[0], rel=0.03)
    share = np.mean((p >= 0.3) == y)
    wilson = proportion_confint(200 * share, 200, method="wilson")
    assert list(found["accuracy"].values())[1:] == pytest.approx(wilson, abs=0.002)


def test_runs_are_averaged_and_do_not_narrow_the_intervals():
    both = measure([SAMPLE, SAMPLE.with_risk(q)], 0.3, "")
    each = [figures_of([SAMPLE.with_risk(risk)], 0.3)["auc"] for risk in (p, q)]
    assert both["figures"]["auc"] == pytest.approx(
        {key: (each[0][key] + each[1][key]) / 2 for key in each[0]}, abs=1e-6
    )
    counts = np.histogram(p + 1e-9, 10, (0, 1))[0]
    assert [each["rows"] for each in both["calibration"]] == counts.tolist()


def test_a_comparison():
    found = compare(SAMPLE, 0.3, SAMPLE.with_risk(q), 0.5, ["well", "ill"])
    ours, theirs = p >= 0.3, q >= 0.5
    paired = {
        "brier": (p - y) ** 2 - (q - y) ** 2,
        "log_loss": np.log(np.where(y, q / p, (1 - q) / (1 - p))),
        "sensitivity": (1.0 * ours - theirs)[y == 1],
        "specificity": (1.0 * theirs - ours)[y == 0],
        "net_benefit": benefits(p, 0.3) - benefits(q, 0.3),
    }
    for name, each in paired.items():
        figure = found[f"{name}_difference"]
        expected = each.mean(), Z * each.std(ddof=1) / len(each) ** 0.5
        assert (figure["value"], half_width(figure)) == pytest.approx(expected, abs=1e-6)
    gain = metrics.roc_auc_score(y, p) - metrics.roc_auc_score(y, q)
    auc = found["auc_difference"]
    assert (auc["value"], half_width(auc)) == pytest.approx(
        (gain, Z * delong(p, q) ** 0.5), abs=1e-6
    )
    assert (found["rows"], found["changed_decisions"]) == (400, (ours != theirs).sum())
    for key, rows in (("newly_positive", ours & ~theirs), ("newly_negative", theirs & ~ours)):
        assert found[key] == {"well": (y[rows] == 0).sum(), "ill": y[rows].sum()}


def test_the_intervals_of_a_case_control_study_agree_with_a_bootstrap_within_each_class():
    rng = np.random.default_rng(0)
    y = np.repeat([0, 1], [900, 300])
    risk = 1 / (1 + np.exp(2.8 - 1.2 * y - rng.normal(size=len(y))))

    def figure(rows):
        return figures_of([Sample.of(risk[rows], y[rows], prevalence=0.1)], 0.1)

    draws = np.column_stack(
        [rng.integers(900, size=(300, 900)), rng.integers(900, 1200, (300, 300))]
    )
    resampled = list(map(figure, draws))
    figures = figure(slice(None))
    del figures["accuracy_at_half"]  # Hardly any row reaches 0.5, so Wilson's is wider.
    for name, own in figures.items():
        spread = np.std([each[name]["value"] for each in resampled])
        assert own["high"] - own["low"] == pytest.approx(2 * 1.96 * spread, rel=0.15), name
