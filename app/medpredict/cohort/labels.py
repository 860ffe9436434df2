"""Find a table's label column, and read it as 1 for the disease and 0 for its absence."""

from collections import Counter
from collections.abc import Collection

import numpy as np
from typing_extensions import TypedDict

from medpredict.errors import InputError, Problem, mention, quoted, sentences
from medpredict.ml.arrays import Ints
from medpredict.stats.privacy import common_values
from medpredict.tables.layout import Layout
from medpredict.tables.reading import GIVEN_LABELS
from medpredict.tables.sheet import column_of, labels_of, with_labels
from medpredict.tables.values import is_missing, is_number, ungrouped_number
from medpredict.task.columns import address, find_column, label_names, same_name
from medpredict.task.definition import Outcome
from medpredict.task.names import normalise_name

UNLABELLED = -1
# The shares of the labels that may mean neither class without a question. Their rows are bad rows.
_MOST_SLIPS = 0.02  # where a class is known only by being the other value
_MOST_STRAYS = 0.1  # where the user has named no label
# These mean "missing", except in a column of labels that would otherwise have only one class.
DENIALS = ("-", "none")

WORDS = (
    ("neg", "negative", "no", "n", "false", "tested_negative"),
    ("pos", "positive", "yes", "y", "true", "tested_positive"),
)


class LabelCoding(TypedDict):
    """How the outcome was written."""

    column: str | None  # null if the labels were given apart from the rows
    positive: list[str]
    negative: list[str]


def label_columns(layout: Layout, task: Outcome, name: str | None) -> list[int]:
    """The columns that may hold the label: by name, or with no header, by having few values."""
    others = layout.other_columns
    if name is not None:
        found = [find_column(layout.header, name)]
        if found[0] not in others:
            use = "is a feature" if layout.key_column is None else "has another use"
            raise InputError(f"{quoted(name)} {use}, so it cannot be the label too.")
    elif own := [c for c in others if same_name(layout.header[c], task.label_column or "")]:
        found = own
    elif layout.has_header:
        found = [c for c in others if normalise_name(layout.header[c]) in label_names(task)]
    else:
        found = [c for c in others if _is_mostly_two_values(column_of(layout.first_rows, c))]
    if not found:
        message = "There is no label column. Say which column holds the labels with"
        choice = {"columns": [address(layout.header, column) for column in others[:200]]}
        raise InputError(
            [Problem(("body",), message, "no_label", {"label_column": "NAME"}, choice)]
        )
    return found


def _is_mostly_two_values(cells: list[str]) -> bool:
    return sum(count for _, count in Counter(cells).most_common(2)) > len(cells) / 2


def read_labels(
    task: Outcome, columns: list[tuple[str, list[str]]], stated: tuple[list[str], list[str]]
) -> tuple[Ints, LabelCoding]:
    """The label of each row, from (name, cells). Several columns must all agree.

    `stated` are the values that the user gave for each class, the disease second.
    """
    columns = [(name, _codes_or_labels(task, cells, stated)) for name, cells in columns]
    readings, codings, failures = [], [], []
    for name, cells in columns:
        try:
            meaning = _meanings(task, quoted(name), count_labels(cells), stated)
        except InputError as error:
            failures.append(error)
        else:
            of_cell = {x: meaning.get(label_key(x), UNLABELLED) for x in dict.fromkeys(cells)}
            readings.append(np.fromiter(map(of_cell.__getitem__, cells), np.intp, len(cells)))
            codings.append(_coding(name, of_cell))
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
    return y, codings[0]


def _codes_or_labels(
    task: Outcome, cells: list[str], stated: tuple[list[str], list[str]]
) -> list[str]:
    """Where values have labels, those are read, unless the user or the task names the codes."""
    pairs = {label_key(code): label_key(word) for code, word in labels_of(cells).items()}
    if not pairs:
        return cells
    if named := [*stated[0], *stated[1]]:
        return codes_or_labels(cells, named)
    by_word = known_meanings(task, pairs.values())
    by_code = ({"0": 0, "1": 1} if task.one_is_disease else {}) | known_meanings(task, pairs)
    meanings = [(by_code[code], by_word.get(pairs[code])) for code in pairs if code in by_code]
    agree = all(of_word in (None, of_code) for of_code, of_word in meanings)
    return cells if agree and len(meanings) > max(1, len(by_word)) else with_labels(cells)


def codes_or_labels(cells: list[str], named: list[str]) -> list[str]:
    """A column's value labels, unless the user has named its codes."""
    words = set(map(label_key, labels_of(cells).values()))
    return cells if named and words.isdisjoint(map(label_key, named)) else with_labels(cells)


def _coding(column: str, of_cell: dict[str, int]) -> LabelCoding:
    spellings: list[dict[str, str]] = [{}, {}]
    for cell, label in of_cell.items():
        if label != UNLABELLED:
            spellings[label].setdefault(label_key(cell), cell.strip())
    negative, positive = (sorted(each.values()) for each in spellings)
    name = None if column == GIVEN_LABELS else column
    return {"column": name, "positive": positive, "negative": negative}


def why_unlabelled(task: Outcome, cell: str, is_common: bool, has_follow_up: bool) -> str:
    if is_missing(cell):
        return "The label is empty."
    label = f"The label {quoted_label(cell.strip())}" if is_common else "The label"
    positive, negative = mention("positive_label"), mention("negative_label")
    if has_follow_up:
        return sentences(
            f"{label} is unknown. Give it with",
            positive + " if it is the event,",
            mention("competing_label") + " if it rules that out, or else",
            negative + ".",
        )
    return sentences(
        f"{label} means neither {' nor '.join(task.labels)}.",
        "If it does mean one, say which with " + positive + " or " + negative + ".",
    )


