"""Draft a task file from a labelled file, with each guess marked."""

import io
import re
import shlex
from collections import Counter
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

from medpredict.drafting.guess import Guess, guess_feature
from medpredict.errors import InputError, listed, quoted
from medpredict.files.choice import Choice
from medpredict.files.cohort import read_cohort
from medpredict.files.header import is_comment
from medpredict.files.labels import DENIALS, WORDS, count_labels, label_key
from medpredict.files.layout import Layout, Wanted
from medpredict.files.readers.formats import read_file
from medpredict.files.value_labels import as_category
from medpredict.files.values import decimal_marks, is_missing, is_number, ungrouped_number
from medpredict.task.columns import address, find_column, is_bookkeeping
from medpredict.task.definition import Task
from medpredict.task.feature import RESERVED_NAMES, Feature, TaskError
from medpredict.task.names import Names, normalise_name, words_of
from medpredict.task.toml_file import comment, task_text

_NAME_AND_UNIT = re.compile(r"(.*?\w.*?)\s*[(\[]([^()\[\]=]+)[)\]]", re.DOTALL)


def draft_task(
    path: Path,
    label_column: str,
    *,
    positive_label: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> str:
    """The text of a task file. Its first comment has the command that trains it on that file."""
    content = path.read_bytes()
    sheets = read_file(io.BytesIO(content), sheet, encoding)
    with closing(Choice(sheets, Wanted(None, others=[label_column]))) as choice:
        layout, label = choice.layout, find_column(choice.layout.header, label_column)
        columns = _columns(choice, label)
    labels = _labels(layout.header[label].strip(), columns[label], positive_label)
    features, notes, left_out = _features(layout, columns, label)
    if not features:
        raise InputError(" ".join(["No column can be a feature.", *left_out[:10]]))
    name = re.sub("[^a-z0-9]+", "-", path.stem.lower())[:64].strip("-") or "model"
    task = Task(name=name, features=tuple(features), **labels.keys)
    notes |= labels.notes | {"name": "from the file's name", "algorithm": 'or "forest"'}

    command = ["medpredict", "train", "--task", f"{name}.toml", "--data", str(path)]
    for flag, value in (("--sheet", sheet), ("--encoding", encoding), ("--out", "my-models")):
        command += [flag, value] if value else []
    top = [
        "A draft. Check each guess, and delete every feature that is not known at the time of the "
        "prediction, such as the length of follow-up."
    ]
    if skipped := read_cohort(task, content, training=True, sheet=sheet, encoding=encoding).skipped:
        command.append("--skip-bad-rows")
        first = min(skipped)
        top.append(f"{len(skipped):,} of the rows cannot be used. Row {first}: {skipped[first]}")
    top.append(f"Save this as {name}.toml, then run:")
    lines = [*map(comment, top), "#   " + " ".join(shlex.join(command).splitlines())]
    lines += ["#", *map(comment, left_out)] if left_out else []
    guesses = {key: f"guess: {note}" for key, note in notes.items()}
    return "\n".join([*lines, "", task_text(task, guesses)])


def _columns(choice: Choice, label: int) -> list[list[str]]:
    """The cells of each column, without comments, misshapen rows and repeats of the header."""
    layout, header = choice.layout, choice.layout.header
    rows = [cells for chunk in choice.chunks() for _, cells in chunk.filled_rows()]
    rows = [layout.fitted(row) for row in rows if not layout.misfit(row)]
    if not rows:
        raise InputError(f"No row can be used. {layout.misfit(layout.first_rows[0][1])}")
    rows = [row for row in rows if not is_comment(row, len(header))]
    rows = [row for row in rows if row[label].strip() != header[label].strip()]
    columns = ([row[column] for row in rows] for column in range(len(header)))
    return [[cell.strip() for cell in as_category(cells)] for cells in columns]


def _labels(header: str, cells: list[str], positive: str | None) -> Guess:
    counts = count_labels(cells)
    values = [key for key, _ in counts.most_common() if not is_missing(key)]
    if len(values) == 1:
        values += [key for key in DENIALS if key in counts]
    seen = listed(map(quoted, values), 4) or "nothing"
    if len(values) != 2:
        raise InputError(f"The labels must have two values, and {quoted(header)} holds {seen}.")

    if positive is not None:
        if label_key(positive) not in values:
            raise InputError(f"No row has the label {quoted(positive)}: the labels are {seen}.")
        values.sort(key=label_key(positive).__eq__)
    elif all(map(is_number, values)):
        values.sort(key=lambda value: ungrouped_number(value) or 0)
    else:  # if neither word denies or affirms, the rarer one stays second
        values.sort(key=_sign)

    keys: dict[str, Any] = {"labels": tuple(values), "label_column": header or None}
    is_code = (is_number(v) or v in chain(*WORDS) or not words_of(v) for v in values)
    if any(is_code):
        word = "_".join(words_of(header)) or "event"
        keys["labels"] = f"no_{word}", word
        keys["label_spellings"] = tuple((value,) for value in values)
        keys["one_is_disease"] = values == ["0", "1"] or not any(map(is_number, values))
    note = f"{quoted(values[1])} means the disease; if not, draft again with --positive-label"
    return Guess(keys, {"labels": note} if positive is None else {})


def _sign(value: str) -> int:
    """Below 0 for a word that denies, and above 0 for one that affirms."""
    if value in (*WORDS[0], "-") or {"no", "not", "non", "none"} & {*words_of(value)}:
        return -1
    return int(value in (*WORDS[1], "+"))


def _features(
    layout: Layout, columns: list[list[str]], label: int
) -> tuple[list[Feature], dict[str, str], list[str]]:
    """The features, the notes on them by key, and a sentence on each column that is left out."""
    header = [name.strip() for name in layout.header]
    marks = {layout.decimal_mark} if layout.decimal_mark else decimal_marks(chain(*columns))
    spelt = Counter(map(normalise_name, header))
    stems = Counter(normalise_name(_split_unit(name)[0]) for name in header)
    features, notes, left_out = list[Feature](), dict[str, str](), list[str]()
    for column, name in enumerate(header):
        if column == label:
            continue
        guess: Guess | str
        if is_bookkeeping(name):
            guess = "its name is that of an id, a row number or a result"
        elif spelt[normalise_name(name)] > 1 or len(name) > 100:
            guess = "it needs a short name of its own"
        else:
            guess = guess_feature(columns[column], marks)
        if isinstance(guess, Guess):
            stem, unit = _split_unit(name)
            if stems[normalise_name(stem)] > 1:
                stem, unit = name, ""
            unit = (unit or layout.units.get(column, "")) if "range" in guess.keys else ""
            feature = _feature(name, stem, "" if is_missing(unit) else unit, guess)
            try:
                Names([*features, feature])
            except TaskError:
                guess = "its name is too like that of another column"
            else:
                features.append(feature)
                found = guess.notes | {"unit": "from the header"}
                notes |= {f"features.{feature.name}.{key}": note for key, note in found.items()}
                continue
        left_out.append(f"Left out {quoted(address(header, column))}: {guess}.")
    return features, notes, left_out


def _split_unit(header: str) -> tuple[str, str]:
    parts = _NAME_AND_UNIT.fullmatch(header)
    return (parts[1], parts[2].strip()) if parts else (header, "")


def _feature(header: str, stem: str, unit: str, guess: Guess) -> Feature:
    # A lone capital inside a word, as in HbA1c, starts no new word.
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", stem).lower()
    name = "_".join(
        re.findall(r"[^\W_]+", "".join(c if f"a{c}".isidentifier() else " " for c in spaced))
    )
    if not name.isidentifier() or name in RESERVED_NAMES:
        name = f"value_{name}"
    name = name[:64]
    spellings = () if header == name else (header,)
    return Feature(name=name, unit=unit or None, spellings=spellings, **guess.keys)
