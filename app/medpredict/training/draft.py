"""Draft a task file from a labelled file, once its owner has said what the columns mean.

The values do not show which label is the disease, when a column became known, or which rows are one
patient's. A wrong guess at those would reverse or inflate the model, so the draft asks. Everything
else is guessed in survey.py.
"""

import io
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np

from medpredict.cohort.doubts import too_many_excluded
from medpredict.cohort.labels import DENIALS, UNLABELLED, codes_or_labels, label_key
from medpredict.cohort.patients import IdColumns, may_be_a_patient, number_ids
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
from medpredict.training.guards import univariate_auc
from medpredict.training.survey import FEW_VALUES, commonest, survey_column

_NAME_AND_UNIT = re.compile(r"(.*?\w.*?)\s*[(\[]([^()\[\]=]+)[)\]]", re.DOTALL)
_NUMBER_OR_RANGE = re.compile(r"(\d+)(?:\s*-\s*(\d+))?")
_SIGNS_AS_WORDS = str.maketrans(
    {"%": " percent ", "#": " count ", "+": " pos ", "<": " under ", ">": " over ", "_": " "}
)
_STRONG_AUC = 0.8  # A column that reaches this by itself may be outcome leakage.
_FEWEST_MISSING = 10  # With fewer missing values, or fewer known ones, no association is tested.
_SIGNIFICANT_Z = 3
# Why each of a feature's keys has its value. The task file shows this in a comment.
_REASONS_FOR_GUESSES = {
    "range": "wider than the file; set what is possible",
    "levels": "the values in the file; any other is refused",
    "missing_codes": "they look like placeholders",
    "optional": "some rows lack it",
    "unit": "from the header",
}


