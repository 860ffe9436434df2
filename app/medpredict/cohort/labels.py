"""Find a table's label column, and read it as 1 for the disease and 0 for its absence.

A label's `key` is its one spelling (see `label_key`), and its `meaning` is its class, 0 or 1. The
functions take `stated` as the values that the user gave for each class, the disease second.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

import numpy as np
from typing_extensions import TypedDict

from medpredict.errors import InputError, Problem, in_words, mention, quoted, sentences
from medpredict.ml.arrays import Ints
from medpredict.stats.privacy import common_values
from medpredict.tables.layout import Layout
from medpredict.tables.reading import GIVEN_LABELS
from medpredict.tables.sheet import column_of, factorise, labels_of, with_labels
from medpredict.tables.values import is_missing, is_number, ungrouped_number
from medpredict.task.columns import address, find_column, label_names, same_name
from medpredict.task.definition import Outcome
from medpredict.task.names import normalise_name

Stated = tuple[list[str], list[str]]

UNLABELLED = -1
# A row whose label means neither class is a bad row. If more than these shares of the labels are
# like that, the user is asked what they mean.
_MOST_UNKNOWN_IF_NONE_STATED = 0.1
_MOST_UNKNOWN_IF_INFERRED = 0.02  # where one class is known only by being the other value
# These mean "missing", except in a column of labels that would otherwise have only one class.
DENIALS = ("-", "none")

_USUAL_WORDS = (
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
    header, others = layout.header, layout.other_columns
    if name is not None:
        found = [find_column(header, name)]
        if found[0] not in others:
            use = "is a feature" if layout.key_column is None else "has another use"
            raise InputError(f"{quoted(name)} {use}, so it cannot be the label too.")
    elif named_by_task := [c for c in others if same_name(header[c], task.label_column or "")]:
        found = named_by_task
    elif layout.has_header:
        found = [c for c in others if normalise_name(header[c]) in label_names(task)]
    else:
        found = [c for c in others if _is_mostly_two_values(column_of(layout.first_rows, c))]
    if not found:
        message = "There is no label column. Say which column holds the labels with"
        choice = {"columns": [address(header, column) for column in others[:200]]}
        raise InputError([_ask_for_column(message)._replace(ctx=choice)])
    return found


def _is_mostly_two_values(cells: list[str]) -> bool:
    commonest = Counter(cells).most_common(2)
    return sum(count for _, count in commonest) > len(cells) / 2


def read_labels(
    task: Outcome, columns: list[tuple[str, list[str]]], stated: Stated
) -> tuple[Ints, LabelCoding]:
    """The class of each row, from one or more columns of (name, cells), which must all agree."""
    readings, failures, factorised = [], [], []
    for name, cells in columns:
        values, value_of_row = factorise(cells)
        values = _spelling_to_read(task, values, stated)
        factorised.append((values, value_of_row))
        counts = count_labels(zip(values, np.bincount(value_of_row).tolist(), strict=True))
        try:
            meanings = _meanings(task, name, counts, stated)
        except InputError as error:
            failures.append(error)
            continue
        classes = [meanings.get(label_key(value), UNLABELLED) for value in values]
        readings.append((np.array(classes, np.intp)[value_of_row], _coding(name, values, classes)))
    if not readings:
        raise failures[0]

    y, coding = readings[0]
    agree = all(np.array_equal(other, y) for other, _ in readings)
    if failures:  # A column whose codes are unknown agrees if it divides the rows in the same way.
        agree &= all(_divides_like(y, *column) for column in factorised)
    if not agree:
        names = " and ".join(quoted(name) for name, _ in columns)
        raise InputError(
            f"The columns {names} could each be the label, and differ. Choose one with",
            label_column="NAME",
        )
    return y, coding


def _spelling_to_read(task: Outcome, cells: list[str], stated: Stated) -> list[str]:
    """SPSS and Stata give codes labels. Read those, unless the user or the task names the codes."""
    words = {label_key(code): label_key(word) for code, word in labels_of(cells).items()}
    if not words or any(stated):
        return codes_or_labels(cells, [*stated[0], *stated[1]])
    by_word = known_meanings(task, words.values())
    by_code = _zero_and_one(task, words) | known_meanings(task, words)
    agree = all(by_word.get(words[code], label) == label for code, label in by_code.items())
    codes_say_more = len(by_code) > max(1, len(by_word))
    return cells if agree and codes_say_more else with_labels(cells)


def codes_or_labels(cells: list[str], named: list[str]) -> list[str]:
    """A column's value labels, unless the user has named its codes."""
    words = set(map(label_key, labels_of(cells).values()))
    return cells if named and words.isdisjoint(map(label_key, named)) else with_labels(cells)


