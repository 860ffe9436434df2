"""How sure it is that outcomes differ from their risks, and how many patients would settle it.

An evaluation makes many checks, and a normal interval is too narrow with a handful of cases. So a
fault also needs the likelihood-ratio test of `gap`, whose variance is the one that right risks
would have.
"""

import math
from collections.abc import Iterable
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from medpredict.ml.arrays import Floats, Ints
from medpredict.ml.solvers import sigmoid
from medpredict.stats import figures, regression
from medpredict.stats.curves import tenth_of
from medpredict.stats.intervals import Interval, Z
from medpredict.stats.privacy import FEWEST_PATIENTS
from medpredict.stats.sample import Sample

SURE = 2.7  # standard errors, which chance passes in 0.7% of samples

_FEWEST_EXPECTED = 0.05  # cases; so that one mislabelled row cannot disprove a risk of 0 or 1
_EVENTS_TO_TRUST = 10
_MOST_REMOVED = 0.9

ENOUGH_EVENTS = 100  # patients of each class (Collins, Ogundimu and Altman, 2016)
TOLERANCE = 1.25  # a factor on observed/expected and on the slope, in either direction
MEAN_TOLERANCE = 1.1  # the mean risk is held closer, since it is measured more precisely
LEAST_AUC = 0.6
# No model is trained or recalibrated if its AUC may be below this, or on fewer events than this.
USELESS_AUC = 0.55
FEWEST_EVENTS = 10

_NOTICEABLE = 1.05
_LEAST_GAP = 0.1  # of the prevalence; a smaller difference in a part of the rows does not matter
_CURVE_FALSE_ALARMS = 0.005
_POWER = 1.28  # standard errors to spare, for a chance of 90% that an interval falls inside
_LEAST_GROWTH = 1.5
_EVENTS_TO_MEASURE = 20  # With fewer, the measured standard errors are too noisy.


class Gap(NamedTuple):
    """The share that had the outcome, the mean risk, and their distance in standard errors."""

    observed: float
    expected: float
    z: float

    @property
    def factor(self) -> float:
        """The larger over the smaller, for the outcome or, if that is likely, for its absence."""
        pair = self.observed, self.expected
        low, high = sorted(pair if self.expected <= 0.5 else (1 - share for share in pair))
        return high / low if low > 0 else math.inf


def gap(sample: Sample) -> Gap:
    """Rows that were followed too briefly can still show that their risks are too low."""
    known = sample.judgeable
    observed, expected = known.average(known.outcome), known.mean_risk
    z = _standard_errors(known.as_drawn())
    z = z if sample.can_be_judged else max(z, 0)
    # With weights, a few heavy rows can point the other way, and then nothing is sure.
    return Gap(observed, expected, z if z * (observed - expected) > 0 else 0)


def _standard_errors(sample: Sample) -> float:
    observed, least = sample.average(sample.outcome), _FEWEST_EXPECTED / len(sample)
    expected = min(max(sample.mean_risk, least), 1 - least)
    # So many independent rows, all with the mean risk, would be as precise as this sample.
    variance = _variance_if_right(sample)
    rows = expected * (1 - expected) / variance if variance else sample.patients
    divergence = _x_log_ratio(observed, expected) + _x_log_ratio(1 - observed, 1 - expected)
    return math.copysign(math.sqrt(2 * rows * max(divergence, 0)), observed - expected)


def sure_among(checks: int, false_alarms: float) -> float:
    """The standard errors that chance passes, in any of so many checks, this often (Bonferroni)."""
    return -NormalDist().inv_cdf(false_alarms / (2 * max(checks, 1)))


