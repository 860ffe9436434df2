"""Tests of calibration, and the sample size that would settle them.

An evaluation makes many checks, and a normal interval is too narrow with a handful of cases. So a
fault must also pass the likelihood-ratio test in `mean_test`. Its variance is that under the null
hypothesis, which is that the risks are calibrated.
"""

import math
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from medpredict.ml.arrays import Floats, Ints
from medpredict.ml.solvers import sigmoid
from medpredict.stats import figures, regression
from medpredict.stats.curves import TENTHS
from medpredict.stats.intervals import Interval, Z
from medpredict.stats.privacy import FEWEST_PATIENTS
from medpredict.stats.sample import Sample

CRITICAL_Z = 2.7  # the critical z of a single test, for a two-sided p of 0.007

ENOUGH_EVENTS = 100  # patients of each class (Collins, Ogundimu and Altman, 2016)
TOLERANCE = 1.25  # a factor on observed/expected and on the slope, in either direction
MEAN_TOLERANCE = 1.1  # The mean risk is held closer, since it is measured more precisely.
LEAST_AUC = 0.6
# No model is trained or recalibrated if its AUC may be below this, or on fewer events than this.
USELESS_AUC = 0.55
FEWEST_EVENTS = 10

_FEWEST_EXPECTED = 0.05  # cases, so that one mislabelled row cannot disprove a risk of 0 or 1
_EVENTS_TO_TRUST = 10  # With this many, an estimated variance counts as much as its upper bound.
_MOST_REMOVED = 0.9  # of the variance, by case-control sampling
_NOTICEABLE = 1.05  # A figure within this factor of 1 is never reported as off.
_LEAST_DIFFERENCE = 0.1  # of the prevalence; less does not matter in a group or a range of risk
_LEAST_RANGE = 2 * FEWEST_PATIENTS  # A range of risk with fewer patients is not tested.
_CURVE_FALSE_ALARMS = 0.005  # the family-wise error rate over all ranges of risk
_Z_POWER = 1.28  # for a power of 90%
_LEAST_GROWTH = 1.5  # A suggested sample size is at least this multiple of the present one.
_EVENTS_TO_MEASURE = 20  # With fewer, the estimated standard errors are too noisy.


class MeanTest(NamedTuple):
    """The observed rate, the mean risk, and the z statistic of their difference."""

    observed: float
    expected: float
    z: float

    @property
    def factor(self) -> float:
        """The larger over the smaller. Above a mean risk of 50%, it compares their complements."""
        if self.expected <= 0.5:
            low, high = sorted([self.observed, self.expected])
        else:
            low, high = sorted([1 - self.observed, 1 - self.expected])
        return high / low if low > 0 else math.inf


def mean_test(sample: Sample) -> MeanTest:
    """Test the observed rate against the mean risk."""
    known = sample.judgeable
    observed, expected = known.observed_rate, known.mean_risk
    z = _likelihood_ratio_z(known.as_drawn())
    if not sample.can_be_judged:  # Short follow-up can show only that the risks are too low.
        z = max(z, 0)
    if z * (observed - expected) <= 0:  # A few heavily weighted rows can reverse the sign.
        z = 0
    return MeanTest(observed, expected, z)


def _likelihood_ratio_z(sample: Sample) -> float:
    """The signed root of the binomial deviance, at the effective sample size."""
    observed = sample.observed_rate
    least = _FEWEST_EXPECTED / len(sample)
    expected = min(max(sample.mean_risk, least), 1 - least)
    variance = _null_variance(sample)
    size = expected * (1 - expected) / variance if variance else sample.patients
    divergence = _x_log_ratio(observed, expected) + _x_log_ratio(1 - observed, 1 - expected)
    deviance = 2 * size * max(divergence, 0)
    return math.copysign(math.sqrt(deviance), observed - expected)


def bonferroni_z(checks: int, false_alarms: float) -> float:
    """The two-sided critical z for this many tests and family-wise error rate (Bonferroni)."""
    return -NormalDist().inv_cdf(false_alarms / (2 * max(checks, 1)))