class Draft:
    """A file's columns, and the answers so far. It refuses an answer that the file contradicts.

    A column is known by its index in the header. Its survey has `keys`, the settings that it would
    have in the task file (none if it is unusable), and any `objection` to using it by default.
    `address` gives its header, or `column_3` if that is unclear.
    """

    def __init__(self, path: Path, options: DraftOptions) -> None:
        self._path, self._options, self._data = path, options, RawInput.of(path)
        self._read_options: Options = {"sheet": options["sheet"], "encoding": options["encoding"]}
        label_column = options["label_column"]
        wanted = Wanted(None, key=KeyColumn.named(label_column) if label_column else None)
        with PlainTable(wanted, io.BytesIO(self._data.content), **self._read_options) as table:
            layout = self._layout = table.layout
            self.header = [name.strip() for name in layout.header]
            units = [
                _split_unit(name)[1] or layout.units.get(column, "")
                for column, name in enumerate(self.header)
            ]
            columns = table.read_columns(units)
        self._label_column = layout.key_column
        self._patient_column = self._find_patient_column(columns)

        first_cells = chain.from_iterable(row for _, row in layout.first_rows)
        marks = {layout.decimal_mark} if layout.decimal_mark else decimal_marks(first_cells)
        categories = self._columns_in(options["categories"] or ())
        patients: Ints = np.arange(len(columns[0]))  # With no id, each row is a patient.
        if self._patient_column is not None:
            patients = number_ids(columns[self._patient_column])
        self.surveys = {}
        for column, name in enumerate(self.header):
            if column != self._label_column:
                # Only a text file has an encoding. The cells of other formats have types.
                cells = columns[column] if table.source.encoding else as_category(columns[column])
                survey = survey_column(name, cells, patients, marks, column in categories)
                self.surveys[column] = survey
        self._rule_out_unclear_headers()

        self._features = self._choose_features()
        if options["features"] and (unused := categories.keys() - self._features):
            name = self._name(min(unused))
            raise InputError(f"{name} is a category, so name it as a feature too.")

        self._labels: list[str] = []  # one for each row
        self._negative: list[str] = []  # the values that the user has given to each class
        self._positive: list[str] = []
        self._unassigned = Counter[str]()  # the rows of each other value
        if self._label_column is not None:
            self._assign_labels(self._name(self._label_column), columns[self._label_column])

    def questions(self) -> dict[str, str]:
        """The open questions, by the option that answers each. One answer may settle another."""
        options, questions, label_summary = self._options, {}, ""
        if self._label_column is None:
            questions["label_column"] = "Which column holds the outcome?"
        else:
            label_summary = (
                f"{self._name(self._label_column)} holds {commonest(self._unassigned)}. "
            )
        if not self._positive:
            questions["positive_label"] = (
                f"{label_summary}Which value should the model give the probability of?"
            )
        if not (self._negative or self._classes_are_settled):
            questions["negative_label"] = (
                f"{label_summary}Which value means its absence? A row with any other is not used."
            )
        if not options["features"]:
            questions["features"] = (
                "Which columns are known at the moment when the risk is needed? Name only those, "
                "and not what comes later, such as treatments, complications, the length of stay "
                "or the length of follow-up. Such a column often has no mark. Give headers, "
                "numbers or ranges, as in age,3-7, or all."
            )
        if options["group_column"] is None and self._patient_column is None:
            questions["group_column"] = (
                "Which column is the patient's id? Give '' if each row is a different patient."
            )
        if not options["gaps"] and (columns := self._informative_if_missing()):
            questions["gaps"] = (
                f"The outcome may differ in rows that lack {listed(map(self._name, columns), 4)}. "
                "May the model learn from that? Answer informative if the reason will last, as "
                "when only the sick are tested, and neutral if the outcome caused it, as when "
                "patients died before the test."
            )
        return questions

    def auc_of(self, column: int) -> float | None:
        """How well the column alone predicts the outcome, if that can be measured yet."""
        survey = self.surveys[column]
        if not (survey.keys and self._labels):
            return None
        rows = ~np.isnan(survey.values) & (self._y != UNLABELLED)
        return univariate_auc(survey.values[rows], self._y[rows], "levels" in survey.keys)

    def warnings_of(self, column: int, auc: float | None) -> Iterator[str]:
        survey = self.surveys[column]
        if survey.objection:
            fate = "left out unless it is named" if survey.keys else "unusable"
            yield f"{fate}: {survey.objection}"
        if may_be_a_patient(self.header[column]) or survey.objection.endswith(" an id"):
            ids = survey.values[np.isfinite(survey.values)]
            distinct = len(np.unique(ids))
            if 2 < distinct < len(ids):
                yield f"an id that repeats: {distinct:,} values in {len(ids):,} rows"
        if auc and round(auc, 2) >= _STRONG_AUC:
            yield "very strong by itself: check that it is known in time"
        if "optional" in survey.keys and self._labels:
            absent, is_case = np.isnan(survey.values), self._y == 1
            auc_of_absence = univariate_auc(absent.astype(float), is_case.astype(int))
            if auc_of_absence and auc_of_absence >= _STRONG_AUC:
                yield "its absence alone predicts the outcome: check that it is known in time"
        yield from survey.warnings

    def compose(self) -> tuple[str, list[str]]:
        """The task file's text, and sentences that tell the user what the draft has decided.

        The file starts with a comment that has the command to train it, and those sentences.
        """
        task, reading = self._task(), self._read_options
        has_other_labels = bool(self._negative and self._unassigned)
        if has_other_labels:
            labels = {"positive_label": self._positive, "negative_label": self._negative}
            reading = {**labels, **reading}
        cohort = read_cohort(task, self._data, reading, training=True)
        # Any option that a sentence names is written as a flag of the command.
        decisions = spelt(list(self._decisions(task, cohort)), as_flags)

        file = f"{self._path.stem}.toml"
        can_skip = bool(cohort.skipped) and not too_many_excluded(cohort, task.labels)
        training = {"task": file, "data": self._path, **reading, "out": "my-models"}
        training["skip_bad_rows"] = can_skip or has_other_labels
        flags = as_flags({name: value for name, value in training.items() if value})
        notes = {"name": "guess: from the file's name", "algorithm": 'or "forest"'}
        for name in task.names:
            notes |= {
                f"features.{name}.{key}": f"guess: {why}"
                for key, why in _REASONS_FOR_GUESSES.items()
            }
        lines = [
            comment(f"A draft. Check each guess, save this as {file}, and then run:"),
            "#   medpredict train " + " ".join(flags.splitlines()),
            "#",
            *map(comment, decisions),
            "",
            task_text(task, notes),
        ]
        return "\n".join(lines), decisions

    def _decisions(self, task: Task, cohort: Cohort) -> Iterator[str]:
        controls, cases = np.bincount(cohort.y)
        yield (
            f"The model will give the probability of {task.labels[1]} ({cases:,} rows), against "
            f"{task.labels[0]} ({controls:,})."
        )
        if task.group_column:
            yield f"The patient's id is {quoted(task.group_column)}."
        for column in self._columns_in(self._options["features"] or ()):
            if column in self._features:
                for warning in self.warnings_of(column, self.auc_of(column)):
                    # A warning may be a `Message` that names an option. Only `+` keeps it one.
                    yield f"{self._name(column)}: " + warning + "."
            elif column not in (self._label_column, self._patient_column):
                yield f"Left out {self._name(column)}: {self.surveys[column].objection}."
        if informative := [f.name for f in task.features if f.missing_is_informative]:
            yield f"The model may learn from the absence of {listed(informative)}."
        if skipped := cohort.skipped:
            row = min(skipped)
            yield f"{len(skipped):,} of the rows cannot be used. Row {row}: " + skipped[row]

    def _task(self) -> Task:
        assert self._label_column is not None
        outcome = self.header[self._label_column] or address(self.header, self._label_column)
        negative, positive = tuple(self._negative or self._unassigned), tuple(self._positive)
        name = re.sub("[^a-z0-9]+", "-", self._path.stem.lower())
        patient = self._patient_column
        group_column = "" if patient is None else address(self.header, patient)
        return Task(
            name=name[:64].strip("-") or "model",
            labels=(f"{outcome} = {' or '.join(negative)}", f"{outcome} = {' or '.join(positive)}"),
            label_spellings=(negative, positive),
            label_column=outcome,
            group_column=group_column,
            one_is_disease=negative == ("0",) and positive == ("1",),
            features=self._draft_features(),
        )

    def _draft_features(self) -> tuple[Feature, ...]:
        may_learn = self._options["gaps"] == "informative"
        informative = self._informative_if_missing() if may_learn else []
        stems = Counter(normalise_name(_split_unit(name)[0]) for name in self.header)
        features: dict[str, Feature] = {}
        for column in self._features:
            header, keys = self.header[column], self.surveys[column].keys
            stem, unit = _split_unit(header)  # The stem is the header without its unit.
            if stems[normalise_name(stem)] > 1:  # Only the brackets tell these headers apart.
                stem, unit = header, ""
            unit = unit or self._layout.units.get(column, "")
            has_unit = "range" in keys and not is_missing(unit)
            name = _feature_name(stem, features)
            title = "" if stem.islower() else stem[:60]
            spellings = () if header == name else (header,)
            features[name] = Feature(
                name=name,
                title=title,
                unit=unit if has_unit else None,
                spellings=spellings,
                missing_is_informative=column in informative,
                guessed=True,
                **keys,
            )
        return tuple(features.values())

    def _find_patient_column(self, columns: list[Sequence[str]]) -> int | None:
        """Only a header that names the patient is trusted, since a plain id may be a visit's."""
        stated = self._options["group_column"]
        if stated is not None:
            return list(self._columns_in([stated]))[-1] if stated else None
        candidates = {
            at: list(columns[at]) for at, name in enumerate(self.header) if names_a_patient(name)
        }
        chosen = IdColumns(list(candidates), is_stated=False).choose(self.header, candidates)
        return chosen[0] if chosen else None

    def _rule_out_unclear_headers(self) -> None:
        """Mark a column as unusable if its header is empty, too long or a duplicate."""
        uses = Counter(map(normalise_name, self.header))
        for column, survey in self.surveys.items():
            name = self.header[column]
            if uses[normalise_name(name)] > 1 or not 0 < len(name) <= LONGEST_NAME:
                survey.keys = {}
                survey.objection = survey.objection or "it needs a name of its own"

    def _columns_in(self, lists: Iterable[str]) -> dict[int, bool]:
        """The columns in lists such as `age,3-7`, and whether each was named outside a range."""
        is_named: dict[int, bool] = {}
        for text in lists:
            items = [text] if text in self.header else text.split(",")
            for item in items:
                columns = self._columns_of(item.strip())
                for column in columns:
                    is_named[column] = len(columns) == 1 or is_named.get(column, False)
        return is_named

    def _columns_of(self, item: str) -> Sequence[int]:
        """`item` is a header, a column's number from 1, a range of numbers, or `all`."""
        width = len(self.header)
        if item == "all":
            first, last = 1, width
        elif numbers := _NUMBER_OR_RANGE.fullmatch(item):
            first, last = int(numbers[1]), int(numbers[2] or numbers[1])
        else:
            return [find_column(self.header, item)]
        if item in self.header:
            number = self.header.index(item) + 1
            if not first == last == number:
                raise InputError(
                    f"{quoted(item)} is also a header. Write column_{number} for that column."
                )
        if not 1 <= first <= last <= width:
            raise InputError(f"{quoted(item)} is not among the columns, which are 1 to {width}.")
        return range(first - 1, last)

    def _choose_features(self) -> list[int]:
        """Until the user has chosen, every usable column counts as a feature."""
        chosen, features = self._options["features"], []
        for column, is_named in sorted(self._columns_in(chosen or ["all"]).items()):
            if column in (self._label_column, self._patient_column):
                objection, is_usable = "it is the outcome or the patient's id", False
            else:
                survey = self.surveys[column]
                objection, is_usable = survey.objection, bool(survey.keys)
            if is_named and not is_usable:
                raise InputError(f"{self._name(column)} cannot be a feature: {objection}.")
            if is_named or not objection:
                features.append(column)
        if chosen and not 0 < len(features) <= MAX_FEATURES:
            raise InputError(
                f"A model needs 1 to {MAX_FEATURES} features, and {len(features):,} of those "
                "columns are usable."
            )
        return features

    def _assign_labels(self, column_name: str, cells: Sequence[str]) -> None:
        """Match the values that the user has given for each class with those in the file."""
        negative = self._options["negative_label"] or []
        positive = self._options["positive_label"] or []
        stated = [*negative, *positive]
        # A coded column is read by its value labels, unless the user has stated its codes.
        cells = codes_or_labels(list(cells), stated)
        spelling: dict[str, str] = {}  # Each label is spelt as it first appears.
        self._labels = [spelling.setdefault(label_key(cell), cell.strip()) for cell in cells]

        counts = Counter(self._labels)
        values = {value: rows for value, rows in counts.items() if not is_missing(value)}
        if len(values) == 1:  # Beside a single label, a word such as "none" is the other class.
            for value, rows in counts.items():
                if label_key(value) in DENIALS:
                    values[value] = rows
        if not 2 <= len(values) <= FEW_VALUES:
            raise InputError(
                f"The outcome needs 2 to {FEW_VALUES} values, and {column_name} has "
                f"{len(values):,}."
            )
        for value in stated:
            if label_key(value) not in spelling:
                raise InputError(
                    f"No row has the label {quoted(value)}: the labels are {commonest(values)}."
                )

        self._negative = [spelling[label_key(value)] for value in negative]
        self._positive = [spelling[label_key(value)] for value in positive]
        self._unassigned.update(values)
        for value in self._negative + self._positive:
            del self._unassigned[value]
        overlap = set(self._negative) & set(self._positive)
        if overlap or not (self._negative or self._unassigned):
            raise InputError("Each class needs a label of its own.")

    @property
    def _classes_are_settled(self) -> bool:
        """Whether no further answer can change how the rows divide into two classes."""
        # Either both classes are stated, or one value is left for each class that is not.
        open_classes = [self._negative, self._positive].count([])
        return open_classes in (0, len(self._unassigned))

    @cached_property
    def _y(self) -> Ints:
        """Each row's class. Until the user says, it is the commonest value against the others."""
        others = [value for value, _ in self._unassigned.most_common()]
        # `others[1:]` is empty if the stated negative class leaves only one value.
        positive = self._positive or others[1:] or others
        classes = dict.fromkeys(self._negative or others, 0) | dict.fromkeys(positive, 1)
        return np.array([classes.get(label, UNLABELLED) for label in self._labels], np.intp)

    def _informative_if_missing(self) -> list[int]:
        """The features whose absence predicts the outcome, or may once the classes are settled."""
        informative = []
        for column in self._features:
            survey = self.surveys[column]
            absent = np.isnan(survey.values)
            smaller_group = np.bincount(absent, minlength=2).min()
            if "optional" not in survey.keys or smaller_group < _FEWEST_MISSING:
                continue
            if not self._classes_are_settled or _are_associated(absent, self._y):
                informative.append(column)
        return informative

    def _name(self, column: int) -> str:
        return quoted(address(self.header, column))