def _variance_if_right(sample: Sample) -> float:
    """Of the observed share minus the mean risk, if the risks were right."""
    if sample.censoring:
        return _variance_if_right(sample.at_entry) * _cost_of_censoring(sample)
    share = sample.weight / sample.weight.sum()
    of_rows = share**2 * sample.risk * (1 - sample.risk)
    residuals = share * (sample.outcome - sample.risk)
    if sample.quotas and not sample.has_repeats:
        # The study's number of cases is fixed, which removes a part (Prentice and Pyke, 1979).
        removed = of_rows.sum() * len(sample) ** 2 * (1 / sample.quotas.rows).sum()
        return float(of_rows.sum() * (1 - (1 - _doubt(sample)) * min(removed, _MOST_REMOVED)))
    if not (sample.has_repeats and of_rows.any()):
        return float(of_rows.sum())

    # The residuals show how much repeat visits add. With few events they cannot, so the variance is
    # drawn towards its highest value, at which all of a patient's rows count as one.
    by_patient = np.bincount(sample.patient, residuals)
    measured = of_rows.sum() * max(by_patient @ by_patient / (residuals @ residuals), 1)
    highest = np.square(np.bincount(sample.patient, np.sqrt(of_rows))).sum()
    doubt = _doubt(sample)
    return float(doubt * highest + (1 - doubt) * measured)


def _cost_of_censoring(sample: Sample) -> float:
    """A factor on that variance. With few events, it is drawn towards its highest value."""
    risk, entry = sample.risk, sample.at_entry
    of_rows = max(entry.average(risk * (1 - risk)), 1e-300)
    heaviest = float(sample.weight.max())
    highest = heaviest + (heaviest - 1) * float(risk.var()) / of_rows
    if not sample.has_both_classes:
        return highest
    influence, rate = sample.mean(sample.outcome).influence, sample.average(sample.outcome)
    added = max(len(sample) * float(influence @ influence) / (rate * (1 - rate)) - 1, 0)
    measured = 1 + added * sample.mean_risk * (1 - sample.mean_risk) / of_rows
    return _doubt(sample) * highest + (1 - _doubt(sample)) * measured


def _doubt(sample: Sample) -> float:
    return _EVENTS_TO_TRUST / (_EVENTS_TO_TRUST + min(sample.patients_by_class))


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
        self.events = min(sample.patients_by_class)

    @cached_property
    def mean(self) -> Gap:
        return gap(self.sample)

    @cached_property
    def ratio(self) -> Interval:
        return figures.observed_expected(self.sample)

    @cached_property
    def slope(self) -> Interval:
        return regression.line(self.sample)[1]

    @property
    def mean_is_off(self) -> bool:
        return abs(self.mean.z) > SURE and _factor(self.ratio.value) > _NOTICEABLE

    @property
    def slope_is_off(self) -> bool:
        slope = self.slope
        is_sure = abs(slope.value - 1) > SURE * slope.standard_error
        return self.events >= FEWEST_EVENTS and is_sure and _factor(slope.value) > _NOTICEABLE

    @property
    def mean_is_wrong(self) -> bool:
        return self.mean_is_off and _is_beyond(self.ratio, MEAN_TOLERANCE)

    @property
    def slope_is_wrong(self) -> bool:
        return self.slope_is_off and _is_beyond(self.slope, TOLERANCE)

    @property
    def is_bent(self) -> bool:
        """Whether a range of risk would still be off after recalibration."""
        return bool(self.ranges_off(self.recalibrated))

    @cached_property
    def correction(self) -> tuple[float, float]:
        """The intercept that puts the mean risk right, and the slope if that is surely off."""
        intercept, slope = regression.update(self.sample, self.slope_is_off)
        return float(np.nan_to_num(intercept)), slope

    @cached_property
    def recalibrated(self) -> Sample:
        intercept, slope = self.correction
        return self.sample.with_risk(sigmoid(intercept + slope * self.sample.log_odds))

    def slope_stays_wrong(self, rows: Ints, sure: float) -> bool:
        """Whether these rows' slope would be wrong even if all rows were recalibrated."""
        part = GoodnessOfFit(self.recalibrated.where(rows))
        if part.events < _EVENTS_TO_MEASURE or not part.sample.can_be_judged:
            return False
        return part.slope_is_wrong and abs(part.slope.value - 1) > sure * part.slope.standard_error

    def ranges_off(self, sample: Sample) -> list[Gap]:
        """Checks each tenth of the rows, and each tenth of the scale."""
        deciles = np.quantile(sample.risk, np.arange(1, 10) / 10)
        bands = deciles.searchsorted(sample.risk), tenth_of(sample.risk)
        parts = [sample.where(band == at) for band in bands for at in np.unique(band)]
        gaps = [gap(part) for part in parts if part.patients >= 2 * FEWEST_PATIENTS]
        sure = sure_among(len(gaps), _CURVE_FALSE_ALARMS)
        return [g for g in gaps if abs(g.z) > sure and self._matters(g) and g.factor >= TOLERANCE]

    def _matters(self, part: Gap) -> bool:
        rarer = min(self.mean.observed, 1 - self.mean.observed)
        return abs(part.observed - part.expected) >= _LEAST_GAP * rarer

    def is_large(self, part: Sample, own: Gap) -> bool:
        is_surely_beyond = _is_beyond(figures.observed_expected(part), MEAN_TOLERANCE)
        return self._matters(own) and (is_surely_beyond or own.factor >= TOLERANCE)

    @property
    def is_enriched(self) -> bool:
        """Whether the rarer outcome is significantly commoner than predicted."""
        observed, expected, _ = self.mean
        return self.mean_is_off and (observed > expected) == (expected < 0.5)


