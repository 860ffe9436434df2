"""A quick, seeded version of the table that scripts/verdict_rates.py prints."""

import numpy as np
import pytest
from scipy.special import expit

from medpredict.stats.curves import calibration_curve
from medpredict.stats.sample import Sample
from scripts.verdict_rates import DESIGNS, Study


def draw(rng, n, centre=-1):
    z = rng.normal(centre, 1.3, n)
    return Sample.of(expit(z), (rng.random(n) < expit(z - 0.3)).astype(int))


@pytest.mark.parametrize("design", DESIGNS)
def test_a_perfect_model_is_seldom_condemned(design):
    studies = [Study(rows, p, design) for rows in (20, 100, 1000) for p in (0.02, 0.3)]
    assert sum(study.judge(40)["does_not_fit"] for study in studies) <= 0.05 * 240


@pytest.mark.parametrize("design", DESIGNS)
def test_a_perfect_model_fits_5000_patients(design):
    assert Study(25_000 if design == "visits" else 5000, 0.3, design).judge(40)["fits"] >= 37


@pytest.mark.parametrize("fault", ["slope", "mean"])
def test_a_wrong_model_does_not_pass(fault):
    studies = [Study(rows, 0.3, fault=fault) for rows in (400, 1000, 5000)]
    assert sum(study.judge(33)["fits"] for study in studies) <= 2


def test_a_group_that_is_off_is_found():
    assert Study(4000, 0.1, fault="group").judge(30)["subgroup_miscalibrated"] >= 27


def test_a_group_that_the_model_is_blind_to_is_found():
    assert Study(4000, 0.1, fault="blind").judge(30)["subgroup_poor_ranking"] >= 29


@pytest.mark.parametrize(
    "study", [Study(400, 0.3), Study(1700, 0.3, "visits"), Study(200, 0.3, "case-control")]
)
def test_intervals_cover(study):
    assert list(study.coverage(600).values()) == pytest.approx([0.95] * 14, abs=0.03)


def test_the_curve_has_detail_at_one_percent_prevalence():
    sample = draw(np.random.default_rng(1), 30_000, centre=-5.1)
    curve = calibration_curve(sample)
    assert sample.outcome.mean() < 0.012
    assert sum(point["predicted"] < 0.02 for point in curve) > 40
    truth = [expit(np.log(at["predicted"] / (1 - at["predicted"])) - 0.3) for at in curve]
    assert np.mean([at["low"] <= t <= at["high"] for at, t in zip(curve, truth, strict=True)]) > 0.8