def _are_associated(absent: Bools, y: Ints) -> bool:
    """The two-proportion z-test. Its statistic is the correlation times the square root of n."""
    rows = y != UNLABELLED
    with np.errstate(all="ignore"):
        correlation = np.corrcoef(absent[rows], y[rows])[0, 1]
    z = correlation * np.sqrt(rows.sum())
    return bool(abs(z) > _SIGNIFICANT_Z)


def _split_unit(header: str) -> tuple[str, str]:
    """For example, `Chol (mg/dL)` gives `Chol` and `mg/dL`."""
    parts = _NAME_AND_UNIT.fullmatch(header)
    return (parts[1], parts[2].strip()) if parts else (header, "")


def _feature_name(stem: str, taken: Collection[str]) -> str:
    """An identifier in snake case that is not yet taken, such as `baso_percent` for `BASO%`."""
    text = unicodedata.normalize("NFKC", stem).lstrip("# ")
    if normalise_name(text).endswith("−"):  # a trailing minus, as in ER-
        text += " neg"
    text = text.translate(_SIGNS_AS_WORDS)
    # Split camel case. A lone capital inside a word, as in HbA1c, starts no new word.
    text = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", text).lower()
    # Keep the characters that an identifier can have after its first letter.
    characters = [each if f"a{each}".isidentifier() else " " for each in text]
    name = "_".join("".join(characters).split())
    if not name.isidentifier() or name in RESERVED_NAMES:
        name = f"value_{name}"
    name, number = name[:64], len(taken)
    prefix = name[:58]  # This leaves room for a number.
    while name in taken:
        number += 1
        name = f"{prefix}_{number}"
    return name
