"""Which column is the patient. Visits that are split over folds would inflate every figure."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from medpredict.drafting.questions import OpenQuestion
from medpredict.errors import quoted
from medpredict.files.patients import choose_patient_column, may_be_a_patient, names_a_patient
from medpredict.files.values import is_missing, ungrouped_number
from medpredict.ml.arrays import Ints
from medpredict.task.columns import address, is_id

_HOW = "Name it, or '' for none, with"
_VISIT_NUMBER = re.compile(r"(?<=\w)[-_ /][A-Za-z]{0,5}\d{1,2}$")
_FEWEST_PATIENTS = 20
_ROWS_A_PATIENT = 1.2, 100  # on average, for a column that may be the patient's
_SAME_OUTCOME = 0.7  # how much less often equal values differ in outcome than neighbouring ones


def patient_column(header: Sequence[str], columns: Mapping[int, list[str]], y: Ints) -> int | None:
    """`y` numbers the label of each row. It asks about a column that may be the patient."""
    ids = {at: cells for at, cells in columns.items() if may_be_a_patient(header[at])}
    chosen = choose_patient_column(header, ids)
    if chosen is not None and names_a_patient(header[chosen]):
        return chosen
    codes = {at: np.unique(cells, return_inverse=True)[1] for at, cells in columns.items()}
    if chosen is not None and _repeats(columns[chosen]):
        if is_id(header[chosen]):
            return chosen
        raise _question(header, chosen, codes[chosen])
    for at, cells in columns.items():
        if _repeats(cells) and _marks_people(at, cells, codes, y):
            raise _question(header, at, codes[at])
    for at, cells in columns.items():
        stems = [] if _repeats(cells) else [_VISIT_NUMBER.sub("", cell) for cell in cells]
        if _repeats(stems) and _marks_people(at, stems, codes, y):
            question = (
                f"{quoted(address(header, at))} seems to number the visits of {len(set(stems)):,} "
                "patients. If so, add a column with the patient's id alone. Which column is the "
                "patient?"
            )
            raise OpenQuestion(question, "group_column", [""], _HOW)
    return chosen


def _repeats(cells: list[str]) -> bool:
    known = [cell for cell in cells if not is_missing(cell)]
    return len(set(known)) < len(known)


def _marks_people(at: int, cells: list[str], codes: Mapping[int, Ints], y: Ints) -> bool:
    """Whether rows with the same value are alike in a way that a measurement would not explain."""
    distinct = sorted(set(cells), key=lambda cell: (ungrouped_number(cell) or 0, cell))
    fewest, most = _ROWS_A_PATIENT
    is_fractional = any((ungrouped_number(cell) or 0) % 1 for cell in distinct)
    if len(distinct) < _FEWEST_PATIENTS or is_fractional or any(map(is_missing, distinct)):
        return False
    if not fewest <= len(cells) / len(distinct) <= most:
        return False
    rank = {cell: place for place, cell in enumerate(distinct)}
    own = np.array([rank[cell] for cell in cells])
    order = np.argsort(own, kind="stable")
    is_same = np.diff(own[order]) == 0
    if is_same.sum() < _FEWEST_PATIENTS:
        return False

    # A measurement's equal values are hardly more alike than its neighbouring ones.
    def excess(values: Ints) -> float:
        differs = np.diff(values[order]) != 0
        between = differs[~is_same].mean()
        return float(1 - differs[is_same].mean() / between) if between > 0.15 else 0

    is_constant = (
        excess(other) > 0.9 and other.max() < 0.9 * len(distinct)
        for column, other in codes.items()
        if column != at and other.max() >= 10
    )
    return excess(y) > _SAME_OUTCOME or (excess(y) > 0.1 and any(is_constant))


def _question(header: Sequence[str], at: int, codes: Ints) -> OpenQuestion:
    name = address(header, at)
    question = (
        f"{quoted(name)} has {int(codes.max()) + 1:,} values in {len(codes):,} rows, and may be "
        "the patient's id. Which column is the patient?"
    )
    return OpenQuestion(question, "group_column", [name, ""], _HOW)
