"""The tests on censored follow-up have their stated error rates."""

import numpy as np
import pytest
from scipy.special import expit

from medpredict.stats.censoring import Censoring
from medpredict.stats.evidence import mean_test
from medpredict.stats.sample import Sample


def draw(rng, rows, centre=-1, dependence=0):
    """Right risks, within a horizon of 1. With `dependence`, high risks are censored sooner."""
    z = rng.normal(centre, 1.3, rows)
    is_case = rng.random(rows) < expit(z)
    ends = np.where(is_case, rng.random(rows), 1)
    lost = rng.exponential(np.exp(-dependence * (z - centre)))
    censoring = Censoring(np.minimum(ends, lost), lost < ends, np.zeros(rows, np.intp))
    return expit(z), (is_case & (lost >= ends)).astype(int), censoring


@pytest.mark.parametrize("centre", [-2, 0.5])
def test_the_gap_of_right_risks_is_standard_normal(centre):
    rng = np.random.default_rng(0)
    draws = (draw(rng, 1500, centre) for _ in range(400))
    z = [mean_test(Sample.of(risk, y).censored(censoring)).z for risk, y, censoring in draws]
    assert (np.mean(z), np.std(z)) == pytest.approx((0, 1), abs=0.1)


@pytest.mark.parametrize(
    ("dependence", "least", "most"), [(0, 0, 0.01), (0.1, 0.3, 0.7), (0.25, 0.99, 1)]
)
def test_strata_are_made_only_if_censoring_depends_on_the_risk(dependence, least, most):
    """At 0.1, Cox's test expects 0.1 * 1.3 * sqrt(650 censored) = 3.3 standard errors."""
    rng = np.random.default_rng(0)
    draws = (draw(rng, 1200, dependence=dependence) for _ in range(200))
    strata = [censoring.by_risk(risk).stratum for risk, _, censoring in draws]
    assert least <= np.mean([each.any() for each in strata]) <= most
    assert all(np.ptp(np.bincount(each)) <= 1 for each in strata)


def test_a_part_too_small_for_its_strata_pools_them():
    risk, _, censoring = draw(np.random.default_rng(0), 3000, dependence=0.25)
    divided = censoring.by_risk(risk)
    assert divided.where(np.arange(1500)).stratum.max() == 4
    assert not divided.where(np.arange(60)).stratum.any()