def _factor(value: float) -> float:
    """How far a figure that should be 1 is from it."""
    return max(value, 1 / value) if value > 0 else math.inf


def _is_beyond(figure: Interval, tolerance: float) -> bool:
    return figure.low > tolerance or figure.high < 1 / tolerance


def is_shown_within(figure: Interval, closest: float) -> bool:
    """Whether its interval lies within the tolerance, and its value within this factor of 1."""
    is_within = figure.low >= 1 / TOLERANCE and figure.high <= TOLERANCE
    return is_within and _factor(figure.value) <= closest


def is_surely_under_half(share: Interval, other: Interval, sure: float) -> bool:
    """For two independent shares, from their own intervals (Zou and Donner, 2008)."""
    margin = math.hypot(share.high - share.value, (other.value - other.low) / 2)
    return share.value + margin * sure / Z < other.value / 2


def patients_to_fit(sample: Sample, ratio: Interval, slope: Interval) -> int:
    """So many would show a fit about nine times in ten, if the risks were right."""
    events = min(sample.patients_by_class)
    if events >= _EVENTS_TO_MEASURE and math.isfinite(slope.value):
        error = max(ratio.standard_error / ratio.value, slope.standard_error)
    else:
        error = _error_if_right(sample)
    growth = max(_growth(error, 1 - 1 / TOLERANCE), ENOUGH_EVENTS / max(events, 1))
    return _round_up(sample.patients * growth)


def patients_to_settle(sample: Sample, off: Iterable[tuple[Interval, float]]) -> int:
    """So many would put each figure on one side of its tolerance, if it stayed where it is."""
    growths = []
    for figure, tolerance in off:
        bound = tolerance if figure.value > 1 else 1 / tolerance
        growths.append(_growth(figure.standard_error, max(abs(figure.value - bound), 0.02)))
    return _round_up(sample.patients * max(growths))


def _growth(error: float, margin: float) -> float:
    """The factor on the patients that puts an interval within this margin."""
    return max(_LEAST_GROWTH, (error * (Z + _POWER) / margin) ** 2)


def _error_if_right(sample: Sample) -> float:
    """The larger standard error of the two figures, from the risks alone and a row a patient."""
    information: Floats = sample.risk * (1 - sample.risk)
    total = sample.patients * sample.average(information)
    if not total:
        return 0
    centre = sample.average(information * sample.log_odds) / sample.average(information)
    spread = sample.patients * sample.average(information * (sample.log_odds - centre) ** 2)
    of_ratio = math.sqrt(total) / (sample.patients * sample.average(sample.risk))
    return max(of_ratio, 1 / math.sqrt(spread) if spread > 1e-9 else 0)


def _round_up(count: float) -> int:
    """To two significant digits."""
    step = 10 ** max(math.floor(math.log10(count)) - 1, 0)
    return int(math.ceil(count / step) * step)
