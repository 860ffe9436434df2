"""How precise a validation must be, and how many patients like these that would take."""

import math
from collections.abc import Iterable

from medpredict.ml.arrays import Floats
from medpredict.validation.intervals import Interval, Z
from medpredict.validation.sample import Sample

ENOUGH_EVENTS = 100  # patients of each class (Collins, Ogundimu and Altman, 2016)
TOLERANCE = 1.25  # a factor on observed/expected and on the slope, in either direction

_POWER = 1.28  # standard errors to spare, for a chance of 90% that an interval falls inside
_LEAST_GROWTH = 1.5
_EVENTS_TO_MEASURE = 20  # With fewer, the measured standard errors are too noisy.


def patients_to_fit(sample: Sample, ratio: Interval, slope: Interval) -> int:
    """So many would show a fit about nine times in ten, if the risks were right."""
    events = min(sample.patients_by_class)
    if events >= _EVENTS_TO_MEASURE and math.isfinite(slope.value):
        error = max(ratio.standard_error / ratio.value, slope.standard_error)
    else:
        error = _error_if_right(sample)
    growth = max(_growth(error, 1 - 1 / TOLERANCE), ENOUGH_EVENTS / max(events, 1))
    return _round_up(sample.patients * growth)


def patients_to_settle(sample: Sample, figures: Iterable[tuple[Interval, float]]) -> int:
    """So many would put each figure on one side of its tolerance, if it stayed where it is."""
    growths = []
    for figure, tolerance in figures:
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
