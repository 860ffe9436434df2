"""Read how each patient's follow-up ended, as the outcome at a horizon."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from typing_extensions import TypedDict

from medpredict.cohort.labels import label_key
from medpredict.errors import InputError, listed, quoted
from medpredict.ml.arrays import Bools, Floats, Ints
from medpredict.stats.censoring import FEWEST_FOLLOWED, Censoring
from medpredict.stats.privacy import FEWEST_PATIENTS, middle_of
from medpredict.tables.sheet import with_labels
from medpredict.tables.values import read_lone_column


class FollowUpCounts(TypedDict):
    """What became of the rows that are not cases by the horizon."""

    time_column: str
    horizon: float
    censored_rows: int  # which left before it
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
    def has_left(self) -> Bools:
        return (self.time < self.horizon) & ~self.has_ended

    def errors(self) -> dict[int, str]:
        """For each row whose time cannot be read, by its index."""
        why = f"{quoted(self.column)} must be a length of follow-up, from 0."
        return dict.fromkeys(np.flatnonzero(np.isnan(self.time)).tolist(), why)

    def censoring(self) -> Censoring | None:
        if not self.has_left.any():
            return None
        strata = np.zeros(len(self.time), np.intp)
        censoring = Censoring(np.minimum(self.time, self.horizon), self.has_left, strata)
        if (self.time >= self.horizon).sum() < FEWEST_FOLLOWED or not censoring.is_followed:
            enough = np.sort(self.time)[-2 * FEWEST_FOLLOWED :][0]
            raise InputError(
                f"Too few patients were followed for {self.horizon:g}: in {quoted(self.column)}, "
                f"nearly all times are under {enough:.2g}. Give the horizon in that column's unit. "
                "If it is, these rows cannot judge a risk over so long a time."
            )
        return censoring

    def describe_horizon(self) -> str:
        longest = middle_of(np.sort(self.time[~np.isnan(self.time)])[-FEWEST_PATIENTS:])
        about = float(f"{longest:.2g}")
        return f" by {self.horizon:g}, where {quoted(self.column)} runs to about {about:g}"

    def counts(self, y: Ints) -> FollowUpCounts:
        competing = int((self.has_ended & (self.time <= self.horizon) & (y == 0)).sum())
        censored = int(self.has_left.sum())
        return {
            "time_column": self.column,
            "horizon": self.horizon,
            "censored_rows": censored,
            "competing_rows": competing,
            "followed_rows": int((y == 0).sum()) - censored - competing,
        }


def competing_rows(column: str, cells: list[str], competing: Sequence[str]) -> Bools:
    keys = set(map(label_key, competing))
    found = np.zeros(len(cells), np.bool_)
    if not keys:
        return found
    for spelt in (cells, with_labels(cells)):
        is_named = {cell: label_key(cell) in keys for cell in set(spelt)}
        found |= np.array([is_named[cell] for cell in spelt])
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


def follow_up_note(counts: FollowUpCounts) -> str:
    return (
        f"The outcome is the event by {counts['horizon']:g} in {quoted(counts['time_column'])}. Of "
        f"the other rows, {counts['followed_rows']:,} were followed that long, "
        f"{counts['competing_rows']:,} had a competing event, and {counts['censored_rows']:,} left."
    )