def _coding(column: str, values: list[str], classes: list[int]) -> LabelCoding:
    spellings: list[dict[str, str]] = [{}, {}]  # for each class, the first spelling of each key
    for value, label in zip(values, classes, strict=True):
        if label != UNLABELLED:
            spellings[label].setdefault(label_key(value), value.strip())
    negative, positive = (sorted(each.values()) for each in spellings)
    name = None if column == GIVEN_LABELS else column
    return {"column": name, "positive": positive, "negative": negative}


def _divides_like(y: Ints, values: list[str], value_of_row: Ints) -> bool:
    """Whether a column has at most three values, each of which goes with one class only."""
    found = set(zip(value_of_row.tolist(), y.tolist(), strict=True))
    pairs = {(label_key(values[at]), label) for at, label in found}
    return len(pairs) == len(dict(pairs)) <= 3


def unlabelled_errors(
    task: Outcome, cells: Mapping[int, str], has_follow_up: bool
) -> dict[int, str]:
    """Why each of these rows has no class. A rare label is not quoted: it may identify someone."""
    counts = Counter(cells.values())
    common = set(common_values(counts))
    reasons = {cell: _why_unlabelled(task, cell, cell in common, has_follow_up) for cell in counts}
    return {at: reasons[cell] for at, cell in cells.items()}


def _why_unlabelled(task: Outcome, cell: str, is_common: bool, has_follow_up: bool) -> str:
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
    healthy, ill = map(in_words, task.labels)
    return sentences(
        f"{label} means neither {healthy} nor {ill}. If it does mean one, say which with",
        positive + " or " + negative + ".",
    )


def may_be_positive(task: Outcome, value: str) -> bool:
    """Whether a user may say that this value means the disease, which a word like `no` cannot."""
    return 0 not in known_meanings(task, [label_key(value)]).values()


def count_labels(counted: Iterable[tuple[str, int]]) -> Counter[str]:
    """Add up the counts of the values that have the same key."""
    counts = Counter[str]()
    for value, count in counted:
        counts[label_key(value)] += count
    return counts


def quoted_label(value: str) -> str:
    """Quote a label at length, since two diagnoses may differ only in their last word."""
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
    predicts_a_no = any(label_key(word) in ("0", *_USUAL_WORDS[0]) for word in own[1])
    usual = ((), ()) if predicts_a_no else _USUAL_WORDS
    by_name, by_key = dict[str, int](), dict[str, int]()
    for label in (0, 1):
        by_name |= dict.fromkeys(map(normalise_name, own[label] + usual[label]), label)
        # The task's own spellings are also matched exactly, so they may be codes like -1 and 1.
        by_key |= dict.fromkeys(map(label_key, own[label]), label)
    meanings = {key: by_key.get(key, by_name.get(normalise_name(key))) for key in keys}
    return {key: label for key, label in meanings.items() if label is not None}


def fixed_meanings(task: Outcome, keys: Collection[str]) -> dict[str, int]:
    """The class of each value that names one. What `no` or `0` means depends on the column."""
    usual = _USUAL_WORDS[0] + _USUAL_WORDS[1]
    words = [key for key in keys if key not in usual and not is_number(key)]
    return known_meanings(task, words)


def _zero_and_one(task: Outcome, keys: Collection[str]) -> dict[str, int]:
    """The classes of the codes 0 and 1, if the task says that 1 is the disease."""
    return {key: int(key) for key in ("0", "1") if task.one_is_disease and key in keys}


