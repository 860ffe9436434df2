"""Find which rows belong to the same patient.

Treating one patient's visits as independent rows would make every interval too narrow.
"""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from medpredict.ml.arrays import Floats, Ints
from medpredict.model.profile import row_hashes, rows_are_distinctive
from medpredict.tables.layout import Layout
from medpredict.tables.values import is_missing
from medpredict.task.columns import find_column, is_id, names_a_patient, same_name
from medpredict.task.definition import Outcome
from medpredict.task.names import words_of

# If only its values suggest that a column is an id, they must be too many for a category.
_FEWEST_IDS = 30
_MOST_ROWS_PER_ID = 20  # on average

_DUPLICATES_BY_CHANCE = 0.02  # Up to this share of duplicate rows is ignored.
_FEWEST_DUPLICATES = 10  # in each class, before their agreement in outcome means anything


class IdColumns(NamedTuple):
    """The columns that may hold the patient's id, to be read before one of them is chosen."""

    columns: list[int]
    is_stated: bool  # whether the user or the task has named the column

    def choose(
        self, header: Sequence[str], cells: Mapping[int, list[str]]
    ) -> tuple[int, Ints] | None:
        """The column of the patient's id and the number of each row's patient, if there is one.

        A header that names the patient is preferred to one that only looks like an id. Among
        equals, the column with the fewest values wins, since the id of a visit has more.
        """
        numbers = {column: number_ids(cells[column]) for column in self.columns}
        if self.is_stated:
            return self.columns[0], numbers[self.columns[0]]

        named, plausible = [], []
        for column in self.columns:
            name, patients = header[column], numbers[column].max(initial=-1) + 1
            is_binary = patients <= 2  # Such a column called `patient` says yes or no.
            has_many_values = patients >= max(_FEWEST_IDS, len(cells[column]) / _MOST_ROWS_PER_ID)
            if names_a_patient(name) and (is_id(name) or not is_binary):
                named.append((patients, column))
            elif has_many_values or (is_id(name) and not is_binary):
                plausible.append((patients, column))
        if not (named or plausible):
            return None
        _, column = min(named or plausible)
        return column, numbers[column]


def id_columns(outcome: Outcome, layout: Layout, name: str | None, taken: list[int]) -> IdColumns:
    """The columns that may be the patient's id. `name` is the user's choice, or "" for none."""
    header, others = layout.header, layout.other_columns
    if name:
        return IdColumns([find_column(header, name)], is_stated=True)
    if name == "" or outcome.group_column == "":
        return IdColumns([], is_stated=False)
    named_by_task = [c for c in others if same_name(header[c], outcome.group_column or "")]
    candidates = [c for c in others if c not in taken and may_be_a_patient(header[c])]
    return IdColumns(named_by_task or candidates, is_stated=bool(named_by_task))


def may_be_a_patient(header: str) -> bool:
    is_key = is_id(header) or "id" in words_of(header) or header.endswith("ID")
    return is_key or names_a_patient(header)


def first_rows(ids: Sequence[str]) -> Ints:
    """For each row, the index of the first row with the same id. A missing id matches no other."""
    row_of: dict[str, int] = {}
    stripped = map(str.strip, ids)
    first = np.fromiter(map(row_of.setdefault, stripped, count()), np.intp)
    missing = [row_of[id] for id in filter(is_missing, row_of)]
    return np.where(np.isin(first, missing), np.arange(len(ids)), first)


def number_ids(ids: Sequence[str]) -> Ints:
    """Number the patients from 0, in their order. A row with no id is a patient of its own."""
    first = first_rows(ids)
    is_new_patient = first == np.arange(len(ids))
    numbers: Ints = is_new_patient.cumsum() - 1
    return numbers[first]


def find_copies(X: Floats, y: Ints) -> Ints | None:
    """A number that equal rows share, if there are more of them than chance can explain."""
    hashes = row_hashes(X)
    duplicates = np.count_nonzero(np.diff(np.sort(hashes)) == 0)
    if duplicates < _DUPLICATES_BY_CHANCE * len(X):
        return None

    # Different patients who happen to have equal rows would sometimes differ in their outcome.
    _, group = np.unique(hashes, return_inverse=True)
    cases, controls = np.bincount(group, y), np.bincount(group, 1 - y)
    outcomes_agree = not (cases * controls).any()
    has_enough = min(np.sum(cases > 1), np.sum(controls > 1)) >= _FEWEST_DUPLICATES
    if (outcomes_agree and has_enough) or rows_are_distinctive(X):
        return group
    return None
