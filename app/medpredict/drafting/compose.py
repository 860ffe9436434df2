"""Draft a task file from a labelled file. It asks what it must not guess, and lists the rest."""

import io
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from medpredict.drafting import naming
from medpredict.drafting.afterwards import known_only_afterwards
from medpredict.drafting.disease import label_keys
from medpredict.drafting.gaps import settle_gaps
from medpredict.drafting.guessing import Guess, guess_feature
from medpredict.drafting.trial import name_strong_features, raise_sensitivity
from medpredict.drafting.visits import patient_column
from medpredict.errors import InputError, as_flags, quoted
from medpredict.files.choice import Choice
from medpredict.files.cohort import Cohort
from medpredict.files.header import is_comment
from medpredict.files.labelled_rows import read_cohort
from medpredict.files.layout import Layout, Wanted
from medpredict.files.patients import names_a_patient, number_ids
from medpredict.files.readers.formats import read_file
from medpredict.files.value_labels import as_category
from medpredict.files.values import decimal_marks, is_missing
from medpredict.study.participants import too_many_excluded
from medpredict.task.columns import address, find_column, is_bookkeeping, is_id
from medpredict.task.definition import Task
from medpredict.task.feature import Feature, TaskError
from medpredict.task.names import LONGEST_NAME, Names, normalise_name, words_of
from medpredict.task.toml_file import comment, task_text


class Draft(NamedTuple):
    text: str  # of the task file; its first comment has the command that trains it
    decisions: list[str]


