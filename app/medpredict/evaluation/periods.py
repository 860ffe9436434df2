"""Find the run of periods in which a model is off unlike in the others."""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from medpredict.evaluation.groups import Group
from medpredict.stats import figures
from medpredict.stats.evidence import MEAN_TOLERANCE, GoodnessOfFit, gap, sure_among
from medpredict.stats.sample import Sample
from medpredict.tables.dates import split_period

_FALSE_ALARMS = 0.015  # over all the runs that could be chosen


class Change(NamedTuple):
    when: str  # such as "from 2026-Q3 on"
    is_current: bool  # whether it lasts to the latest period
    ratio: float  # observed/expected then
    other_ratio: float  # and in the other periods


def find_change(fit: GoodnessOfFit, asked: Sequence[Group]) -> Change | None:
    for column, groups in groupby(asked, attrgetter("column")):
        periods = [group for group in groups if group.name[:1].isdigit()]
        periods = sorted(periods, key=attrgetter("name")) if split_period(column)[1] else []
        if len(periods) > 1 and (change := _change_in(fit, periods)):
            return change
    return None


def _change_in(fit: GoodnessOfFit, periods: list[Group]) -> Change | None:
    """A run is a change if one correction for all periods would leave it surely off."""
    sample, corrected, count = fit.sample, fit.recalibrated, len(periods)
    start, stop = _most_unlike_run(corrected, periods)
    sides = [periods[start:stop], periods[:start] + periods[stop:]]
    rows = [np.concatenate([period.rows for period in side]) for side in sides]
    left = [gap(corrected.where(each)) for each in rows]
    # The correction was fitted to both sides, so their residuals together measure one difference.
    is_sure = np.hypot(left[0].z, left[1].z) > sure_among(count * (count - 1) // 2, _FALSE_ALARMS)
    if not is_sure or max(each.factor for each in left) < MEAN_TOLERANCE:
        return None

    parts = [sample.where(each).judgeable for each in rows]
    is_at_an_end = start == 0 or stop == count
    if is_at_an_end and gap(parts[1]).factor > gap(parts[0]).factor:  # The other side is worse.
        sides, parts = sides[::-1], parts[::-1]
    first, last = (sides[0][at].name.split()[0] for at in (0, -1))
    is_current = sides[0][-1] is periods[-1]
    when = f"in {first}" if first == last else f"from {first} to {last}"
    ratios = (figures.observed_expected(part).value for part in parts)
    return Change(f"from {first} on" if is_current else when, is_current, *ratios)


def _most_unlike_run(sample: Sample, periods: list[Group]) -> tuple[int, int]:
    """The start and the stop of the run whose residuals differ most from the rest's."""
    residuals = sample.weight * (sample.outcome - sample.risk)
    variances = sample.weight**2 * sample.risk * (1 - sample.risk) + 1e-12
    sums, weights = (
        np.cumsum([0, *(each[period.rows].sum() for period in periods)])
        for each in (residuals, variances)
    )
    starts, stops = np.triu_indices(len(periods) + 1, 1)
    is_part = stops - starts < len(periods)
    starts, stops = starts[is_part], stops[is_part]
    share = (weights[stops] - weights[starts]) / weights[-1]
    excess = sums[stops] - sums[starts] - share * sums[-1]
    best = int((excess**2 / np.maximum(share * (1 - share), 1e-12)).argmax())
    return int(starts[best]), int(stops[best])
