"""Draft a task file from a labelled file. It asks what it must not guess, and lists the rest."""

import io
import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from medpredict.cohort.doubts import too_many_excluded
from medpredict.cohort.patients import number_ids
from medpredict.cohort.rows import Cohort, read_cohort
from medpredict.errors import InputError, as_flags, listed, percent, quoted, spelt
from medpredict.ml import folds
from medpredict.ml.arrays import Floats, Ints
from medpredict.stats.figures import auc
from medpredict.stats.sample import Sample
from medpredict.tables.layout import KeyColumn, Layout, Wanted, is_comment
from medpredict.tables.readers.formats import read_file
from medpredict.tables.reading import Choice
from medpredict.tables.sheet import as_category
from medpredict.tables.values import decimal_marks, is_missing
from medpredict.task.columns import address, find_column, is_bookkeeping, is_id, names_a_patient
from medpredict.task.definition import Task
from medpredict.task.feature import Feature, TaskError
from medpredict.task.names import LONGEST_NAME, Names, normalise_name, words_of
from medpredict.task.toml_file import comment, task_text
from medpredict.training.guards import gives_label_away
from medpredict.training.guessing import (
    Guess,
    feature_name,
    guess_feature,
    names_a_duration,
    names_a_later_time,
    names_an_outcome,
    split_unit,
    title_of,
)
from medpredict.training.questions import OpenQuestion, label_keys, patient_column

_FOLLOW_UP = "it may be a time that is known only afterwards, as the length of follow-up is"
# Follow-up ends at the event, so its AUC is low. Without a time's name, it must be far lower.
_AUC_OF_A_NAMED_TIME, _AUC_OF_ANY_TIME = 0.47, 0.15

_MOST_ROWS = 5000
_STRONG = 0.75  # the AUC of one number by itself

GAP_CHOICES = "informative", "neutral"

_MATTERS = 0.02  # of AUC
_FEWEST_GAPS = 10
_STANDARD_ERRORS = 2.5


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
    with closing(Choice(sheets, Wanted(None, key=KeyColumn.named(label_column)))) as choice:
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
        return task, read_cohort(
            task, content, {"sheet": sheet, "encoding": encoding}, training=True
        )

    task, cohort = task_and_cohort(features)
    if late := known_only_afterwards(task, cohort, header):
        decisions += [f"Left out {quoted(name)}: {why}." for name, why in late.items()]
        task, cohort = task_and_cohort([f for f in features if f.name not in late])
    task, on_gaps = settle_gaps(task, cohort, gaps)
    task, on_threshold = raise_sensitivity(task, cohort)
    decisions += filter(None, [on_gaps, on_threshold, name_strong_features(task, cohort)])
    if cohort.skipped:
        first, reason = next(iter(cohort.skipped.items()))
        example = f"Row {first}: {spelt(reason, as_flags)}"
        decisions.append(f"{len(cohort.skipped):,} of the rows cannot be used. {example}")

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
    named = Counter(map(normalise_name, header))
    stems = Counter(normalise_name(split_unit(name)[0]) for name in header)
    features, notes = list[Feature](), dict[str, str]()
    for column, cells in columns.items():
        name, shown = header[column], quoted(address(header, column))
        guess = guess_feature(name, cells, marks)
        is_code = isinstance(guess, Guess) and "levels" in guess.keys and "id" in words_of(name)
        if names_a_patient(name) or is_id(name) or (is_bookkeeping(name) and not is_code):
            guess = "its name is that of an id, a row number or a result"
        elif named[normalise_name(name)] > 1 or len(name) > LONGEST_NAME:
            guess = "it needs a name of its own"
        elif names_an_outcome(name) or names_a_later_time(name):
            guess = "by its name, it may be known only afterwards"
        if isinstance(guess, str):
            decisions.append(f"Left out {shown}: {guess}.")
            continue

        stem, unit = split_unit(name)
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
    name = feature_name(stem, [other.name for other in others])
    spellings = () if header == name else (header,)
    feature = Feature(name=name, unit=unit or None, spellings=spellings, guessed=True, **guess.keys)
    title = title_of(stem)
    return feature if title in ("", feature.label) else replace(feature, title=title)


def known_only_afterwards(task: Task, cohort: Cohort, header: list[str]) -> dict[str, str]:
    """Each such feature, with the reason."""
    found = {}
    for feature, values in zip(task.features, cohort.X.T, strict=True):
        known = ~np.isnan(values)
        if gives_label_away(values, bool(feature.levels), cohort.y):
            found[feature.name] = "it gives the label away, so it is probably known only afterwards"
        elif _may_be_follow_up(feature, values[known], cohort.y[known]):
            found[feature.name] = _FOLLOW_UP
    # Where one time is known only afterwards, so are the others, such as the time to a treatment.
    if _FOLLOW_UP in found.values() or any(map(names_a_later_time, header)):
        durations = [f.name for f in task.features if names_a_duration(f.label)]
        found = dict.fromkeys(durations, _FOLLOW_UP) | found
    return found


