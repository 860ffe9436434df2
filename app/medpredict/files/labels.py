"""Find a table's label column, and read it as 1 for the disease and 0 for its absence."""

from collections import Counter
from functools import lru_cache

import numpy as np

from medpredict.errors import InputError, Problem, quoted
from medpredict.files.layout import Layout
from medpredict.files.source import column_of
from medpredict.files.values import is_missing, is_number
from medpredict.ml.arrays import Ints
from medpredict.task.columns import address, find_column, label_names, same_name
from medpredict.task.definition import Task
from medpredict.task.names import normalise_name

UNLABELLED = -1

WORDS = (
    ("neg", "negative", "no", "n", "false", "tested_negative"),
    ("pos", "positive", "yes", "y", "true", "tested_positive"),
)


def label_columns(layout: Layout, task: Task, name: str | None) -> list[int]:
    """The columns that may hold the label: by name, or with no header, by having few values."""
    others = [c for c in range(len(layout.header)) if c not in layout.feature_columns]
    if name is not None:
        found = [find_column(layout.header, name)]
        if found[0] not in others:
            raise InputError(f"{quoted(name)} is a feature, so it cannot be the label too.")
    elif own := [c for c in others if same_name(layout.header[c], task.label_column or "")]:
        found = own
    elif layout.has_header:
        found = [c for c in others if normalise_name(layout.header[c]) in label_names(task)]
    else:
        counts = {c: Counter(column_of(layout.sample, c)) for c in others}
        commonest = {c: sum(n for _, n in seen.most_common(2)) for c, seen in counts.items()}
        found = [c for c in others if commonest[c] > counts[c].total() / 2]
    if not found:
        message = "There is no label column. Say which column holds the labels with"
        choice = {"columns": [address(layout.header, column) for column in others[:200]]}
        raise InputError(
            [Problem(("body",), message, "no_label", {"label_column": "NAME"}, choice)]
        )
    return found


def read_labels(task: Task, columns: list[tuple[str, list[str]]], positive: str | None) -> Ints:
    """The label of each row, from (name, cells). Several columns must all agree."""
    readings, failures = [], []
    for name, cells in columns:
        try:
            meaning = _meanings(task, quoted(name), _count_keys(cells), positive)
        except InputError as error:
            failures.append(error)
        else:
            of_cell = {cell: meaning.get(label_key(cell), UNLABELLED) for cell in set(cells)}
            readings.append(np.fromiter(map(of_cell.__getitem__, cells), np.intp, len(cells)))
    if not readings:
        raise failures[0]

    # A column whose codes we cannot read agrees if it divides the rows in the same way.
    y = readings[0]
    divides_alike = (
        len(set(zip(map(label_key, cells), y.tolist(), strict=True)))
        == len(set(map(label_key, cells)))
        <= 3
        for _, cells in columns
    )
    if any((reading != y).any() for reading in readings) or (failures and not all(divides_alike)):
        names = " and ".join(quoted(name) for name, _ in columns)
        raise InputError(
            f"The columns {names} could each be the label, and differ. Choose one with",
            label_column="NAME",
        )
    return y


def _count_keys(cells: list[str]) -> Counter[str]:
    counts = Counter[str]()
    for cell, count in Counter(cells).items():
        counts[label_key(cell)] += count
    return counts


@lru_cache(maxsize=1024)
def label_key(cell: str) -> str:
    """The same for each way to write one label, such as `1` and `1.0`."""
    try:
        return f"{float(cell.replace(',', '.')):g}"
    except ValueError:
        return cell.strip().casefold()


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
    # The task's own spellings count to the letter, so they may be codes such as -1 and 1.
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
        # The other class is the commonest other value. "-" and "none" mean "missing" unless
        # there is no other.
        rest = [key for key in [*given, "-", "none"] if key in counts and known.get(key) != 1]
        return known | dict.fromkeys(rest[:1], 0)

    if task.one_is_disease:
        known |= {"0": 0, "1": 1} | own
    has_both = {known[key] for key in [*given, *own] if key in known} == {0, 1}
    is_mostly_known = sum(counts[key] for key in known) > 0.9 * sum(counts[key] for key in given)
    if is_mostly_known and (has_both or counts.keys().isdisjoint({"-", "none"})):
        return known
    why = ""
    if not task.one_is_disease and all(map(is_number, given)):
        why = f" Copies of this data disagree: in some {task.labels[1]} is 0, in others 1."
    message = f"The column {column} holds {seen}.{why} Say which value means {task.labels[1]} with"
    choice = {"labels": given[:10]}
    raise InputError(
        [Problem(("body",), message, "unknown_labels", {"positive_label": "VALUE"}, choice)]
    )
