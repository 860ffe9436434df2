"""Find the run of periods in which a model is off unlike in the others."""

import math
from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from medpredict.evaluation.groups import Group
from medpredict.ml.arrays import Floats, Ints
from medpredict.stats.evidence import MEAN_TOLERANCE, GoodnessOfFit, gap, sure_among
from medpredict.stats.sample import Sample
from medpredict.tables.dates import split_period

_FALSE_ALARMS = 0.015  # over all the runs that could be chosen

_Sides = list[list[Group]]  # a run of periods, and the others


class Change(NamedTuple):
    figure: str  # that should be 1
    when: str  # such as "from 2026-Q3 on"
    value: float  # then
    other_value: float  # and in the other periods
    latest: str  # the periods that are like the last one, such as "after 2026-Q2"
    may_be_pending: bool  # whether the last periods have too few cases


def find_change(fit: GoodnessOfFit, asked: Sequence[Group]) -> Change | None:
    for column, groups in groupby(asked, attrgetter("column")):
        periods = [group for group in groups if group.name[:1].isdigit()]
        periods = sorted(periods, key=attrgetter("name")) if split_period(column)[1] else []
        if len(periods) > 1:
            sure = sure_among(len(periods) * (len(periods) - 1) // 2, _FALSE_ALARMS)
            change = _change_in_slope(fit, periods, sure) or _change_in_mean(fit, periods, sure)
            if change:
                return change
    return None


def _change_in_mean(fit: GoodnessOfFit, periods: list[Group], sure: float) -> Change | None:
    """A run is a change if one correction for all periods would leave it surely off."""
    corrected = fit.recalibrated
    sides = _most_unlike_run(corrected, np.ones(len(corrected)), periods)
    left = [gap(corrected.where(_rows(side))) for side in sides]
    # The correction was fitted to both sides, so their residuals together measure one difference.
    is_sure = math.hypot(left[0].z, left[1].z) > sure
    if not is_sure or max(each.factor for each in left) < MEAN_TOLERANCE:
        return None
    gaps = [gap(fit.sample.where(_rows(side))) for side in sides]
    ratios = [each.observed / max(each.expected, 1e-12) for each in gaps]
    return _describe("observed/expected", ratios, sides, periods)


def _change_in_slope(fit: GoodnessOfFit, periods: list[Group], sure: float) -> Change | None:
    corrected = fit.recalibrated
    information = corrected.risk * (1 - corrected.risk) + 1e-12
    centred = corrected.log_odds - np.average(corrected.log_odds, weights=information)
    sides = _most_unlike_run(corrected, centred, periods)
    if not any(fit.slope_stays_wrong(_rows(side), sure) for side in sides):
        return None
    slopes = [GoodnessOfFit(fit.sample.where(_rows(side))).slope.value for side in sides]
    if not np.isfinite(slopes).all():
        return None
    return _describe("the calibration slope", slopes, sides, periods)._replace(may_be_pending=False)


def _describe(figure: str, values: list[float], sides: _Sides, periods: list[Group]) -> Change:
    """If both sides are runs, the one whose figure is further from 1 is named."""
    is_at_an_end = sides[0][0] is periods[0] or sides[0][-1] is periods[-1]
    own, other = (abs(math.log(max(value, 1e-12))) for value in values)
    if is_at_an_end and other > own:
        sides, values = sides[::-1], values[::-1]
    first, last = (sides[0][at].name.split()[0] for at in (0, -1))
    if sides[0][-1] is periods[-1]:
        when = f"from {first} on"
        return Change(figure, when, values[0], values[1], when, values[0] < values[1])
    when = f"in {first}" if first == last else f"from {first} to {last}"
    return Change(figure, when, values[0], values[1], f"after {last}", False)


def _rows(periods: list[Group]) -> Ints:
    return np.concatenate([period.rows for period in periods])


def _most_unlike_run(sample: Sample, term: Floats, periods: list[Group]) -> _Sides:
    """The run in which this term of a logistic regression differs most, by the score test."""
    scores = sample.weight * term * (sample.outcome - sample.risk)
    variances = (sample.weight * term) ** 2 * sample.risk * (1 - sample.risk) + 1e-12
    sums, weights = (
        np.cumsum([0, *(each[period.rows].sum() for period in periods)])
        for each in (scores, variances)
    )
    starts, stops = np.triu_indices(len(periods) + 1, 1)
    is_part = stops - starts < len(periods)
    starts, stops = starts[is_part], stops[is_part]
    share = (weights[stops] - weights[starts]) / weights[-1]
    excess = sums[stops] - sums[starts] - share * sums[-1]
    best = int((excess**2 / np.maximum(share * (1 - share), 1e-12)).argmax())
    start, stop = starts[best], stops[best]
    return [periods[start:stop], periods[:start] + periods[stop:]]
