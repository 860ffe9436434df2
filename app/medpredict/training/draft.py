"""Draft a task file from a labelled file, once its owner has said what the columns mean.

Values do not show which label is the disease, when a column became known, or which rows are one
patient's. A wrong guess at those would flip or inflate the model, so they are questions.
"""

import io
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from medpredict.cohort.doubts import too_many_excluded
from medpredict.cohort.labels import DENIALS, UNLABELLED, codes_or_labels, label_key
from medpredict.cohort.patients import choose_patient_column, may_be_a_patient, number_ids
from medpredict.cohort.rows import Cohort, RawInput, read_cohort
from medpredict.errors import InputError, Options, as_flags, listed, quoted, spelt
from medpredict.ml.arrays import Bools, Ints
from medpredict.options import DraftOptions
from medpredict.tables.layout import KeyColumn, Wanted
from medpredict.tables.reading import PlainTable
from medpredict.tables.sheet import as_category
from medpredict.tables.values import decimal_marks, is_missing
from medpredict.task.columns import address, find_column, names_a_patient
from medpredict.task.definition import MAX_FEATURES, Task
from medpredict.task.feature import RESERVED_NAMES, Feature
from medpredict.task.names import LONGEST_NAME, normalise_name
from medpredict.task.toml_file import comment, task_text
from medpredict.training.guards import auc_alone
from medpredict.training.survey import FEW_VALUES, commonest, survey_column

_NAME_AND_UNIT = re.compile(r"(.*?\w.*?)\s*[(\[]([^()\[\]=]+)[)\]]", re.DOTALL)
_SIGNS = {"%": " percent ", "#": " count ", "+": " pos ", "<": " under ", ">": " over "}
_NUMBERS = re.compile(r"(\d+)(?:\s*-\s*(\d+))?")
_STRONG_AUC = 0.8
_FEWEST_MISSING = 10
_CLEARLY = 3  # standard errors
_NOTES = {
    "range": "wider than the file; set what is possible",
    "levels": "the values in the file; any other is refused",
    "missing_codes": "they look like placeholders",
    "optional": "some rows lack it",
    "unit": "from the header",
}
_WHICH_FEATURES = (
    "Which columns are known at the moment when the risk is needed? Name only those, and not what "
    "comes later, such as treatments, complications, the length of stay or the length of "
    "follow-up. Such a column often has no mark."
)


class Question(NamedTuple):
    option: str
    placeholder: str
    text: str


