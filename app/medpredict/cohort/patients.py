"""Which rows are one patient's. Counting visits as strangers would overstate the evidence."""

from collections.abc import Mapping, Sequence

import numpy as np

from medpredict.ml.arrays import Floats, Ints
from medpredict.ml.folds import merge_groups
from medpredict.model.profile import row_hashes, rows_are_distinctive
from medpredict.tables.values import is_missing
from medpredict.task.columns import is_id, names_a_patient
from medpredict.task.names import words_of

_FEWEST_IDS = 30  # A column that does not name the patient, and has fewer values, is a category.
_MOST_ROWS_AN_ID = 20  # on average, in such a column
_COPIES_BY_CHANCE = 0.02  # of the rows
_COPIES_TO_TELL = 10  # of each class


def may_be_a_patient(header: str) -> bool:
    is_key = is_id(header) or "id" in words_of(header) or header.endswith("ID")
    return is_key or names_a_patient(header)


def choose_patient_column(header: Sequence[str], cells: Mapping[int, list[str]]) -> int | None:
    """Of columns that may be the patient's id: one that says so, or else one that looks it.

    Among equals it takes the one with the fewest values, since a visit's id has more.
    """
    patients = {column: len(np.unique(number_ids(values))) for column, values in cells.items()}
    named, plausible = [], []
    for column, count in patients.items():
        has_many_values = count >= max(_FEWEST_IDS, len(cells[column]) / _MOST_ROWS_AN_ID)
        if names_a_patient(header[column]) and (count > 2 or is_id(header[column])):
            named.append(column)  # With two values, a column called `patient` says yes or no.
        elif has_many_values or (is_id(header[column]) and count > 2):
            plausible.append(column)
    return min(named or plausible, key=patients.__getitem__, default=None)


def number_patients(ids: Sequence[str] | None, X: Floats, y: Ints) -> Ints:
    """A number for each row's patient. A row with no id is a patient of its own.

    But where many rows are exact copies, and chance cannot explain that, each counts once.
    """
    patient = np.arange(len(X)) if ids is None else number_ids(ids)
    distinct, copy_of = np.unique(row_hashes(X), return_inverse=True)
    if len(distinct) > (1 - _COPIES_BY_CHANCE) * len(X):
        return patient
    # Strangers who happen to have equal rows would sometimes differ in their outcome.
    rows, cases = np.bincount(copy_of), np.bincount(copy_of, y)
    never_differ = ((cases == 0) | (cases == rows)).all()
    repeats_both = min((cases > 1).sum(), (rows - cases > 1).sum()) >= _COPIES_TO_TELL
    are_copies = (never_differ and repeats_both) or rows_are_distinctive(X)
    return merge_groups(copy_of, patient) if are_copies else patient


def number_ids(ids: Sequence[str]) -> Ints:
    numbers: dict[object, int] = {}
    keys = (at if is_missing(id) else id.strip() for at, id in enumerate(ids))
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.intp)
