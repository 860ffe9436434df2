"""Change-point detection: find consecutive periods whose calibration differs from the rest."""

import math
from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from medpredict.evaluation.groups import Group
from medpredict.ml.arrays import Floats, Ints
from medpredict.stats.evidence import MEAN_TOLERANCE, GoodnessOfFit, bonferroni_z, mean_test
from medpredict.stats.sample import Sample
from medpredict.tables.dates import split_period

_FALSE_ALARMS = 0.015  # the family-wise error rate over all runs of consecutive periods

_Sides = list[list[Group]]  # a run of consecutive periods, and the other periods


class Change(NamedTuple):
    figure: str  # the name of a figure that should be 1
    when: str  # such as "from 2026-Q3 on"
    value: float  # in those periods
    other_value: float  # in the other periods
    latest: str  # the periods that are like the last one, such as "after 2026-Q2"
    may_be_pending: bool  # whether the last periods have too few cases


def find_change(fit: GoodnessOfFit, asked: Sequence[Group]) -> Change | None:
    for column, groups in groupby(asked, attrgetter("column")):
        periods = [group for group in groups if group.name[:1].isdigit()]
        _, unit = split_period(column)
        if not unit or len(periods) < 2:
            continue
        periods.sort(key=attrgetter("name"))
        critical_z = bonferroni_z(math.comb(len(periods), 2), _FALSE_ALARMS)
        for find in (_change_in_slope, _change_in_mean):
            if change := find(fit, periods, critical_z):
                return change
    return None


def _change_in_mean(fit: GoodnessOfFit, periods: list[Group], critical_z: float) -> Change | None:
    """A run is a change if recalibrating all periods together would leave it significantly off."""
    corrected = fit.recalibrated
    sides = _most_different_run(corrected, np.ones(len(corrected)), periods)
    inside, outside = (mean_test(corrected.where(_rows(side))) for side in sides)
    # The correction was fitted to both sides, so their residuals together measure one difference.
    is_significant = math.hypot(inside.z, outside.z) > critical_z
    if not is_significant or max(inside.factor, outside.factor) < MEAN_TOLERANCE:
        return None
    tests = [mean_test(fit.sample.where(_rows(side))) for side in sides]
    ratios = [each.observed / max(each.expected, 1e-12) for each in tests]
    return _describe("observed/expected", ratios, sides, periods)


def _change_in_slope(fit: GoodnessOfFit, periods: list[Group], critical_z: float) -> Change | None:
    corrected = fit.recalibrated
    information = corrected.risk * (1 - corrected.risk) + 1e-12
    centred = corrected.log_odds - np.average(corrected.log_odds, weights=information)
    sides = _most_different_run(corrected, centred, periods)
    if not any(fit.slope_stays_wrong(_rows(side), critical_z) for side in sides):
        return None
    parts = [fit.sample.where(_rows(side)) for side in sides]
    slopes = [GoodnessOfFit(part).slope.value for part in parts]
    if not np.isfinite(slopes).all():
        return None
    return _describe("the calibration slope", slopes, sides, periods)._replace(may_be_pending=False)


def _describe(figure: str, values: list[float], sides: _Sides, periods: list[Group]) -> Change:
    """If both sides are consecutive periods, name the side whose figure is further from 1."""
    (run, rest), (value, other) = sides, values
    is_at_an_end = run[0] is periods[0] or run[-1] is periods[-1]
    own_distance, other_distance = np.abs(np.log(np.maximum(values, 1e-12)))
    if is_at_an_end and other_distance > own_distance:
        run, value, other = rest, other, value
    first, last = run[0].name.split()[0], run[-1].name.split()[0]  # without "and rarer values"
    if run[-1] is periods[-1]:
        when = f"from {first} on"
        return Change(figure, when, value, other, latest=when, may_be_pending=value < other)
    when = f"in {first}" if first == last else f"from {first} to {last}"
    return Change(figure, when, value, other, latest=f"after {last}", may_be_pending=False)


def _rows(periods: list[Group]) -> Ints:
    return np.concatenate([period.rows for period in periods])


def _most_different_run(sample: Sample, term: Floats, periods: list[Group]) -> _Sides:
    """The run in which this term of a logistic regression differs most, by the score test."""
    weighted = sample.weight * term
    scores = weighted * (sample.outcome - sample.risk)
    variances = weighted**2 * sample.risk * (1 - sample.risk) + 1e-12
    score_sums = np.cumsum([0, *(scores[period.rows].sum() for period in periods)])
    variance_sums = np.cumsum([0, *(variances[period.rows].sum() for period in periods)])
    # Every run of consecutive periods, except the run of all of them.
    starts, stops = np.triu_indices(len(periods) + 1, 1)
    is_part = stops - starts < len(periods)
    starts, stops = starts[is_part], stops[is_part]
    share = (variance_sums[stops] - variance_sums[starts]) / variance_sums[-1]
    excess = score_sums[stops] - score_sums[starts] - share * score_sums[-1]
    statistic = excess**2 / np.maximum(share * (1 - share), 1e-12)
    best = statistic.argmax()
    start, stop = starts[best], stops[best]
    return [periods[start:stop], periods[:start] + periods[stop:]]
