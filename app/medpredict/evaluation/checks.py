"""The checks of a sample. docs/validation.md gives each rule, and how often it errs.

A fault is found only if it is both large and sure, so a model that fits raises no alarm on few
rows or on very many. And a fit has to be earned: until the intervals lie inside the tolerances,
the finding is `imprecise`.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from medpredict.errors import percent
from medpredict.evaluation.verdict import Code
from medpredict.ml.arrays import Ints
from medpredict.ml.solvers import sigmoid
from medpredict.stats import figures, regression
from medpredict.stats.curves import tenth_of
from medpredict.stats.evidence import (
    ENOUGH_EVENTS,
    SURE,
    TOLERANCE,
    Gap,
    gap,
    patients_to_fit,
    patients_to_settle,
    sure_among,
)
from medpredict.stats.intervals import Interval, Z
from medpredict.stats.privacy import FEWEST_PATIENTS
from medpredict.stats.sample import Sample

LEAST_AUC = 0.6
# No model is trained or recalibrated if its AUC may be below this, or on fewer events than this.
USELESS_AUC = 0.55
FEWEST_EVENTS = 10

_MEAN_TOLERANCE = 1.1  # the mean risk is held closer, since it is measured more precisely
_NOTICEABLE = 1.05
_REVERSED_AUC = 0.4
_LEAST_GAP = 0.1  # of the prevalence; a smaller difference in a part of the rows does not matter
_CURVE_FALSE_ALARMS, _GROUP_FALSE_ALARMS = 0.005, 0.015
_MOST_NAMED = 3


class Group(NamedTuple):
    column: str
    name: str
    rows: Ints


class Checks:
    def __init__(
        self, sample: Sample, threshold: float | None, groups: Sequence[Group] = ()
    ) -> None:
        """With no `threshold`, nobody has said that they act on one, so no harm is looked for."""
        self._sample, self._threshold, self._groups = sample, threshold, groups
        self._auc = cautious_auc(sample)
        self.events = min(sample.patients_by_class)

    @cached_property
    def mean(self) -> Gap:
        return gap(self._sample)

    @cached_property
    def _ratio(self) -> Interval:
        return figures.observed_expected(self._sample)

    @cached_property
    def _slope(self) -> Interval:
        return regression.line(self._sample)[1]

    def findings(self) -> dict[Code, str]:
        if looks_reversed(self._auc):  # Every other fault would only follow from it.
            return {
                "labels_reversed": f"The AUC is {self._auc.value:.2f}, well below chance: the "
                "cases get the lower risks. Check which label means the disease."
            }
        if self._sample.in_points:
            return self._of_points()
        groups_off, groups_in_doubt = self._off_in_groups()
        faults: dict[Code, list[str]] = {
            "poor_ranking": list(self._poor_ranking()),
            "miscalibrated": list(self._miscalibration()) or self._off_along_the_curve(),
            "subgroup_miscalibrated": groups_off,
            "no_net_benefit": list(self._harm()),
        }
        doubts: dict[Code, list[str]] = {"few_events": list(self._few_events())}
        if not faults["miscalibrated"]:
            doubts["slightly_miscalibrated"] = list(self._slight_miscalibration())
        if not any(faults.values()):
            doubts["subgroup_doubtful"] = groups_in_doubt
            doubts["imprecise"] = list(self._imprecision())
        return {code: " ".join(found) for code, found in (faults | doubts).items() if found}

    def _of_points(self) -> dict[Code, str]:
        found: dict[Code, Iterable[str]] = {
            "poor_ranking": self._poor_ranking(),
            "ranking_only": [
                "Points are not probabilities, so they cannot be compared with how often the "
                "outcome occurred, and no fit can be shown."
            ],
            "few_events": self._few_events(),
        }
        return {code: text for code, each in found.items() if (text := " ".join(each))}

    @property
    def mean_is_off(self) -> bool:
        """Whether the mean risk is surely wrong, even if by little."""
        return abs(self.mean.z) > SURE and _factor(self._ratio.value) > _NOTICEABLE

    @property
    def slope_is_off(self) -> bool:
        slope = self._slope
        is_sure = abs(slope.value - 1) > SURE * slope.standard_error
        return self.events >= FEWEST_EVENTS and is_sure and _factor(slope.value) > _NOTICEABLE

    @property
    def mean_is_wrong(self) -> bool:
        return self.mean_is_off and _is_beyond(self._ratio, _MEAN_TOLERANCE)

    @property
    def slope_is_wrong(self) -> bool:
        return self.slope_is_off and _is_beyond(self._slope, TOLERANCE)

    @property
    def is_bent(self) -> bool:
        """Whether a stretch of the curve would still be off after recalibration."""
        return bool(self._stretches_off(self._recalibrated))

    @cached_property
    def correction(self) -> tuple[float, float]:
        """The intercept that puts the mean risk right, and the slope if that is surely off."""
        if self.slope_is_off:
            intercept, slope = regression.line(self._sample)
            return intercept.value, slope.value
        return float(np.nan_to_num(regression.intercept(self._sample).value)), 1

    @cached_property
    def _recalibrated(self) -> Sample:
        intercept, slope = self.correction
        return self._sample.with_risk(sigmoid(intercept + slope * self._sample.log_odds))

    def _off_along_the_curve(self) -> list[str]:
        """What the mean and the slope explain is left to their own tolerances."""
        off = self._stretches_off(self._sample)
        if not (off and self.is_bent):
            return []
        too_low = max((g for g in off if g.z > 0), key=lambda g: g.z, default=None)
        too_high = min((g for g in off if g.z < 0), key=lambda g: g.z, default=None)
        return [
            f"Where it predicts about {percent(g.expected)}, {percent(g.observed)} had the outcome."
            for g in (too_low, too_high)
            if g
        ]

    def _stretches_off(self, sample: Sample) -> list[Gap]:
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

    def _poor_ranking(self) -> Iterator[str]:
        if self._auc.high < LEAST_AUC:
            yield (
                f"The AUC is {self._auc.value:.2f}, and surely below {LEAST_AUC}, where chance "
                "gives 0.5. Recalibration cannot change that."
            )

    def _miscalibration(self) -> Iterator[str]:
        if self.mean_is_wrong:
            yield self._describe_mean()
        if self.slope_is_wrong:
            yield self._describe_slope()

    def _slight_miscalibration(self) -> Iterator[str]:
        if self.mean_is_off:
            yield self._describe_mean()
        if self.slope_is_off:
            yield self._describe_slope()

    def _describe_mean(self) -> str:
        observed, expected, z = self.mean
        return (
            f"The model {'understates' if z > 0 else 'overstates'} the risk: it predicts "
            f"{percent(expected)} on average, and {percent(observed)} had the outcome "
            f"(observed/expected {self._ratio})."
        )

    def _describe_slope(self) -> str:
        how = "too extreme" if self._slope.value < 1 else "not spread widely enough"
        return f"Its risks are {how} (calibration slope {self._slope}, where 1 is right)."

    def _off_in_groups(self) -> tuple[list[str], list[str]]:
        """Those that are surely off, and those that would be if they alone had been checked."""
        sure = sure_among(len(self._groups), _GROUP_FALSE_ALARMS)
        sure_if_mended = sure if self.mean_is_off or self.slope_is_off else Z
        found = []
        for column, name, rows in self._groups:
            part = self._sample.where(rows)
            own = gap(part)
            if abs(own.z) <= min(sure, SURE) or not self._is_large(part.judgeable, own):
                continue
            # Where the whole is off, so is each group. Only what recalibration would leave is news.
            if math.copysign(1, own.z) * gap(self._recalibrated.where(rows)).z > sure_if_mended:
                had = "had" if part.can_be_judged else "have already had"
                message = (
                    f"Where {column} is {name}, it predicts {percent(own.expected)}, and "
                    f"{percent(own.observed)} of {part.patients:,} patients {had} the outcome."
                )
                found.append((abs(own.z), message))
        found.sort(reverse=True)
        off = [message for z, message in found if z > sure]
        if len(off) > _MOST_NAMED:
            off[_MOST_NAMED:] = [f"In all, {len(off)} groups are off."]
        if off or not found:
            return off, []
        return [], [found[0][1], f"Among {len(self._groups):,} groups, that could be chance."]

    def _is_large(self, part: Sample, own: Gap) -> bool:
        is_surely_beyond = _is_beyond(figures.observed_expected(part), _MEAN_TOLERANCE)
        return self._matters(own) and (is_surely_beyond or own.factor >= TOLERANCE)

    def _harm(self) -> Iterator[str]:
        """Treating those that it flags does harm if their true risk is below the threshold.

        And sparing the others does harm if theirs is above it.
        """
        sample, threshold = self._sample, self._threshold
        if threshold is None or not 0 < threshold < 1:
            return
        flagged = sample.risk >= threshold
        at_threshold = sample.with_risk(np.full(len(sample), threshold))
        for treated, differing, sign in (("nobody", flagged, -1), ("everyone", ~flagged, 1)):
            if differing.any() and sign * gap(at_threshold.where(differing)).z > SURE:
                benefits = figures.benefits(sample, differing, threshold)
                loss = figures.mean(sample, sign * benefits)
                yield (
                    f"At the threshold of {threshold:g}, acting on the model is worse than "
                    f"treating {treated}: its net benefit is lower by {loss:.2g}."
                )

    def _few_events(self) -> Iterator[str]:
        if self.events < ENOUGH_EVENTS:
            others, cases = self._sample.patients_by_class
            when = " at some visit" if self._sample.has_repeats else ""
            yield (
                f"Patients with the outcome{when}: {cases:,}. Without it{when}: {others:,}. A "
                f"validation needs {ENOUGH_EVENTS} of each, so read the intervals, not the values."
            )

    def _imprecision(self) -> Iterator[str]:
        unsettled = [
            f"{title} is {'unknown' if math.isnan(figure.value) else figure}"
            for title, figure, closest in (
                ("observed/expected", self._ratio, _MEAN_TOLERANCE),
                ("the calibration slope", self._slope, TOLERANCE),
            )
            if not (_is_within(figure, TOLERANCE) and _factor(figure.value) <= closest)
        ]
        if unsettled:
            yield (
                f"To show a fit, observed/expected and the calibration slope must surely lie from "
                f"{1 / TOLERANCE:g} to {TOLERANCE:g}, and the mean risk be within a factor of "
                f"{_MEAN_TOLERANCE:g}. Here, {' and '.join(unsettled)}."
            )
        ranks_well = self._auc.low >= LEAST_AUC
        if not ranks_well:
            yield f"The AUC may be below {LEAST_AUC}."
        if ranks_well and not unsettled:
            return
        figures_off = [(self._ratio, _MEAN_TOLERANCE)] if self.mean_is_off else []
        figures_off += [(self._slope, TOLERANCE)] if self.slope_is_off else []
        if figures_off:
            more = patients_to_settle(self._sample, figures_off)
            yield f"It may take about {more:,} patients to show whether that is within tolerance."
        else:
            more = patients_to_fit(self._sample, self._ratio, self._slope)
            yield f"If the risks are right, about {more:,} patients would show it."


def cautious_auc(sample: Sample) -> Interval:
    """DeLong's interval is too narrow with a handful of cases, so it is at least that of chance."""
    auc = figures.auc(sample)
    others, cases = (max(count, 1) for count in sample.patients_by_class)
    half = Z * math.sqrt((others + cases + 1) / (12 * others * cases))
    return Interval(auc.value, min(auc.low, auc.value - half), max(auc.high, auc.value + half))


def looks_reversed(auc: Interval) -> bool:
    return auc.high < 0.5 and auc.value < _REVERSED_AUC


def _factor(value: float) -> float:
    """How far a figure that should be 1 is from it."""
    return max(value, 1 / value) if value > 0 else math.inf


def _is_beyond(figure: Interval, tolerance: float) -> bool:
    return figure.low > tolerance or figure.high < 1 / tolerance


def _is_within(figure: Interval, tolerance: float) -> bool:
    return figure.low >= 1 / tolerance and figure.high <= tolerance
