"""Find a table's label column, and read it as 1 for the disease and 0 for its absence."""

from collections import Counter

import numpy as np

from medpredict.errors import InputError, Problem, quoted
from medpredict.files.layout import Layout
from medpredict.files.sheet import column_of
from medpredict.files.values import is_missing, is_number, ungrouped_number
from medpredict.ml.arrays import Ints
from medpredict.task.columns import address, find_column, label_names, same_name
from medpredict.task.definition import Task
from medpredict.task.names import normalise_name

UNLABELLED = -1
# These mean "missing", except in a column of labels that would otherwise have only one class.
DENIALS = ("-", "none")

WORDS = (
    ("neg", "negative", "no", "n", "false", "tested_negative"),
    ("pos", "positive", "yes", "y", "true", "tested_positive"),
)


def label_columns(layout: Layout, task: Task, name: str | None) -> list[int]:
    """The columns that may hold the label: by name, or with no header, by having few values."""
    others = layout.other_columns
    if name is not None:
        found = [find_column(layout.header, name)]
        if found[0] not in others:
            raise InputError(f"{quoted(name)} is a feature, so it cannot be the label too.")
    elif own := [c for c in others if same_name(layout.header[c], task.label_column or "")]:
        found = own
    elif layout.has_header:
        found = [c for c in others if normalise_name(layout.header[c]) in label_names(task)]
    else:
        found = [c for c in others if _is_mostly_two_values(column_of(layout.sample, c))]
    if not found:
        message = "There is no label column. Say which column holds the labels with"
        choice = {"columns": [address(layout.header, column) for column in others[:200]]}
        raise InputError(
            [Problem(("body",), message, "no_label", {"label_column": "NAME"}, choice)]
        )
    return found


def _is_mostly_two_values(cells: list[str]) -> bool:
    return sum(count for _, count in Counter(cells).most_common(2)) > len(cells) / 2


def read_labels(task: Task, columns: list[tuple[str, list[str]]], positive: str | None) -> Ints:
    """The label of each row, from (name, cells). Several columns must all agree."""
    readings, failures = [], []
    for name, cells in columns:
        try:
            meaning = _meanings(task, quoted(name), count_labels(cells), positive)
        except InputError as error:
            failures.append(error)
        else:
            of_cell = {cell: meaning.get(label_key(cell), UNLABELLED) for cell in set(cells)}
            readings.append(np.fromiter(map(of_cell.__getitem__, cells), np.intp, len(cells)))
    if not readings:
        raise failures[0]

    y = readings[0]
    agree = all((reading == y).all() for reading in readings)
    if failures:  # a column whose codes are unknown agrees if it divides the rows in the same way
        agree &= all(_divides_like(y, cells) for _, cells in columns)
    if not agree:
        names = " and ".join(quoted(name) for name, _ in columns)
        raise InputError(
            f"The columns {names} could each be the label, and differ. Choose one with",
            label_column="NAME",
        )
    return y


def _divides_like(y: Ints, cells: list[str]) -> bool:
    """Whether the cells have at most three values, each of which goes with one label only."""
    pairs = {(label_key(cell), label) for cell, label in set(zip(cells, y.tolist(), strict=True))}
    values = {key for key, _ in pairs}
    return len(pairs) == len(values) and len(values) <= 3


def count_labels(cells: list[str]) -> Counter[str]:
    counts = Counter[str]()
    for cell, count in Counter(cells).items():
        counts[label_key(cell)] += count
    return counts


def label_key(cell: str) -> str:
    """One spelling for all the ways to write a label, such as `1` and `1.0`."""
    number = ungrouped_number(cell)
    return cell.strip().casefold() if number is None else f"{number:g}"


def _meanings(
    task: Task, column: str, counts: Counter[str], positive: str | None
) -> dict[str, int]:
    """The class of each value that has one. Rows with any other value are bad rows."""
    words = {
        normalise_name(word): label
        for label in (0, 1)
        for word in (task.labels[label], *task.label_spellings[label], *WORDS[label])
    }
    # Normalising drops signs, but "diabetes-" is not "diabetes".
    known = {
        key: words[normalise_name(key)]
        for key in counts
        if normalise_name(key) in words and key[-1] != "-"
    }
    # The task's own spellings are matched exactly, so they may be codes such as -1 and 1.
    own = {
        key: label
        for label in (0, 1)
        for key in map(label_key, (task.labels[label], *task.label_spellings[label]))
        if key in counts
    }
    known |= own
    given = [key for key, _ in counts.most_common() if not is_missing(key)]
    seen = ", ".join(map(quoted, given[:4])) or "nothing"

    if positive is not None:
        if label_key(positive) not in counts:
            raise InputError(f"No row has the label {quoted(positive)}: {column} holds {seen}.")
        if known.get(label_key(positive)) == 0:
            raise InputError(f"The positive label must be the value that means {task.labels[1]}.")
        known[label_key(positive)] = 1
        # The other class is the commonest other value.
        rest = [key for key in [*given, *DENIALS] if key in counts and known.get(key) != 1]
        return known | dict.fromkeys(rest[:1], 0)

    if task.one_is_disease:
        known |= {"0": 0, "1": 1} | own
    has_both = {known[key] for key in [*given, *own] if key in known} == {0, 1}
    is_mostly_known = sum(counts[key] for key in known) > 0.9 * sum(counts[key] for key in given)
    if is_mostly_known and (has_both or counts.keys().isdisjoint(DENIALS)):
        return known
    why = ""
    if not task.one_is_disease and all(map(is_number, given)):
        why = f" Copies of this data disagree: in some {task.labels[1]} is 0, in others 1."
    message = f"The column {column} holds {seen}.{why} Say which value means {task.labels[1]} with"
    choice = {"labels": given[:10]}
    raise InputError(
        [Problem(("body",), message, "unknown_labels", {"positive_label": "VALUE"}, choice)]
    )
