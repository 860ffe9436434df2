"""Read a file or a frame as a cohort: its features, labels, patients and follow-up."""

import io
import threading
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import compress
from typing import Any, TypedDict, Unpack

import numpy as np

from medpredict.cohort.follow_up import check_follow_up, competing_rows, read_follow_up
from medpredict.cohort.labels import UNLABELLED, label_columns, read_labels, why_unlabelled
from medpredict.cohort.patients import choose_patient_column, may_be_a_patient, number_patients
from medpredict.cohort.rows import Cohort, RawInput
from medpredict.errors import InputError, quoted
from medpredict.ml.arrays import Floats, Ints
from medpredict.tables.in_memory import GIVEN_LABELS, MemoryRows
from medpredict.tables.layout import Layout
from medpredict.tables.table import Table
from medpredict.tables.values import is_missing
from medpredict.task.columns import address, find_column, same_name
from medpredict.task.definition import Task


class ReadOptions(TypedDict, total=False):
    """How to read labelled rows."""

    labels: Any  # one for each row, if the rows have no column of them
    label_column: str | None
    positive_label: object  # a value, or a list of them
    negative_label: object
    group_column: str | None  # the patient's id; an empty name means that there is none
    time_column: str | None  # the length of follow-up; the label then says how that ended
    horizon: float | None
    competing_label: object
    sheet: str | None
    encoding: str | None
    columns: Mapping[str, str | None] | None


def read_cohort(
    task: Task,
    data: Any,
    *,
    training: bool,
    extra_columns: Sequence[str] = (),
    **options: Unpack[ReadOptions],
) -> Cohort:
    """`data` is a file's path or its bytes, a frame, a list of dicts or a 2-D array."""
    if unknown := options.keys() - ReadOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    data, labels = RawInput.of(data), options.get("labels")
    label_column = options.get("label_column") if labels is None else GIVEN_LABELS
    group_column = options.get("group_column")
    time_column, competing = options.get("time_column"), _as_words(options.get("competing_label"))
    check_follow_up(time_column, options.get("horizon"), competing)
    extra_columns = [*extra_columns, *filter(None, [time_column])]
    set_aside = list(filter(None, (label_column, group_column, *extra_columns)))
    with _open(task, data, set_aside, options) as table:
        layout, header = table.layout, table.layout.header
        labelled = label_columns(layout, task, label_column)
        extras = {name: _find_extra(task, layout, name) for name in extra_columns}
        ids, is_stated = _id_columns(task, layout, group_column, labelled)
        wanted = [*labelled, *extras.values(), *ids]
        X, numbers, cells, skipped = _read_rows(table, wanted, training, data.cancelled)

    stated = _as_words(options.get("negative_label")), _as_words(options.get("positive_label"))
    is_competing = competing_rows(header[labelled[0]], cells[labelled[0]], competing)
    y, plain = np.zeros(len(numbers), np.intp), (~is_competing).tolist()
    columns = [(header[c], list(compress(cells[c], plain))) for c in labelled]
    y[~is_competing], coding = read_labels(task, columns, stated)
    follow_up = None
    if time_column:
        times, horizon = cells[extras[time_column]], options.get("horizon") or 0
        follow_up = read_follow_up(time_column, horizon, times, is_competing | (y == 1))
        unread = numbers[np.isnan(follow_up.time)].tolist()
        why = f"{quoted(time_column)} must be a length of follow-up, from 0."
        X = X[~np.isin(numbers[~np.isin(numbers, list(skipped))], unread)]
        skipped = dict.fromkeys(unread, why) | skipped
        y[(y == 1) & (follow_up.time > horizon)] = 0
    is_good = ~np.isin(numbers, list(skipped))
    skipped_by_class = [int((y[~is_good] == label).sum()) for label in (0, 1)]
    unlabelled = {at: cells[labelled[0]][at] for at in np.flatnonzero(is_good & (y == UNLABELLED))}
    skipped |= {
        int(numbers[at]): why_unlabelled(task, cell, bool(follow_up))
        for at, cell in unlabelled.items()
    }
    keep = is_good & (y != UNLABELLED)
    for label, name in enumerate(task.labels):
        if not (y[keep] == label).any():
            when = follow_up.describe_horizon() if follow_up else ""
            raise InputError(f"No usable row is labelled {name}{when}: both classes are needed.")

    X = X if keep[is_good].all() else X[keep[is_good]]
    kept = {column: np.array(cells[column], object)[keep] for column in (*extras.values(), *ids)}
    patient = ids[0] if is_stated else choose_patient_column(header, {c: cells[c] for c in ids})
    used = {*labelled, *extras.values(), patient}
    return Cohort(
        X,
        y[keep],
        numbers[keep],
        number_patients(None if patient is None else kept[patient].tolist(), X, y[keep]),
        {name: kept[column] for name, column in extras.items()},
        {name: header[column].strip() or name for name, column in extras.items()},
        data,
        coding,
        patient_column=None if patient is None else address(header, patient),
        ignored_columns=[address(header, c) for c in layout.other_columns if c not in used],
        skipped=dict(sorted(skipped.items())),
        skipped_by_class=skipped_by_class,
        stray_labels=sum(not is_missing(cell) for cell in unlabelled.values()),
        blank_labels=sum(map(is_missing, unlabelled.values())),
        left_out=table.left_out if isinstance(table, Table) else [],
        follow_up=follow_up and follow_up.where(keep),
    )


