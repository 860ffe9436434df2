"""How sure it is that some rows' outcomes differ from their risks, even if the rows are few.

An evaluation makes many checks, and a normal interval is too narrow with a handful of cases. So
each finding also needs this likelihood-ratio test, whose variance is the one that right risks
would have.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from medpredict.validation.sample import Sample

SURE = 2.7  # standard errors, which chance passes in 0.7% of samples

_FEWEST_EXPECTED = 0.05  # cases; so that one mislabelled row cannot disprove a risk of 0 or 1
_EVENTS_TO_TRUST = 10
_MOST_REMOVED = 0.9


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
