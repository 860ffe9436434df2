"""Read time-to-event data as an outcome at a fixed time, the horizon.

A patient is censored if the follow-up ended before the horizon without any event.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from typing_extensions import TypedDict

from medpredict.cohort.labels import label_key
from medpredict.errors import InputError, listed, quoted
from medpredict.ml.arrays import Bools, Floats, Ints
from medpredict.stats.censoring import FEWEST_FOLLOWED, Censoring
from medpredict.stats.privacy import FEWEST_PATIENTS, private_median
from medpredict.tables.sheet import factorise, with_labels
from medpredict.tables.values import read_lone_column


class FollowUpCounts(TypedDict):
    """What became of the rows that are not cases by the horizon."""

    time_column: str
    horizon: float
    censored_rows: int  # whose follow-up ended before the horizon
    competing_rows: int
    followed_rows: int  # to the horizon, free of any event


@dataclass(frozen=True, eq=False)
class FollowUp:
    column: str
    horizon: float
    time: Floats  # NaN if it cannot be read
    has_ended: Bools  # by the event or a competing one, at any time

    def where(self, rows: Bools | Ints) -> Self:
        return replace(self, time=self.time[rows], has_ended=self.has_ended[rows])

    @property
    def is_censored(self) -> Bools:
        return (self.time < self.horizon) & ~self.has_ended

    def errors(self) -> dict[int, str]:
        """The error of each row whose time cannot be read, by its index."""
        why = f"{quoted(self.column)} must be a length of follow-up, from 0."
        return dict.fromkeys(np.flatnonzero(np.isnan(self.time)).tolist(), why)

    def censoring(self) -> Censoring | None:
        """The model for inverse probability of censoring weights, if anyone is censored."""
        if not self.is_censored.any():
            return None
        strata = np.zeros(len(self.time), np.intp)
        censoring = Censoring(np.minimum(self.time, self.horizon), self.is_censored, strata)
        if (self.time >= self.horizon).sum() < FEWEST_FOLLOWED or not censoring.is_followed:
            enough = np.sort(self.time)[-2 * FEWEST_FOLLOWED :][0]
            raise InputError(
                f"Too few patients were followed for {self.horizon:g}: in {quoted(self.column)}, "
                f"nearly all times are under {enough:.2g}. Give the horizon in that column's unit. "
                "If it is, these rows cannot judge a risk over so long a time."
            )
        return censoring

    def describe_horizon(self) -> str:
        """A phrase that sets the horizon beside the longest times, to expose a wrong unit."""
        times = np.sort(self.time[~np.isnan(self.time)])
        longest = private_median(
            times[-FEWEST_PATIENTS:]
        )  # The maximum would be one patient's value.
        rounded = float(f"{longest:.2g}")
        return f" by {self.horizon:g}, where {quoted(self.column)} runs to about {rounded:g}"

    def counts(self, y: Ints) -> FollowUpCounts:
        is_control = y == 0
        is_competing = is_control & self.has_ended & (self.time <= self.horizon)
        competing, censored = int(is_competing.sum()), int(self.is_censored.sum())
        return {
            "time_column": self.column,
            "horizon": self.horizon,
            "censored_rows": censored,
            "competing_rows": competing,
            "followed_rows": int(is_control.sum()) - censored - competing,
        }


def competing_rows(column: str, cells: list[str], competing: Sequence[str]) -> Bools:
    """The rows that have one of the `competing` labels, as a code or as a code's label."""
    keys = set(map(label_key, competing))
    found = np.zeros(len(cells), np.bool_)
    if not keys:
        return found
    for spelling in (cells, with_labels(cells)):
        values, value_of_row = factorise(spelling)
        found |= np.array([label_key(value) in keys for value in values])[value_of_row]
    if not found.any():
        raise InputError(
            f"No row of {quoted(column)} has the label {listed(map(quoted, competing))}."
        )
    return found


def read_follow_up(column: str, horizon: float, cells: list[str], has_ended: Bools) -> FollowUp:
    time = read_lone_column(cells)
    time = np.where(np.isfinite(time) & (time >= 0), time, np.nan)
    if np.isnan(time).all():
        raise InputError(f"{quoted(column)} must hold the length of follow-up, as a number.")
    return FollowUp(column, horizon, time, has_ended)


def define_case(counts: FollowUpCounts) -> str:
    return (
        "A case is a patient who had the event within the horizon, that is, at a time of at most "
        f"{counts['horizon']:g} in the column {quoted(counts['time_column'])}."
    )


def follow_up_note(counts: FollowUpCounts) -> str:
    return (
        f"{define_case(counts)} Of the other rows, {counts['followed_rows']:,} reached the horizon "
        f"without an event, {counts['competing_rows']:,} had a competing event, and "
        f"{counts['censored_rows']:,} were censored (their follow-up ended earlier)."
    )
