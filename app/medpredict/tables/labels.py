"""Find a table's label column, and read it as 1 for the disease and 0 for its absence."""

from collections import Counter
from functools import lru_cache

import numpy as np

from medpredict.errors import InputError, quoted
from medpredict.ml.arrays import Ints
from medpredict.schema.names import normalise_name
from medpredict.schema.task import Task
from medpredict.tables.layout import Layout
from medpredict.tables.numbers import is_missing, is_number

UNLABELLED = -1

_NAMES = {"outcome", "class", "label", "target", "diagnosis", "type", "result", "y"}
_WORDS = (
    ("neg", "negative", "no", "n", "false", "tested_negative"),
    ("pos", "positive", "yes", "y", "true", "tested_positive"),
)


def label_columns(layout: Layout, task: Task, name: str | None) -> list[int]:
    """The columns that may hold the label: by name, or with no header, by having few values."""
    others = [c for c in range(len(layout.header)) if c not in layout.columns]
    if name is not None or layout.has_header:
        names = (
            _NAMES | {normalise_name(task.labels[1])} if name is None else {normalise_name(name)}
        )
        found = [c for c in others if normalise_name(layout.header[c]) in names]
    else:
        samples = {c: Counter(row[c] for _, row in layout.sample if c < len(row)) for c in others}
        found = [
            c
            for c, seen in samples.items()
            if sum(n for _, n in seen.most_common(2)) > seen.total() / 2
        ]
    if not found:
        wanted = "label column" if name is None else f"column {quoted(name)}"
        raise InputError(
            f"There is no {wanted}. Say which column holds the labels with", label_column="NAME"
        )
    return found


def read_labels(task: Task, columns: list[tuple[str, list[str]]], positive: str | None) -> Ints:
    """The label of each row, from (name, cells). Several columns must all tell the same story."""
    readings, failures = [], []
    for name, cells in columns:
        try:
            meaning = _meanings(task, quoted(name), Counter(map(_key, cells)), positive)
        except InputError as error:
            failures.append(error)
        else:
            readings.append(np.array([meaning.get(_key(cell), UNLABELLED) for cell in cells]))
    if not readings:
        raise failures[0]

    # A column whose codes we cannot read agrees if it divides the rows in the same way.
    y = readings[0]
    divides_alike = (
        len(set(zip(map(_key, cells), y.tolist(), strict=True))) == len(set(map(_key, cells))) <= 3
        for _, cells in columns
    )
    if any((reading != y).any() for reading in readings) or (failures and not all(divides_alike)):
        names = " and ".join(quoted(name) for name, _ in columns)
        raise InputError(
            f"The columns {names} could each be the label, and differ. Choose one with",
            label_column="NAME",
        )
    return y


@lru_cache(maxsize=1024)
def _key(cell: str) -> str:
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
        for word in (task.labels[label], *task.label_spellings[label], *_WORDS[label])
    }
    # Normalising drops signs, but "diabetes-" is not "diabetes".
    known = {
        key: words[normalise_name(key)]
        for key in counts
        if normalise_name(key) in words and key[-1] != "-"
    }
    given = [key for key, _ in counts.most_common() if not is_missing(key)]
    seen = ", ".join(map(quoted, given[:4])) or "nothing"

    if positive is not None:
        if _key(positive) not in counts:
            raise InputError(f"No row has the label {quoted(positive)}: {column} holds {seen}.")
        if known.get(_key(positive)) == 0:
            raise InputError(f"The positive label must be the value that means {task.labels[1]}.")
        known[_key(positive)] = 1
        # The other class is the commonest other value. "-" and "none" mean "missing" unless
        # there is no other.
        rest = [key for key in [*given, "-", "none"] if key in counts and known.get(key) != 1]
        return known | dict.fromkeys(rest[:1], 0)

    if task.one_is_disease:
        known |= {"0": 0, "1": 1}
    has_both = {known[key] for key in given if key in known} == {0, 1}
    is_mostly_known = sum(counts[key] for key in known) > 0.9 * sum(counts[key] for key in given)
    if is_mostly_known and (has_both or counts.keys().isdisjoint({"-", "none"})):
        return known
    why = ""
    if not task.one_is_disease and all(map(is_number, given)):
        why = f" Copies of this data disagree: in some {task.labels[1]} is 0, in others 1."
    raise InputError(
        f"The column {column} holds {seen}.{why} Say which value means {task.labels[1]} with",
        positive_label="VALUE",
    )