def _may_be_follow_up(feature: Feature, values: Floats, y: Ints) -> bool:
    if feature.label.casefold() in ("time", "stop"):
        return True
    if len(np.unique(y)) < 2:
        return False
    ranking = auc(Sample.of(values, y)).value
    if names_a_duration(feature.label):
        return ranking < _AUC_OF_A_NAMED_TIME
    if feature.levels or "/" in (feature.unit or "") or values.min() < 0:  # no time is like that
        return False
    is_cut_short = np.median(values[y == 1]) < np.median(values[y == 0]) / 2
    return bool(ranking < _AUC_OF_ANY_TIME and is_cut_short)


def try_out(task: Task, cohort: Cohort) -> Sample:
    """Cross-validated risks."""
    rng = np.random.default_rng(0)
    rows = rng.permutation(len(cohort.y))[:_MOST_ROWS]
    X, y = cohort.X[rows], cohort.y[rows]
    split = folds.assign_folds(y, cohort.patients[rows], 5, rng)
    fit = partial(task.recipe().fit, columns=task.columns, rng=rng)
    return Sample.of(folds.out_of_fold(fit, X, y, split), y)


def raise_sensitivity(task: Task, cohort: Cohort) -> tuple[Task, str | None]:
    """With a very good model, the usual sensitivity would clear patients who are probably ill."""
    if min(len(np.unique(cohort.patients[cohort.y == label])) for label in (0, 1)) < 20:
        return task, None
    trial = try_out(task, cohort)
    found = math.floor(100 * (trial.risk[trial.outcome == 1] >= 0.5).mean()) / 100
    if found <= task.sensitivity:
        return task, None
    task = replace(task, sensitivity=min(found, 0.99))
    why = "at a lower one, patients who are probably ill would not be flagged"
    return task, f"The threshold is for a sensitivity of {task.sensitivity:.0%}: {why}."


def name_strong_features(task: Task, cohort: Cohort) -> str | None:
    """No rule can tell a good test from a value that is known only afterwards."""
    strength = {}
    for feature, values in zip(task.features, cohort.X.T, strict=True):
        known = ~np.isnan(values)
        if len(feature.levels) <= 2 and len(np.unique(cohort.y[known])) == 2:
            alone = auc(Sample.of(values[known], cohort.y[known])).value
            strength[feature.name] = max(alone, 1 - alone)
    strong = sorted((n for n in strength if strength[n] >= _STRONG), key=lambda n: -strength[n])
    names = listed((f"{quoted(name)} (AUC {strength[name]:.2f})" for name in strong), 3)
    advice = "Delete any that is not known at the time of the prediction."
    return f"Strong by itself: {names}. {advice}" if strong else None


def settle_gaps(task: Task, cohort: Cohort, answer: str | None) -> tuple[Task, str | None]:
    """The task as the answer has it, and a sentence on that. With no answer, it may ask."""
    telling = {}
    for feature, is_gap in zip(task.features, np.isnan(cohort.X).T, strict=True):
        gaps, rate = int(is_gap.sum()), cohort.y.mean()
        if _FEWEST_GAPS <= gaps <= len(is_gap) - _FEWEST_GAPS:
            without, with_it = cohort.y[is_gap].mean(), cohort.y[~is_gap].mean()
            error = (rate * (1 - rate) * (1 / gaps + 1 / (len(is_gap) - gaps))) ** 0.5
            if abs(without - with_it) > _STANDARD_ERRORS * error:
                telling[feature.name] = abs(without - with_it) / error, without, with_it
    names = sorted(telling, key=telling.__getitem__, reverse=True)
    features = (replace(f, missing_is_informative=f.name in telling) for f in task.features)
    learning = replace(task, features=tuple(features))

    if answer == "informative":
        return learning, f"The model may learn from gaps in: {listed(names) or 'no feature'}."
    if not names:
        return task, None
    if answer is None:
        ignoring, using = (auc(try_out(each, cohort)).value for each in (task, learning))
        if using - ignoring >= _MATTERS:
            _, without, with_it = telling[names[0]]
            raise OpenQuestion(
                f"Not being measured predicts the outcome, for {listed(names, 4)}: "
                f"{percent(without)} of the rows that lack {names[0]} have it, against "
                f"{percent(with_it)}. Using that would raise the AUC from {ignoring:.2f} to "
                f"{using:.2f}. It is `informative` if the reason will last, as when only the sick "
                "are tested, and must stay `neutral` if it is false, as when patients died before "
                "the test. Which is it?",
                "gaps",
                GAP_CHOICES,
                "Say so with",
            )
    return task, "Gaps are neutral: the model learns nothing from a value's absence."