def may_be_positive(task: Outcome, value: str) -> bool:
    """Whether a user may say that this value means the disease, which a word like `no` cannot."""
    return known_meanings(task, [label_key(value)]).get(label_key(value)) != 0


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


def quoted_label(value: str) -> str:
    """Two diagnoses may differ only in their last word."""
    return quoted(value, longest=200)


def label_key(cell: str) -> str:
    """One spelling for all the ways to write a label, such as `1` and `1.0`. Every digit counts."""
    number, text = ungrouped_number(cell), cell.strip().casefold()
    if number is None:
        return text
    return f"{number + 0:.15g}" if abs(number) < 1e15 else text.removesuffix(".0")


def known_meanings(task: Outcome, keys: Collection[str]) -> dict[str, int]:
    """The class of each of these values that is a usual word, or one of the task's own."""
    own = [(task.labels[label], *task.label_spellings[label]) for label in (0, 1)]
    # Where the task predicts a 0 or a no, as for `survived`, a usual word would be read backwards.
    usual = ((), ()) if {*map(label_key, own[1])} & {"0", *WORDS[0]} else WORDS
    words = {normalise_name(w): label for label in (0, 1) for w in (*own[label], *usual[label])}
    known = {k: words[normalise_name(k)] for k in keys if normalise_name(k) in words}
    # The task's own spellings are matched exactly, so they may be codes such as -1 and 1.
    exact = {label_key(word): label for label in (0, 1) for word in own[label]}
    return known | {key: exact[key] for key in keys if key in exact}


def fixed_meanings(task: Outcome, keys: Collection[str]) -> dict[str, int]:
    """The class of each value that names one. What `no` or `0` means depends on the column."""
    usual = {*WORDS[0], *WORDS[1]}
    words = [key for key in keys if key not in usual and not is_number(key)]
    return known_meanings(task, words)


def _meanings(
    task: Outcome, column: str, counts: Counter[str], stated: tuple[list[str], list[str]]
) -> dict[str, int]:
    """The class of each value that has one. Rows with any other value are bad rows."""
    known = known_meanings(task, counts)
    given = [key for key, _ in counts.most_common() if not is_missing(key)]
    common = common_values({key: counts[key] for key in given})
    seen = (
        ", ".join([*map(quoted_label, common[:4]), *["rarer values"] * (common != given)])
        or "nothing"
    )

    chosen: dict[str, int] = {}
    binding = fixed_meanings(task, counts) if all(stated) else known
    for label, values in enumerate(stated):
        keys = [key for key in map(label_key, values) if key in counts]
        if values and not keys:
            raise InputError(
                f"No row has the label {quoted_label(values[0])}: {column} holds {seen}."
            )
        if any((binding | chosen).get(key, label) != label for key in keys):
            raise _contradiction(task, label, is_open=not fixed_meanings(task, keys))
        chosen |= dict.fromkeys(keys, label)
    if all(stated):
        return chosen
    if task.one_is_disease and chosen in ({}, {"1": 1}, {"0": 0}):
        known = {key: int(key) for key in ("0", "1") if key in counts} | known
    known |= chosen
    others = [key for key in [*given, *DENIALS] if key in counts and key not in known]
    tolerated = 1 if chosen else _MOST_STRAYS
    if chosen and others and len(set(known.values())) == 1:  # One other value is the other class.
        known[others[0]], tolerated = 0 if stated[1] else 1, _MOST_SLIPS
    unknown = sum(counts[key] for key in given if key not in known)
    if len(set(known.values())) == 2:
        if unknown <= max(tolerated * sum(counts[key] for key in given), 1):
            return known
        raise _unassigned(task, f"The column {column} holds {seen}.", common)
    if known and not others:
        return known
    why = ""
    if not task.one_is_disease and all(map(is_number, given)):
        why = f" Copies of this data disagree: in some {task.labels[1]} is 0, in others 1."
    message = f"The column {column} holds {seen}.{why} Say which value means {task.labels[1]} with"
    choice = {"labels": common[:10]}
    problems = [Problem(("body",), message, "unknown_labels", {"positive_label": "VALUE"}, choice)]
    if column != quoted(GIVEN_LABELS):
        other = "If another column holds the outcome, name that one with"
        problems.append(Problem(("body",), other, "no_label", {"label_column": "NAME"}))
    raise InputError(problems)


def _contradiction(task: Outcome, label: int, is_open: bool) -> InputError:
    kind = ("negative", "positive")[label]
    message = f"The {kind} label must be the value that means {task.labels[label]}."
    if not is_open:
        return InputError(message)
    advice = "If it is, give the values of both classes, none of them twice, with"
    return InputError(f"{message} {advice}", positive_label="VALUE", negative_label="VALUE")


def _unassigned(task: Outcome, holds: str, values: list[str]) -> InputError:
    healthy, ill = task.labels
    message = (
        f"{holds} A row whose value means neither class, such as a result that is pending, will "
        f"not be used. Say which values mean {ill} and which mean {healthy} with"
    )
    options = {"positive_label": "VALUE", "negative_label": "VALUE"}
    return InputError(
        [Problem(("body",), message, "unknown_labels", options, {"labels": values[:10]})]
    )