def _null_variance(sample: Sample) -> float:
    """The variance of the observed rate minus the mean risk, if the risks are calibrated."""
    if sample.censoring:
        return _null_variance(sample.at_entry) * _censoring_inflation(sample)
    share = sample.weight / sample.weight.sum()
    of_rows = share**2 * sample.risk * (1 - sample.risk)
    independent = float(of_rows.sum())
    if sample.has_repeats and independent:
        # The residuals show how much repeat visits add. At most, a patient's rows count as one.
        residuals = share * (sample.outcome - sample.risk)
        by_patient = np.bincount(sample.patient, residuals)
        design_effect = max(by_patient @ by_patient / (residuals @ residuals), 1)
        spreads = np.bincount(sample.patient, np.sqrt(of_rows))
        return _shrunk(sample, independent * design_effect, highest=float(spreads @ spreads))
    if sample.case_control:
        # Fixing the number of cases removes a part of the variance (Prentice and Pyke, 1979).
        removed = independent * len(sample) ** 2 * sum(1 / sample.case_control.rows)
        return independent * _shrunk(sample, 1 - min(removed, _MOST_REMOVED), highest=1)
    return independent


def _censoring_inflation(sample: Sample) -> float:
    """The factor by which censoring raises that variance."""
    risk, mean_risk = sample.risk, sample.mean_risk
    of_rows = max(sample.at_entry.average(risk * (1 - risk)), 1e-300)
    heaviest = float(sample.weight.max())
    between_rows = float(risk.var())
    highest = heaviest + (heaviest - 1) * between_rows / of_rows
    if not sample.has_both_classes:
        return highest
    rate, influence = sample.mean(sample.outcome)
    uncensored_variance = rate * (1 - rate) / len(sample)
    added = max(float(influence @ influence) / uncensored_variance - 1, 0)
    estimate = 1 + added * mean_risk * (1 - mean_risk) / of_rows
    return _shrunk(sample, estimate, highest)


def _shrunk(sample: Sample, estimate: float, highest: float) -> float:
    """Shrink an estimate of variance towards its upper bound, more so the fewer the events."""
    shrinkage = _EVENTS_TO_TRUST / (_EVENTS_TO_TRUST + sample.events)
    return float(shrinkage * highest + (1 - shrinkage) * estimate)


def _x_log_ratio(x: float, y: float) -> float:
    return x * math.log(x / y) if x > 0 else 0


class GoodnessOfFit:
    """How a sample's risks differ from its outcomes.

    A figure is *off* if it is significantly different from 1, even by little, and *wrong* if it is
    also significantly beyond its tolerance.
    """

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        self.auc = figures.cautious_auc(sample)

    @cached_property
    def mean(self) -> MeanTest:
        return mean_test(self.sample)

    @property
    def ratio(self) -> Interval:
        return figures.observed_expected(self.sample)

    @property
    def slope(self) -> Interval:
        return regression.line(self.sample)[1]

    @property
    def mean_is_off(self) -> bool:
        return abs(self.mean.z) > CRITICAL_Z and _factor(self.ratio.value) > _NOTICEABLE

    @property
    def slope_is_off(self) -> bool:
        is_significant = self.sample.events >= FEWEST_EVENTS and self._slope_differs(CRITICAL_Z)
        return is_significant and _factor(self.slope.value) > _NOTICEABLE

    def _slope_differs(self, critical_z: float) -> bool:
        """Wald's test against a slope of 1."""
        return abs(self.slope.value - 1) > critical_z * self.slope.standard_error

    @property
    def mean_is_wrong(self) -> bool:
        return self.mean_is_off and _is_beyond(self.ratio, MEAN_TOLERANCE)

    @property
    def slope_is_wrong(self) -> bool:
        return self.slope_is_off and _is_beyond(self.slope, TOLERANCE)

    @property
    def is_nonlinear(self) -> bool:
        """Whether a range of risk would still be off after recalibration."""
        return bool(self.ranges_off(self.recalibrated))

    @cached_property
    def correction(self) -> tuple[float, float]:
        """The intercept and the slope of a recalibration. The slope is 1 unless it is off."""
        intercept, slope = regression.update(self.sample, self.slope_is_off)
        return float(np.nan_to_num(intercept)), slope

    @cached_property
    def recalibrated(self) -> Sample:
        intercept, slope = self.correction
        return self.sample.with_risk(sigmoid(intercept + slope * self.sample.log_odds))

    def slope_stays_wrong(self, rows: Ints, critical_z: float) -> bool:
        """Whether these rows' slope would be wrong even if all rows were recalibrated."""
        part = GoodnessOfFit(self.recalibrated.where(rows))
        if part.sample.events < _EVENTS_TO_MEASURE or not part.sample.can_be_judged:
            return False
        return part.slope_is_wrong and part._slope_differs(critical_z)

    def ranges_off(self, sample: Sample) -> list[Sample]:
        """The miscalibrated ranges of risk, the most significant first.

        It tests each decile of the rows, and each band of 10%, such as 20% to 30%.
        """
        risks = sample.sorted_risk
        deciles = np.split(sample.order, risks.searchsorted(np.quantile(risks, TENTHS), "right"))
        bands = np.split(sample.order, risks.searchsorted(TENTHS))
        ranges = [rows for rows in deciles + bands if sample.count_patients(rows) >= _LEAST_RANGE]
        critical_z = bonferroni_z(len(ranges), _CURVE_FALSE_ALARMS)
        off = []
        for part in map(sample.where, ranges):
            own = mean_test(part)
            if abs(own.z) > critical_z and self._matters(own) and own.factor >= TOLERANCE:
                off.append(part)
        return sorted(off, key=lambda part: -abs(mean_test(part).z))

    def _matters(self, part: MeanTest) -> bool:
        rarer = min(self.mean.observed, 1 - self.mean.observed)
        return abs(part.observed - part.expected) >= _LEAST_DIFFERENCE * rarer

    def is_large(self, part: Sample, own: MeanTest) -> bool:
        """Whether a group's mean risk is off by enough to matter. `own` is its `mean_test`."""
        is_beyond = _is_beyond(figures.observed_expected(part), MEAN_TOLERANCE)
        return self._matters(own) and (is_beyond or own.factor >= TOLERANCE)

    @property
    def is_enriched(self) -> bool:
        """Whether the rarer outcome is significantly commoner than predicted."""
        observed, expected, _ = self.mean
        return self.mean_is_off and (observed > expected) == (expected < 0.5)


