"""Recalibration: its fit, its refusals, and what the new card says."""

import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit, logit
from sklearn.metrics import log_loss

from medpredict import InputError, evaluate, load, recalibrate, train
from medpredict.bundled import bundled_rows
from medpredict.bundled.simulate import simulate
from medpredict.model.predictor import Calibration
from tests.helpers import DIABETES

MODEL = load("diabetes")


def codes(model, X, y):
    return [finding["code"] for finding in evaluate(model, X, labels=y)["findings"]]


@pytest.mark.parametrize("method", ["intercept", "slope"])
def test_recalibrating_on_one_cohort_fits_another(method):
    other = simulate(30_000, seed=99, prevalence=0.08)
    for seed in (1, 2, 3):
        X, y = simulate(2000, seed, prevalence=0.08)
        adapted = recalibrate(MODEL, X, labels=y, method=method)
        result = evaluate(adapted, other[0], labels=other[1])
        assert 0.85 < result["figures"]["observed_expected"]["value"] < 1.15
        assert result["figures"]["sensitivity"]["value"] == pytest.approx(0.8, abs=0.07)
    assert codes(adapted, X, y)[0] == "training_overlap"
    assert adapted.predict(X).probability.mean() == pytest.approx(y.mean())


def test_the_lineage_and_recalibrating_twice():
    X, y = simulate(1500, seed=1, prevalence=0.1)
    first = recalibrate(MODEL, X, labels=y, method="slope")
    same = recalibrate(first, X, labels=y, method="none", threshold=0.2)
    assert same.predict(X).probability.tolist() == first.predict(X).probability.tolist()
    X, y = simulate(1500, seed=2)
    last = recalibrate(same, X, labels=y)
    assert last.predict(X).probability.mean() == pytest.approx(y.mean())
    assert last.threshold == 0.2
    steps = last.card["lineage"]
    assert [step["parent"] for step in steps] == [MODEL.version, first.version, same.version]
    assert steps[-1]["before"] == evaluate(same, X, labels=y)["figures"]
    # The figures after are cross-validated, so they are not those of the fit to all rows.
    assert (
        steps[-1]["after"]["log_loss"]["value"]
        > evaluate(last, X, labels=y)["figures"]["log_loss"]["value"]
    )
    assert "lineage" not in MODEL.card


def test_recalibrating_refuses_labels_that_would_mislead():
    X, y = simulate(500, seed=1)
    for rows, labels, cause in ((X, 1 - y, "look reversed"), (X[:20], y[:20], "rarer class has")):
        with pytest.raises(InputError, match=cause):
            recalibrate(MODEL, rows, labels=labels)


def test_a_model_that_cannot_rank_these_patients_is_not_adapted_unless_forced():
    X, y = simulate(500, seed=1)
    shuffled = np.random.default_rng(0).permutation(y)
    with pytest.raises(InputError, match="no better than chance"):
        recalibrate(MODEL, X, labels=shuffled)
    assert recalibrate(MODEL, X, labels=shuffled, force=True).version != MODEL.version


def test_two_updates_of_the_slope_give_what_one_regression_gives():
    X, y = simulate(1500, seed=1)
    steep = np.random.default_rng(0).random(1500) < expit(1.7 * MODEL.estimator.log_odds(X) - 1)
    first = recalibrate(MODEL, X, labels=steep, method="slope")
    second = recalibrate(first, X, labels=y, method="slope")
    z = logit(MODEL.predict(X).probability)
    fit = sm.Logit(y, sm.add_constant(z)).fit(disp=0)
    assert second.predict(X).probability == pytest.approx(fit.predict(), abs=1e-6)
    step = second.card["lineage"][-1]
    again = sm.Logit(y, sm.add_constant(logit(first.predict(X).probability))).fit(disp=0)
    assert [step["intercept"], step["slope"]] == pytest.approx(again.params, abs=1e-5)


def test_the_figures_after_hold_out_whole_patients():
    """Five patients are labelled ill at each visit, so each fold holds one of them."""
    X, _ = simulate(10, seed=3)
    X = X[np.argsort(MODEL.predict(X).probability)]
    visits = pd.DataFrame(np.repeat(X, 30, axis=0), columns=DIABETES.names)
    visits["diabetes_pedigree_function"] += np.arange(300) * 1e-5
    patient = np.arange(300) // 30
    y = np.isin(patient, [2, 5, 6, 8, 9]).astype(int)

    def loss(**columns):
        adapted = recalibrate(MODEL, visits.assign(outcome=y, **columns), force=True)
        return adapted.card["performance"]["figures"]["log_loss"]["value"], adapted

    (by_row, adapted), (by_patient, _) = loss(), loss(patient_id=patient)
    assert by_row == pytest.approx(log_loss(y, adapted.predict(visits).probability), abs=0.003)
    assert by_patient > by_row + 0.01


