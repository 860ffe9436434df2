"""Describe how a file would be read, so that the web page can show each choice and change it."""

import io
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from typing_extensions import TypedDict

from medpredict.cohort.labels import (
    count_labels,
    fixed_meanings,
    label_columns,
    label_key,
    read_labels,
)
from medpredict.cohort.patients import id_columns
from medpredict.errors import InputError, LimitError, Options
from medpredict.tables.layout import KeyColumn, Layout, Wanted
from medpredict.tables.reading import PlainTable, Table
from medpredict.task.columns import LABEL_NAMES, Placement, address
from medpredict.task.definition import Task

_MOST_VALUES = 30  # in a column that may be the outcome


class ColumnOutline(TypedDict):
    name: str  # by which an option names it
    title: str
    values: list[tuple[str, int]] | None  # with their counts, if they are few


class Outline(TypedDict):
    """A column is given by its index. Whatever is unclear is null."""

    is_readable: bool  # whether the task can read the file with these options
    sheet: str | None
    other_sheets: list[str]
    encoding: str | None  # if the format lets the user choose one
    columns: list[ColumnOutline]
    features: list[tuple[int, str | None] | None]  # the column, and any other unit
    label_column: int | None
    positive_label: list[str]
    negative_label: list[str]
    fixed_meanings: list[tuple[str, int]]  # the values that can mean only this class
    group_column: int | None


def outline_of(content: bytes, task: Task, options: Options, limits: Mapping[str, Any]) -> Outline:
    """Outline a file as the task reads it. If that fails, still list the columns to choose from."""
    try:
        with Table(task, io.BytesIO(content), **options, **limits) as table:
            return _describe(table, table.layout, task)
    except InputError as error:
        if isinstance(error, LimitError) or error.problems[0].type == "several_sheets":
            raise
    usual_names = [*LABEL_NAMES, *task.name_table.spellings]
    wanted = Wanted(None, key=KeyColumn(usual_names, lambda header: 0))
    reading = {"sheet": options.get("sheet"), "encoding": options.get("encoding"), **limits}
    with PlainTable(wanted, io.BytesIO(content), **reading) as plain:
        placements = _clear_placements(task, plain.layout.header)
        layout = replace(plain.layout, placements=placements, key_column=None)
        return _describe(plain, layout, task)


def _clear_placements(task: Task, header: list[str]) -> dict[int, Placement]:
    """The column of each feature that exactly one header names."""
    found: dict[int, list[Placement]] = {}
    for column, name in enumerate(header):
        if match := task.name_table.find(name):
            found.setdefault(match.feature, []).append(Placement(column, match.unit))
    return {feature: each[0] for feature, each in found.items() if len(each) == 1}


def _describe(table: PlainTable, layout: Layout, task: Task) -> Outline:
    labelled: list[int] = []
    with suppress(InputError):
        labelled = label_columns(layout, task, None)
    ids = id_columns(task, layout, None, labelled)
    values, cells = _read_columns(table, [*labelled, *ids.columns])
    patient, _ = ids.choose(layout.header, cells) or (None, None)

    label = labelled[0] if len(labelled) == 1 else None
    positive, negative = list[str](), list[str]()
    if labelled:
        candidates = [(layout.header[column], cells[column]) for column in labelled]
        with suppress(InputError):
            _, coding = read_labels(task, candidates, ([], []))
            label = layout.header.index(coding["column"] or "")
            positive, negative = coding["positive"], coding["negative"]
    columns = [_column(layout, at, values.get(at)) for at in range(len(layout.header))]
    other_sheets = [each["sheet"] for each in table.left_out if "sheet" in each]
    places = {feature: (each.column, each.unit) for feature, each in layout.placements.items()}
    all_values = set[str]().union(*values.values())
    return {
        "is_readable": isinstance(table, Table),
        "sheet": table.source.name,
        "other_sheets": other_sheets,
        "encoding": table.source.encoding if table.source.header is None else None,
        "columns": columns,
        "features": [places.get(at) for at in range(len(task.features))],
        "label_column": label if label in values else None,
        "positive_label": list(map(label_key, positive)),
        "negative_label": list(map(label_key, negative)),
        "fixed_meanings": list(fixed_meanings(task, all_values).items()),
        "group_column": patient,
    }


def _read_columns(
    table: PlainTable, kept: list[int]
) -> tuple[dict[int, Counter[str]], dict[int, list[str]]]:
    """The counts of the values in each column that has few, and all cells of the `kept` columns."""
    values = {column: Counter[str]() for column in range(len(table.layout.header))}
    cells = {column: list[str]() for column in kept}
    for block in table.blocks():
        for column in kept:
            cells[column] += block.texts(column)
        for column in list(values):
            values[column] += count_labels(Counter(block.texts(column)).items())
            if len(values[column]) > _MOST_VALUES:
                del values[column]
    return values, cells


def _column(layout: Layout, column: int, counts: Counter[str] | None) -> ColumnOutline:
    title = layout.title_of(column)[:200] if layout.has_header else ""
    return {
        "name": address(layout.header, column),
        "title": title or f"Column {column + 1}",
        "values": sorted(counts.items()) if counts and len(counts) > 1 else None,
    }