def _open(
    task: Task, data: RawInput, set_aside: list[str], options: ReadOptions
) -> AbstractContextManager[Table | MemoryRows]:
    labels, columns = options.get("labels"), options.get("columns") or {}
    if not isinstance(data.content, bytes):
        return nullcontext(MemoryRows(task, data.content, labels, columns, set_aside))
    if labels is not None:
        raise InputError("A file's labels must be a column of it.")
    return Table(
        task,
        io.BytesIO(data.content),
        sheet=options.get("sheet"),
        encoding=options.get("encoding"),
        columns=columns,
        set_aside=set_aside,
        **data.limits or {},
    )


def _id_columns(
    task: Task, layout: Layout, name: str | None, labelled: list[int]
) -> tuple[list[int], bool]:
    """The columns that may be the patient's id, and whether the user or the task has said so."""
    header = layout.header
    if name:
        return [find_column(header, name)], True
    if name == "" or task.group_column == "":
        return [], False
    if own := [c for c in layout.other_columns if same_name(header[c], task.group_column or "")]:
        return own, True
    others = (column for column in layout.other_columns if column not in labelled)
    return [column for column in others if may_be_a_patient(header[column])], False


def _as_words(labels: object) -> list[str]:
    if labels is None:
        return []
    return list(map(str, labels)) if isinstance(labels, list | tuple | set) else [str(labels)]


def _find_extra(task: Task, layout: Layout, name: str) -> int:
    """A column by its header, or by the name of the feature that it holds."""
    match = task.name_table.find(name)
    placement = layout.placements.get(match.feature) if match else None
    return placement.column if placement else find_column(layout.header, name)


def _read_rows(
    table: Table | MemoryRows,
    columns: Sequence[int],
    training: bool,
    cancelled: threading.Event | None,
) -> tuple[Floats, Ints, dict[int, list[str]], dict[int, str]]:
    """The good rows' values; all rows' numbers and cells in these columns; and the bad rows."""
    parts, numbers = [], list[int]()
    cells: dict[int, list[str]] = {column: [] for column in columns}
    skipped: dict[int, str] = {}
    if isinstance(table, MemoryRows):
        X, skipped = table.read(training)
        parts, numbers = [X], list(range(len(X) + len(skipped)))
        cells = {column: table.cells(column) for column in columns}
    else:
        for block in table.blocks(training=training, cancelled=cancelled):
            skipped |= {block.row_numbers[index]: error for index, error in block.errors.items()}
            parts.append(block.X)
            numbers += block.row_numbers
            for column, kept in cells.items():
                kept += block.chunk.column(column)
    if len(skipped) == len(numbers):
        raise InputError(f"No row can be used. Row {min(skipped)}: {skipped[min(skipped)]}")
    return np.concatenate(parts), np.array(numbers), cells, skipped
