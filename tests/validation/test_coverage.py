import numpy as np
import pytest
from scipy.special import expit

from medpredict.validation.curves import calibration_curve
from medpredict.validation.figures import figures_of
from medpredict.validation.sample import Sample


def draw(rng, n, centre=-1):
    z = rng.normal(centre, 1.3, n)
    return Sample.of(expit(z), (rng.random(n) < expit(z - 0.3)).astype(int))


def test_95_percent_intervals_cover_93_to_97_percent():
    def figures(n):
        return np.array([list(f.values()) for f in figures_of([draw(rng, n)], 0.3).values()])

    rng = np.random.default_rng(0)
    truth = figures(1_000_000)[:, 0]
    runs = np.array([figures(600) for _ in range(2000)])
    coverage = ((runs[..., 1] <= truth) & (truth <= runs[..., 2])).mean(axis=0)
    assert coverage == pytest.approx(np.full(14, 0.95), abs=0.02)


def test_the_curve_has_detail_at_one_percent_prevalence():
    sample = draw(np.random.default_rng(1), 30_000, centre=-5.1)
    curve = calibration_curve(sample)
    assert sample.outcome.mean() < 0.012
    assert sum(point["predicted"] < 0.02 for point in curve) > 40
    truth = [expit(np.log(at["predicted"] / (1 - at["predicted"])) - 0.3) for at in curve]
    assert np.mean([at["low"] <= t <= at["high"] for at, t in zip(curve, truth, strict=True)]) > 0.8
