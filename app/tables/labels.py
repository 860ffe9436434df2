"""Find a table's label column, and read it as 1 for the disease and 0 for its absence."""

from collections import Counter

import numpy as np

from app.errors import InputError, quoted
from app.ml.arrays import Ints
from app.tables.layout import Layout
from app.tables.numbers import is_missing, is_number
from app.tasks.spellings import plain
from app.tasks.task import Task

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
        names = _NAMES | {plain(task.labels[1])} if name is None else {plain(name)}
        found = [c for c in others if plain(layout.header[c]) in names]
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
            f"The file has no {wanted}. Call it 'label', or name it with --label-column."
        )
    return found


def read_labels(task: Task, columns: dict[str, list[str]], positive: str | None) -> Ints:
    """The label of each row. Where several columns can be read as labels, they must agree."""
    readings: dict[str, Ints] = {}
    failures = []
    for name, cells in columns.items():
        keys = {cell: _key(cell) for cell in set(cells) if not is_missing(cell)}
        counts = Counter(keys[cell] for cell in cells if cell in keys)
        try:
            meaning = _meanings(task, quoted(name), counts, positive)
        except InputError as error:
            failures.append(error)
        else:
            readings[name] = np.array(
                [meaning.get(keys.get(cell, ""), UNLABELLED) for cell in cells]
            )
    if not readings:
        raise failures[0]
    (first, y), *others = readings.items()
    for other, reading in others:
        if not np.array_equal(y, reading):
            raise InputError(
                f"The columns {quoted(first)} and {quoted(other)} give different labels. "
                "Choose one with --label-column."
            )
    return y


def _key(cell: str) -> str:
    try:
        return f"{float(cell.replace(',', '.')):g}"
    except ValueError:
        return plain(cell) or cell.strip()


def _meanings(
    task: Task, column: str, counts: Counter[str], positive: str | None
) -> dict[str, int]:
    known = {
        plain(word): label
        for label in (0, 1)
        for word in (task.labels[label], *task.label_spellings[label], *_WORDS[label])
    }
    seen = ", ".join(quoted(key) for key, _ in counts.most_common(4)) or "nothing"
    if positive is not None:
        key = _key(positive)
        if key not in counts:
            raise InputError(f"No row has the label {quoted(positive)}: {column} holds {seen}.")
        if known.get(key) == 0:
            raise InputError(f"--positive-label must be the value that means {task.labels[1]}.")
        negatives = [k for k, _ in counts.most_common() if k != key and k not in known][:1]
        has_negative = any(known.get(k) == 0 for k in counts)
        return known | dict.fromkeys([] if has_negative else negatives, 0) | {key: 1}

    if task.one_is_disease:
        known |= {"0": 0, "1": 1}
    if sum(n for key, n in counts.items() if key in known) > 0.9 * counts.total():
        return known  # the few others are bad rows
    why = ""
    if not task.one_is_disease and all(map(is_number, counts)):
        why = f" Copies of this data disagree: in some {task.labels[1]} is 0, in others 1."
    raise InputError(
        f"The column {column} holds {seen}.{why} Say which value means {task.labels[1]} with "
        "--positive-label."
    )