def _meanings(task: Outcome, column: str, counts: Counter[str], stated: Stated) -> dict[str, int]:
    """The class of each value that has one. Rows with any other value are bad rows."""
    filled = {key: rows for key, rows in counts.most_common() if not is_missing(key)}
    chosen = _stated_meanings(task, _contents(column, filled), counts, stated)
    if all(stated):
        return chosen

    known = known_meanings(task, counts) | chosen
    if chosen in ({}, {"1": 1}, {"0": 0}):
        known = _zero_and_one(task, counts) | known
    others = [key for key in (*filled, *DENIALS) if key in counts and key not in known]
    tolerated_share = 1 if chosen else _MOST_UNKNOWN_IF_NONE_STATED
    if chosen and others and len(set(known.values())) == 1:
        known[others[0]] = 0 if stated[1] else 1  # The commonest other value is the other class.
        tolerated_share = _MOST_UNKNOWN_IF_INFERRED

    if len(set(known.values())) == 2:
        unknown_rows = sum(rows for key, rows in filled.items() if key not in known)
        if unknown_rows > max(tolerated_share * sum(filled.values()), 1):
            raise _ask_for_both_classes(task, column, filled)
    elif others or not known:
        raise _ask_for_the_disease(task, column, filled)
    return known


def _stated_meanings(
    task: Outcome, contents: str, keys: Collection[str], stated: Stated
) -> dict[str, int]:
    """The class of each value that the user has named. Naming both classes can overrule `no`."""
    binding = fixed_meanings(task, keys) if all(stated) else known_meanings(task, keys)
    chosen: dict[str, int] = {}
    for label, values in enumerate(stated):
        found = [key for key in map(label_key, values) if key in keys]
        if values and not found:
            raise InputError(f"No row has the label {quoted_label(values[0])}: {contents}")
        if any((binding | chosen).get(key, label) != label for key in found):
            raise _contradiction(task, label, is_fixed=bool(fixed_meanings(task, found)))
        chosen |= dict.fromkeys(found, label)
    return chosen


def _contents(column: str, counts: Mapping[str, int]) -> str:
    """Say what a column holds, without quoting a value that few patients have."""
    common = common_values(counts)
    shown = list(map(quoted_label, common[:4]))
    if len(common) < len(counts):
        shown.append("rarer values")
    return f"{quoted(column)} holds {', '.join(shown) or 'nothing'}."


def _contradiction(task: Outcome, label: int, is_fixed: bool) -> InputError:
    kind = ("negative", "positive")[label]
    message = f"The {kind} label must be the value that means {in_words(task.labels[label])}."
    if is_fixed:
        return InputError(message)
    advice = "If it is, give the values of both classes, none of them twice, with"
    return InputError(f"{message} {advice}", positive_label="VALUE", negative_label="VALUE")


def _ask_for_the_disease(task: Outcome, column: str, counts: Mapping[str, int]) -> InputError:
    ill = in_words(task.labels[1])
    question = f"Say which value means {ill} with"
    if not task.one_is_disease and all(map(is_number, counts)):
        question = f"Copies of this data disagree: in some {ill} is 0, in others 1. {question}"
    problems = [_ask_for_labels(column, counts, question, positive_label="VALUE")]
    if column != GIVEN_LABELS:
        problems.append(_ask_for_column("If another column holds the outcome, name that one with"))
    return InputError(problems)


def _ask_for_both_classes(task: Outcome, column: str, counts: Mapping[str, int]) -> InputError:
    healthy, ill = map(in_words, task.labels)
    question = (
        "A row whose value means neither class, such as a result that is pending, will not be "
        f"used. Say which values mean {ill} and which mean {healthy} with"
    )
    return InputError(
        [_ask_for_labels(column, counts, question, positive_label="VALUE", negative_label="VALUE")]
    )


def _ask_for_labels(
    column: str, counts: Mapping[str, int], question: str, **options: str
) -> Problem:
    message = f"The column {_contents(column, counts)} {question}"
    choice = {"labels": common_values(counts)[:10]}
    return Problem(("body",), message, "unknown_labels", options, choice)


def _ask_for_column(message: str) -> Problem:
    return Problem(("body",), message, "no_label", {"label_column": "NAME"})