class Draft:
    """A file's columns, and the answers so far. It refuses an answer that the file contradicts."""

    def __init__(self, path: Path, options: DraftOptions) -> None:
        self._path, self._options = path, options
        self._data, name = RawInput.of(path), options["label_column"]
        wanted = Wanted(None, key=KeyColumn.named(name) if name else None)
        self._reading: Options = {"sheet": options["sheet"], "encoding": options["encoding"]}
        with PlainTable(wanted, io.BytesIO(self._data.content), **self._reading) as table:
            layout = self._layout = table.layout
            units = [_split_unit(name.strip())[1] for name in layout.header]
            units = [unit or layout.units.get(column, "") for column, unit in enumerate(units)]
            cells = table.read_columns(units)
        self.header = [name.strip() for name in layout.header]
        self._label = layout.key_column
        self._labels = [] if self._label is None else list(cells[self._label])
        self._patient = self._find_patient(cells)

        first_cells = chain.from_iterable(row for _, row in layout.first_rows)
        marks = {layout.decimal_mark} if layout.decimal_mark else decimal_marks(first_cells)
        coded = self._named(options["categories"] or ())
        ids = [""] * len(cells[0]) if self._patient is None else cells[self._patient]
        patients = number_ids(ids)
        self.columns = {
            column: survey_column(
                self.header[column],
                each if table.source.encoding else as_category(each),
                patients,
                marks,
                column in coded,
            )
            for column, each in enumerate(cells)
            if column != self._label
        }
        spellings = Counter(map(normalise_name, self.header))
        for column, survey in self.columns.items():
            if (
                spellings[normalise_name(self.header[column])] > 1
                or not 0 < len(self.header[column]) <= LONGEST_NAME
            ):
                survey.keys, survey.objection = {}, survey.objection or "it needs a name of its own"
        self._features = self._choose_features()
        if options["features"] and (idle := coded.keys() - self._features):
            raise InputError(f"{self._name(min(idle))} is a category, so name it as a feature too.")
        self._healthy, self._ill, self._unassigned = self._assign_labels()

    def questions(self) -> list[Question]:
        """All that are open, including those that another's answer may make needless."""
        options, questions = self._options, []
        if self._label is None:
            questions.append(Question("label_column", "NAME", "Which column holds the outcome?"))
        values = commonest(Counter(self._unassigned))
        holds = "" if self._label is None else f"{self._name(self._label)} holds {values}. "
        if not self._ill:
            text = f"{holds}Which value should the model give the probability of?"
            questions.append(Question("positive_label", "VALUE", text))
        if not self._healthy and len(self._unassigned) != 2 - bool(self._ill):
            text = f"{holds}Which value means its absence? A row with any other is not used."
            questions.append(Question("negative_label", "VALUE", text))
        if not options["features"]:
            text = f"{_WHICH_FEATURES} Give headers, numbers or ranges, as in age,3-7, or all."
            questions.append(Question("features", "LIST", text))
        if options["group_column"] is None and self._patient is None:
            text = "Which column is the patient's id? Give '' if each row is a different patient."
            questions.append(Question("group_column", "NAME", text))
        if not options["gaps"] and (telling := self._telling_gaps()):
            text = (
                f"The outcome may differ in rows that lack {listed(map(self._name, telling), 4)}. "
                "May the model learn from that? Answer informative if the reason will last, as "
                "when only the sick are tested, and neutral if the outcome caused it, as when "
                "patients died before the test."
            )
            questions.append(Question("gaps", "informative|neutral", text))
        return questions

    def auc_of(self, column: int) -> float | None:
        survey = self.columns[column]
        if not (survey.keys and self._labels):
            return None
        rows = ~np.isnan(survey.values) & (self._y != UNLABELLED)
        return auc_alone(survey.values[rows], "levels" in survey.keys, self._y[rows])

    def marks_of(self, column: int, auc: float | None) -> Iterator[str]:
        survey = self.columns[column]
        if survey.objection:
            fate = "left out unless it is named" if survey.keys else "unusable"
            yield f"{fate}: {survey.objection}"
        if may_be_a_patient(self.header[column]) or survey.objection.endswith(" an id"):
            known = survey.values[np.isfinite(survey.values)]
            if 2 < (ids := len(np.unique(known))) < len(known):
                yield f"an id that repeats: {ids:,} values in {len(known):,} rows"
        if auc and round(auc, 2) >= _STRONG_AUC:
            yield "very strong by itself: check that it is known in time"
        if "optional" in survey.keys and self._labels:
            is_missing = np.isnan(survey.values).astype(np.float64)
            if (auc_alone(is_missing, False, np.equal(self._y, 1) * 1) or 0) >= _STRONG_AUC:
                yield "its absence alone predicts the outcome: check that it is known in time"
        yield from survey.marks

    def compose(self) -> tuple[str, list[str]]:
        """The task file, whose first comment has the command that trains it, and its decisions."""
        task, reading = self._task(), self._reading
        file = f"{self._path.stem}.toml"
        has_other_labels = bool(self._healthy and self._unassigned)
        if has_other_labels:
            reading = {"positive_label": self._ill, "negative_label": self._healthy, **reading}
        cohort = read_cohort(task, self._data, reading, training=True)
        decisions = [spelt(each, as_flags) for each in self._decisions(task, cohort)]
        can_skip = bool(cohort.skipped) and not too_many_excluded(cohort, task.labels)
        training = {"task": file, "data": self._path, **reading, "out": "my-models"}
        training["skip_bad_rows"] = can_skip or has_other_labels
        flags = as_flags({name: value for name, value in training.items() if value})
        lines = [
            comment(f"A draft. Check each guess, save this as {file}, and then run:"),
            "#   medpredict train " + " ".join(flags.splitlines()),
            "#",
            *map(comment, decisions),
        ]
        notes = {"name": "guess: from the file's name", "algorithm": 'or "forest"'}
        for name in task.names:
            notes |= {f"features.{name}.{key}": f"guess: {note}" for key, note in _NOTES.items()}
        return "\n".join([*lines, "", task_text(task, notes)]), decisions

    def _decisions(self, task: Task, cohort: Cohort) -> Iterator[str]:
        cases = int(cohort.y.sum())
        yield (
            f"The model will give the probability of {task.labels[1]} ({cases:,} rows), against "
            f"{task.labels[0]} ({len(cohort.y) - cases:,})."
        )
        if task.group_column:
            yield f"The patient's id is {quoted(task.group_column)}."
        for column in self._named(self._options["features"] or ()):
            if column in self._features:
                marks = self.marks_of(column, self.auc_of(column))
                yield from (f"{self._name(column)}: " + mark + "." for mark in marks)
            elif column in self.columns and column != self._patient:
                yield f"Left out {self._name(column)}: {self.columns[column].objection}."
        if informative := [f.name for f in task.features if f.missing_is_informative]:
            yield f"The model may learn from the absence of {listed(informative)}."
        for row, reason in islice(cohort.skipped.items(), 1):
            yield f"{len(cohort.skipped):,} of the rows cannot be used. Row {row}: " + reason

    def _task(self) -> Task:
        assert self._label is not None
        title = self.header[self._label] or address(self.header, self._label)
        healthy, ill = self._healthy or [*self._unassigned], self._ill
        informative = self._telling_gaps() if self._options["gaps"] == "informative" else []
        stems = Counter(normalise_name(_split_unit(name)[0]) for name in self.header)
        features: dict[str, Feature] = {}
        for column in self._features:
            header, keys = self.header[column], self.columns[column].keys
            stem, unit = _split_unit(header)
            if stems[normalise_name(stem)] > 1:
                stem, unit = header, ""
            unit = unit or self._layout.units.get(column, "")
            name = _feature_name(stem, features)
            features[name] = Feature(
                name=name,
                title="" if stem.islower() else stem[:60],
                unit=unit if "range" in keys and not is_missing(unit) else None,
                spellings=() if header == name else (header,),
                missing_is_informative=column in informative,
                guessed=True,
                **keys,
            )
        return Task(
            name=re.sub("[^a-z0-9]+", "-", self._path.stem.lower())[:64].strip("-") or "model",
            labels=(f"{title} = {' or '.join(healthy)}", f"{title} = {' or '.join(ill)}"),
            label_spellings=(tuple(healthy), tuple(ill)),
            label_column=title,
            group_column="" if self._patient is None else address(self.header, self._patient),
            one_is_disease=(healthy, ill) == (["0"], ["1"]),
            features=tuple(features.values()),
        )

    def _find_patient(self, cells: list[Sequence[str]]) -> int | None:
        if (name := self._options["group_column"]) is not None:
            return self._named([name]).popitem()[0] if name else None
        named = {c: list(cells[c]) for c, name in enumerate(self.header) if names_a_patient(name)}
        return choose_patient_column(self.header, named)

    def _named(self, lists: Iterable[str]) -> dict[int, bool]:
        """The columns of some lists, and whether each was named by itself, not in a range."""
        columns: dict[int, bool] = {}
        for text in lists:
            for item in [text] if text in self.header else map(str.strip, text.split(",")):
                places = self._places(item)
                columns |= {c: len(places) == 1 or columns.get(c, False) for c in places}
        return columns

    def _places(self, item: str) -> range:
        width, numbers = len(self.header), _NUMBERS.fullmatch(item)
        if not (numbers or item == "all"):
            column = find_column(self.header, item)
            return range(column, column + 1)
        first, last = (int(numbers[1]), int(numbers[2] or numbers[1])) if numbers else (1, width)
        if item in self.header and (first, last) != (self.header.index(item) + 1,) * 2:
            place = f"column_{self.header.index(item) + 1}"
            raise InputError(f"{quoted(item)} is also a header. Write {place} for that column.")
        if not 1 <= first <= last <= width:
            raise InputError(f"{quoted(item)} is not among the columns, which are 1 to {width}.")
        return range(first - 1, last)

    def _choose_features(self) -> list[int]:
        """Until they are named, any usable column may become one."""
        features = []
        for column, is_named in sorted(self._named(self._options["features"] or ["all"]).items()):
            survey = self.columns.get(column)
            if survey is None or column == self._patient:
                objection, is_usable = "it is the outcome or the patient's id", False
            else:
                objection, is_usable = survey.objection, bool(survey.keys)
            if is_named and not is_usable:
                raise InputError(f"{self._name(column)} cannot be a feature: {objection}.")
            if is_named or not objection:
                features.append(column)
        if self._options["features"] and not 0 < len(features) <= MAX_FEATURES:
            raise InputError(
                f"A model needs 1 to {MAX_FEATURES} features, and {len(features):,} of those "
                "columns are usable."
            )
        return features

    def _assign_labels(self) -> tuple[list[str], list[str], Counter[str]]:
        """The values of each class as the file spells them, and the counts of the others."""
        if self._label is None:
            return [], [], Counter()
        stated = [self._options["negative_label"] or [], self._options["positive_label"] or []]
        self._labels = codes_or_labels(self._labels, [*stated[0], *stated[1]])
        spelling = {label_key(cell): cell.strip() for cell in dict.fromkeys(reversed(self._labels))}
        self._labels = [spelling[label_key(cell)] for cell in self._labels]
        counts = Counter(self._labels)
        values = Counter({value: rows for value, rows in counts.items() if not is_missing(value)})
        if len(values) == 1:
            values.update(
                {value: rows for value, rows in counts.items() if label_key(value) in DENIALS}
            )
        if not 2 <= len(values) <= FEW_VALUES:
            raise InputError(
                f"The outcome needs 2 to {FEW_VALUES} values, and {self._name(self._label)} has "
                f"{len(values):,}."
            )
        for value in (*stated[0], *stated[1]):
            if label_key(value) not in spelling:
                raise InputError(
                    f"No row has the label {quoted(value)}: the labels are {commonest(values)}."
                )
        healthy, ill = ([spelling[label_key(value)] for value in each] for each in stated)
        rest = Counter(
            {value: rows for value, rows in values.items() if value not in healthy + ill}
        )
        if {*healthy} & {*ill} or (ill and not (healthy or rest)):
            raise InputError("Each class needs a label of its own.")
        return healthy, ill, rest

    @cached_property
    def _y(self) -> Ints:
        """Until the labels are assigned, it is the commonest value against the others."""
        rest = [value for value, _ in self._unassigned.most_common()]
        ill = self._ill or rest[1:] or rest
        healthy = self._healthy or [value for value in rest if value not in ill]
        meaning = dict.fromkeys(healthy, 0) | dict.fromkeys(ill, 1)
        return np.array([meaning.get(label, UNLABELLED) for label in self._labels], np.intp)

    def _telling_gaps(self) -> list[int]:
        """The features where the outcome rate clearly differs if they are missing, or yet may."""
        is_settled = (self._healthy and self._ill) or len(self._unassigned) + len(self._ill) == 2
        telling = []
        for column in self._features:
            is_missing = np.isnan(self.columns[column].values)
            if min(is_missing.sum(), (~is_missing).sum()) < _FEWEST_MISSING:
                continue
            if not is_settled or abs(_association(is_missing, self._y)) > _CLEARLY:
                telling.append(column)
        return [column for column in telling if "optional" in self.columns[column].keys]

    def _name(self, column: int) -> str:
        return quoted(address(self.header, column))


def _association(is_missing: Bools, y: Ints) -> float:
    """The z of the test of two proportions, which is their correlation times the root of n."""
    is_missing, y = is_missing[y != UNLABELLED], y[y != UNLABELLED]
    with np.errstate(all="ignore"):
        return float(np.corrcoef(is_missing, y)[0, 1] * np.sqrt(len(y)))


def _split_unit(header: str) -> tuple[str, str]:
    parts = _NAME_AND_UNIT.fullmatch(header)
    return (parts[1], parts[2].strip()) if parts else (header, "")


def _feature_name(stem: str, taken: Collection[str]) -> str:
    text = unicodedata.normalize("NFKC", stem).lstrip("# ")
    ending = " neg" if normalise_name(text).endswith("−") else ""
    text = "".join(_SIGNS.get(c, c) for c in text) + ending
    # A lone capital inside a word, as in HbA1c, starts no new word.
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", text).lower()
    words = "".join(c if f"a{c}".isidentifier() else " " for c in spaced.replace("_", " ")).split()
    name = "_".join(words)
    if not name.isidentifier() or name in RESERVED_NAMES:
        name = f"value_{name}"
    return name[:64] if name[:64] not in taken else f"{name[:58]}_{len(taken) + 1}"
