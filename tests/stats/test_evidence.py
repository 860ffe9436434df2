"""The test of observed against expected, and the correction for few patients."""

import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import binom, norm, t

from medpredict.stats.evidence import bonferroni_z, mean_test
from medpredict.stats.intervals import small_sample_factor
from medpredict.stats.sample import Sample
from tests.evaluation.cohorts import (
    constant,
)


@pytest.mark.parametrize(("risk", "cases", "rows"), [(0.3, 40, 100), (0.02, 0, 150), (0.9, 5, 10)])
def test_the_gap_is_the_root_of_the_likelihood_ratio(risk, cases, rows):
    deviance = 2 * (binom.logpmf(cases, rows, cases / rows) - binom.logpmf(cases, rows, risk))
    expected = np.sign(cases / rows - risk) * deviance**0.5
    assert mean_test(constant(risk, cases, rows)) == pytest.approx((cases / rows, risk, expected))
    visits = constant(risk, 6 * cases, 6 * rows, patient=np.arange(6 * rows) // 6)
    assert mean_test(visits).z == pytest.approx(expected)


def test_visits_with_unrelated_outcomes_count_nearly_in_full():
    outcome = (np.random.default_rng(0).random(6000) < 0.35).astype(int)
    alone, visits = (
        Sample.of(np.full(6000, 0.3), outcome, p) for p in (None, np.arange(6000) // 3)
    )
    assert 0.95 < mean_test(visits).z / mean_test(alone).z < 1


def test_a_gap_in_a_case_control_sample_is_tested_at_their_own_odds():
    picked = constant(0.02, 50, 100, prevalence=0.04)
    as_drawn = expit(logit(0.02) - logit(0.04))
    removed = as_drawn * (1 - as_drawn) * 4 * 50 / 60  # since the number of cases is fixed
    expected = mean_test(constant(as_drawn, 50, 100)).z / (1 - removed) ** 0.5
    assert mean_test(picked) == pytest.approx((0.04, 0.02, expected))


def test_one_slip_does_not_disprove_a_certain_risk():
    assert 0 < mean_test(constant(0, 1, 500)).z < 2.7 < mean_test(constant(0, 2, 500)).z
    assert mean_test(constant(1, 498, 500)).z == pytest.approx(-mean_test(constant(0, 2, 500)).z)
    assert mean_test(constant(0.9, 60, 100)).factor == pytest.approx(4)
    assert bonferroni_z(10, 0.05) == pytest.approx(norm.isf(0.0025))
    assert bonferroni_z(0, 0.05) == pytest.approx(norm.isf(0.025))


def test_an_interval_that_rests_on_a_few_heavy_patients_is_students():
    """Equal influence leaves only Bessel's correction. 5 heavy among 100 give 2 / 0.19 freedoms."""
    influence = np.array([np.ones(100), 3.0 * (np.arange(100) < 5)])
    expected = np.sqrt(100 / 99) * np.array([1, t.ppf(0.975, 2 / 0.19) / norm.ppf(0.975)])
    assert small_sample_factor(influence) == pytest.approx(expected, rel=0.002)