def draft_task(
    path: Path,
    label_column: str,
    *,
    positive_label: Sequence[str] | None = None,
    negative_label: Sequence[str] | None = None,
    group_column: str | None = None,
    gaps: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> Draft:
    """It raises an `OpenQuestion` if the file leaves one, and no option answers it."""
    content = path.read_bytes()
    sheets = read_file(io.BytesIO(content), sheet, encoding)
    with closing(Choice(sheets, Wanted(None, others=[label_column]))) as choice:
        layout, columns = choice.layout, _columns(choice)
    header = [name.strip() for name in layout.header]
    label = find_column(header, label_column)
    labels = columns.pop(label)
    keys, taken = label_keys(header[label], labels, positive_label or (), negative_label or ())

    if group_column is None:
        patient = patient_column(header, columns, np.unique(labels, return_inverse=True)[1])
    else:
        patient = find_column(header, group_column) if group_column else None
    decisions = [taken, "No column is the patient's id, so each row is a patient."]
    keys["group_column"] = "" if patient is None else address(header, patient)
    if patient is not None:
        people = len(np.unique(number_ids(columns.pop(patient, labels))))
        decisions[1] = f"The patient's id is {quoted(header[patient])}, with {people:,} patients."

    features, notes = _features(layout, columns, decisions)
    name = re.sub("[^a-z0-9]+", "-", path.stem.lower())[:64].strip("-") or "model"

    def task_and_cohort(features: list[Feature]) -> tuple[Task, Cohort]:
        if not features:
            raise InputError(" ".join(["No column can be a feature.", *decisions[2:12]]))
        task = Task(name=name, features=tuple(features), **keys)
        return task, read_cohort(task, content, training=True, sheet=sheet, encoding=encoding)

    task, cohort = task_and_cohort(features)
    if late := known_only_afterwards(task, cohort, header):
        decisions += [f"Left out {quoted(name)}: {why}." for name, why in late.items()]
        task, cohort = task_and_cohort([f for f in features if f.name not in late])
    task, on_gaps = settle_gaps(task, cohort, gaps)
    task, on_threshold = raise_sensitivity(task, cohort)
    decisions += filter(None, [on_gaps, on_threshold, name_strong_features(task, cohort)])
    if cohort.skipped:
        first, reason = next(iter(cohort.skipped.items()))
        decisions.append(
            f"{len(cohort.skipped):,} of the rows cannot be used. Row {first}: {reason}"
        )

    is_safe_to_skip = bool(cohort.skipped) and not too_many_excluded(cohort, task.labels)
    options = {"task": f"{name}.toml", "data": path, "sheet": sheet, "encoding": encoding}
    options |= {"out": "my-models", "skip_bad_rows": is_safe_to_skip}
    flags = as_flags({name: value for name, value in options.items() if value})
    lines = [
        comment(
            "A draft. Check each guess, and delete every feature that is not known at the time of "
            f"the prediction. Save this as {name}.toml, then run:"
        ),
        "#   medpredict train " + " ".join(flags.splitlines()),
        "#",
        *map(comment, decisions),
    ]
    notes |= {"name": "from the file's name", "algorithm": 'or "forest"'}
    guesses = {key: f"guess: {note}" for key, note in notes.items()}
    return Draft("\n".join([*lines, "", task_text(task, guesses)]), decisions)


def _columns(choice: Choice) -> dict[int, list[str]]:
    """The cells of each column, without comments, misshapen rows and repeats of the header."""
    layout, header = choice.layout, choice.layout.header
    rows = [cells for chunk in choice.chunks() for _, cells in chunk.filled_rows()]
    rows = [layout.fitted(row) for row in rows if not layout.misfit(row)]
    if not rows:
        raise InputError(f"No row can be used. {layout.misfit(layout.first_rows[0][1])}")
    rows = [row for row in rows if row != header and not is_comment(row, len(header))]
    columns = (as_category([row[column] for row in rows]) for column in range(len(header)))
    return {column: [cell.strip() for cell in cells] for column, cells in enumerate(columns)}


def _features(
    layout: Layout, columns: dict[int, list[str]], decisions: list[str]
) -> tuple[list[Feature], dict[str, str]]:
    """The features, and the notes on them by key. It adds to the decisions."""
    header = [name.strip() for name in layout.header]
    marks = (
        {layout.decimal_mark} if layout.decimal_mark else decimal_marks(chain(*columns.values()))
    )
    spelt = Counter(map(normalise_name, header))
    stems = Counter(normalise_name(naming.split_unit(name)[0]) for name in header)
    features, notes = list[Feature](), dict[str, str]()
    for column, cells in columns.items():
        name, shown = header[column], quoted(address(header, column))
        guess = guess_feature(name, cells, marks)
        is_code = isinstance(guess, Guess) and "levels" in guess.keys and "id" in words_of(name)
        if names_a_patient(name) or is_id(name) or (is_bookkeeping(name) and not is_code):
            guess = "its name is that of an id, a row number or a result"
        elif spelt[normalise_name(name)] > 1 or len(name) > LONGEST_NAME:
            guess = "it needs a name of its own"
        elif naming.names_an_outcome(name) or naming.names_a_later_time(name):
            guess = "by its name, it may be known only afterwards"
        if isinstance(guess, str):
            decisions.append(f"Left out {shown}: {guess}.")
            continue

        stem, unit = naming.split_unit(name)
        if stems[normalise_name(stem)] > 1:
            stem, unit = name, ""
        unit = (unit or layout.units.get(column, "")) if "range" in guess.keys else ""
        feature = _feature(name, stem, "" if is_missing(unit) else unit, guess, features)
        try:
            Names([*features, feature])
        except TaskError:
            decisions.append(f"Left out {shown}: its name is too like that of another column.")
            continue
        features.append(feature)
        found = guess.notes | {"unit": "from the header"}
        notes |= {f"features.{feature.name}.{key}": note for key, note in found.items()}
        if guess.decision:
            decisions.append(f"In {shown}, {guess.decision}.")
    return features, notes


def _feature(header: str, stem: str, unit: str, guess: Guess, others: list[Feature]) -> Feature:
    name = naming.feature_name(stem, [other.name for other in others])
    spellings = () if header == name else (header,)
    feature = Feature(name=name, unit=unit or None, spellings=spellings, guessed=True, **guess.keys)
    title = naming.title_of(stem)
    return feature if title in ("", feature.label) else replace(feature, title=title)
