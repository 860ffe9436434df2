"""A file of patients' ids and their outcomes, with no measurements."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from medpredict.errors import InputError
from medpredict.files.cohort import Cohort
from medpredict.files.labelled_rows import ReadOptions, read_cohort
from medpredict.files.risks import StandIn
from medpredict.files.values import is_missing
from medpredict.task.definition import Task
from medpredict.task.feature import Feature

_ID = "id_of_the_patient"
_MOST_SLIPS = 0.02  # of the rarer class
_USUAL_NAMES = "id", "patient id", "patient", "patient number", "subject id", "subject", "mrn"


def read_outcomes(
    task: Task, data: Any, extra_columns: Sequence[str], **options: Unpack[ReadOptions]
) -> tuple[Cohort, list[str]]:
    """One row for each patient, and their ids. The labels are those of the task."""
    column = options.get("group_column") or task.group_column
    feature = Feature(name=_ID, range=(0, 1), spellings=(column,) if column else _USUAL_NAMES)
    stand_in = StandIn(
        name=task.name,
        labels=task.labels,
        label_spellings=task.label_spellings,
        label_column=task.label_column,
        one_is_disease=task.one_is_disease,
        features=(feature,),
    )
    options["group_column"] = ""
    try:
        cohort = read_cohort(
            stand_in, data, training=False, extra_columns=[_ID, *extra_columns], **options
        )
    except InputError as error:
        if _ID not in str(error):
            raise
        raise InputError(
            "Say which column has the patients' ids with", group_column="NAME"
        ) from None

    ids = [cell.strip() for cell in cohort.extras[_ID]]
    first_row: dict[str, int] = {}
    first = np.array([first_row.setdefault(id, at) for at, id in enumerate(ids)])
    differs = cohort.y != cohort.y[first]
    if cohort.follow_up:
        differs |= cohort.follow_up.time != cohort.follow_up.time[first]
    differs &= ~np.array(list(map(is_missing, ids)))
    conflicts = np.flatnonzero(np.isin(first, first[differs])).tolist()
    patients, rarer = len(np.unique(first[differs])), np.bincount(cohort.y).min()
    if patients > max(_MOST_SLIPS * rarer, 2):  # They are mostly cases, so none can be dropped.
        raise InputError(
            f"{patients:,} patients have several rows, which differ in the outcome or the "
            "follow-up. Give one row for each patient, with what followed the prediction."
        )
    errors = dict.fromkeys(conflicts, "Another row has the same id and another outcome.")
    errors |= {at: "The id is empty." for at, id in enumerate(ids) if is_missing(id)}
    is_first = np.delete(first == np.arange(len(ids)), list(errors))
    cohort = cohort.skipping(errors).where(is_first)
    return cohort, [cell.strip() for cell in cohort.extras[_ID]]


def id_header(cohort: Cohort) -> str:
    return cohort.extra_headers[_ID]