def _factor(value: float) -> float:
    """The factor by which a value differs from 1, in either direction."""
    return max(value, 1 / value) if value > 0 else math.inf


def _is_beyond(figure: Interval, tolerance: float) -> bool:
    """Whether the whole interval lies outside this factor of 1."""
    return figure.low > tolerance or figure.high < 1 / tolerance


def is_shown_within(figure: Interval, closest: float) -> bool:
    """Whether its interval lies within the tolerance, and its value within this factor of 1."""
    is_within = figure.low >= 1 / TOLERANCE and figure.high <= TOLERANCE
    return is_within and _factor(figure.value) <= closest


def is_under_half(share: Interval, other: Interval, critical_z: float) -> bool:
    """Whether a share is significantly under half of an independent one (Zou and Donner, 2008)."""
    margin = math.hypot(share.high - share.value, (other.value - other.low) / 2)
    return share.value + margin * critical_z / Z < other.value / 2


def patients_to_fit(fit: GoodnessOfFit) -> int:
    """The sample size that has 90% power to show a fit, if the risks are calibrated."""
    sample, events = fit.sample, fit.sample.events
    if events >= _EVENTS_TO_MEASURE and math.isfinite(fit.slope.value):
        error = max(fit.ratio.standard_error / fit.ratio.value, fit.slope.standard_error)
    else:
        error = _null_standard_error(sample)
    growth = max(_growth(error, 1 - 1 / TOLERANCE), ENOUGH_EVENTS / max(events, 1))
    return _round_up(sample.patients * growth)


def patients_to_settle(fit: GoodnessOfFit) -> int:
    """The sample size that would put each figure that is off on one side of its tolerance."""
    growths = []
    if fit.mean_is_off:
        growths.append(_growth_to_settle(fit.ratio, MEAN_TOLERANCE))
    if fit.slope_is_off:
        growths.append(_growth_to_settle(fit.slope, TOLERANCE))
    return _round_up(fit.sample.patients * max(growths))


def _growth_to_settle(figure: Interval, tolerance: float) -> float:
    bound = tolerance if figure.value > 1 else 1 / tolerance
    return _growth(figure.standard_error, max(abs(figure.value - bound), 0.02))


def _growth(error: float, margin: float) -> float:
    """The factor on the sample size that narrows an interval to within this margin."""
    needed_error = margin / (Z + _Z_POWER)
    return max(_LEAST_GROWTH, (error / needed_error) ** 2)


def _null_standard_error(sample: Sample) -> float:
    """The larger standard error of O/E and the slope, by Fisher information at a row a patient."""
    variances: Floats = sample.risk * (1 - sample.risk)
    variance = sample.average(variances)
    if not variance:
        return 0
    of_ratio = math.sqrt(variance / sample.patients) / sample.average(sample.risk)
    centred = sample.log_odds - sample.average(variances * sample.log_odds) / variance
    information = sample.patients * sample.average(variances * centred**2)
    of_slope = 1 / math.sqrt(information) if information > 1e-9 else 0
    return max(of_ratio, of_slope)


def _round_up(count: float) -> int:
    """Round up to two significant digits."""
    exponent = math.floor(math.log10(count))
    step = 10 ** max(exponent - 1, 0)
    return int(math.ceil(count / step) * step)