@pytest.mark.parametrize("unit", ["log_odds", "probability"])
def test_a_calibrated_explanation_adds_up(unit):
    calibration, base = Calibration(-0.7, 1.4), 0.3
    contributions = np.array([[0.2, -0.05], [0.1, -0.1], [-0.2, 0.01]])
    new_base, new = calibration.explain(unit, base, contributions)
    link = logit if unit == "probability" else np.asarray
    assert link(new_base) == pytest.approx(-0.7 + 1.4 * link(base))
    answers = -0.7 + 1.4 * link(base + contributions.sum(axis=1))
    assert link(new_base + new.sum(axis=1)) == pytest.approx(answers)
    assert new[:, 0] / new[:, 1] == pytest.approx([-4, -1, -20])
    if unit == "probability":  # a row that is at the base has the factor of the slope there
        assert new[1, 0] == pytest.approx(0.1 * 1.4 * new_base * (1 - new_base) / 0.21, rel=1e-4)


def notes_on(rows, model=MODEL, **options):
    notes = recalibrate(model, rows, **options).card["notes"]
    return " ".join(note for note in notes if note.startswith("In recalibration: "))


def frame_of(X, y):
    return pd.DataFrame(X, columns=DIABETES.names).assign(outcome=y)


def test_many_bad_rows_stop_it_until_they_are_skipped():
    rows = frame_of(*simulate(1000, seed=1))
    rows.loc[:99, "glucose"] = np.nan
    with pytest.raises(InputError, match="skip_bad_rows=True"):
        recalibrate(MODEL, rows)
    assert "Skipped 100 of the rows" in notes_on(rows, skip_bad_rows=True)


def test_the_card_says_how_the_rows_were_taken():
    rows = frame_of(*simulate(3000, seed=1))
    balanced = rows.groupby("outcome").head(600)
    assert "taken to be a whole cohort" in notes_on(balanced)
    adapted = recalibrate(MODEL, balanced, prevalence=0.08, sensitivity=0.95)
    assert "a prevalence of 8%" in adapted.card["notes"][-1]
    assert adapted.card["notes"][: len(MODEL.card["notes"])] == MODEL.card["notes"]
    assert adapted.card["threshold"]["value"] == adapted.threshold
    assert adapted.card["performance"]["method"].startswith("5-fold cross-validation of the update")
    X, y = simulate(20_000, seed=2, prevalence=0.08)
    result = evaluate(adapted, X, labels=y)
    assert result["figures"]["observed_expected"]["value"] == pytest.approx(1, abs=0.1)
    assert result["figures"]["sensitivity"]["value"] == pytest.approx(0.95, abs=0.02)
    assert result["shifted"] == []


def test_the_card_says_if_the_model_was_trained_on_the_rows():
    own, other = (frame_of(*simulate(800, seed)) for seed in (1, 2))
    model = train("diabetes", own, options={"trees": 10})
    assert "trained on some of these rows" in notes_on(own, model)
    assert "trained on" not in notes_on(other, model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "isotonic"}, "must be one of intercept, slope, none"),
        ({"if_version": "0" * 12}, f"is version {MODEL.version}"),
        ({"prevalence": 0}, "prevalence= must be a share"),
        ({"prevalence": 1}, "prevalence= must be a share"),
        ({"method": "slope", "force": True}, "too unlike the model's risks"),
    ],
)
def test_what_cannot_be_done_is_named(options, message):
    X, y = simulate(500, seed=1)
    with pytest.raises(InputError, match=message):
        recalibrate(MODEL, X, labels=1 - y, **options)


def test_a_new_slope_raises_the_odds_ratios_to_its_power():
    model = load("breast-cancer")
    rows = pd.read_csv(io.BytesIO(bundled_rows("breast-cancer"))).drop(columns="diagnosis")
    truth = expit(0.5 * logit(model.predict(rows).probability.clip(1e-9, 1 - 1e-9)))
    y = np.random.default_rng(0).random(len(rows)) < truth
    child = recalibrate(model, rows, labels=np.where(y, "malignant", "benign"), method="slope")
    old, new = (
        np.array([each["odds_ratio"]["value"] for each in m.card["odds_ratios"]])
        for m in (model, child)
    )
    assert new == pytest.approx(old**child.calibration.slope, rel=0.01)
