"""What a draft must ask, because a wrong guess would flip or inflate the model."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from medpredict.cohort.labels import DENIALS, WORDS, count_labels, label_key
from medpredict.cohort.patients import choose_patient_column, may_be_a_patient
from medpredict.errors import InputError, Problem, listed, quoted
from medpredict.ml.arrays import Ints
from medpredict.tables.values import is_missing, is_number, ungrouped_number
from medpredict.task.columns import LABEL_NAMES, address, is_id, names_a_patient
from medpredict.task.names import normalise_name, words_of

_MOST_VALUES = 12
_MOST_STRAYS = 0.1  # of the rarer class
# These say only whether the column's header holds.
_NO = {"0", "-", "absent", "absence", "none", *WORDS[0]}
_YES = {"1", "+", "present", "presence", *WORDS[1]}
_SAYS_NOTHING = re.compile("|".join(["", "status", r"column_\d+", *LABEL_NAMES]))
_DENYING = ("no", "not", "non", "un", "without", "never", "free")
_GOOD = set(
    """healthy health normal control controls benign alive living lived live lives survived survive
    survives survival survivor surv well good favorable favourable cured cure recovered recovery
    remission success successful improved responder response censored censor cens cnsr discharged
    free vivo sano""".split()  # noqa: SIM905
)
_BAD = set(
    """dead died death die dies deceased expired mortality malignant malignancy abnormal case cases
    sick ill disease diseased cancer impaired poor bad unfavorable unfavourable failure relapse
    relapsed recurrence event muerto enfermo""".split()  # noqa: SIM905
)

_HOW = "Name it, or '' for none, with"
_VISIT_NUMBER = re.compile(r"(?<=\w)[-_ /][A-Za-z]{0,5}\d{1,2}$")
_FEWEST_PATIENTS = 20
_ROWS_A_PATIENT = 1.2, 100  # on average, for a column that may be the patient's
_SAME_OUTCOME = 0.7  # how much less often equal values differ in outcome than neighbouring ones


class OpenQuestion(InputError):
    """It is answered by an option. On a terminal, the command asks for the value."""

    def __init__(self, question: str, option: str, choices: Sequence[str], how: str) -> None:
        self.question, self.option, self.choices = question, option, list(choices)
        placeholder = "|".join(choices) if option == "gaps" else option.rpartition("_")[2].upper()
        super().__init__([Problem((), f"{question} {how}", "question", {option: placeholder})])


def label_keys(
    header: str, cells: list[str], positive: Sequence[str], negative: Sequence[str]
) -> tuple[dict[str, Any], str]:
    """The task's keys for its labels, and a sentence on what was taken."""
    counts = count_labels(cells)
    values = [key for key, _ in counts.most_common() if not is_missing(key)]
    if len(values) == 1:
        values += [key for key in DENIALS if key in counts]
    if not 2 <= len(values) <= _MOST_VALUES:
        seen = listed(map(quoted, values), 4) or "nothing"
        raise InputError(
            f"The labels need 2 to {_MOST_VALUES} values, and {quoted(header)} holds {seen}."
        )

    if positive or negative:
        healthy, ill = _as_stated(header, counts, values, positive, negative)
    else:
        healthy, ill = _from_the_file(header, counts, values)
    words = tuple(" or ".join(each) for each in (healthy, ill))
    keys: dict[str, Any] = {"labels": words, "label_column": header or None}
    # "Yes" under `stroke` is a stroke. Any other code keeps its own name, which cannot be wrong.
    name = "_".join(words_of(header))
    if words[0] in _NO and words[1] in _YES and _meaning(header) >= 0:
        name = "event" if _SAYS_NOTHING.fullmatch(name) else name
        keys["labels"] = f"no_{name}", name
    if keys["labels"] != words or len(healthy) + len(ill) > 2:
        keys["label_spellings"] = tuple(healthy), tuple(ill)
    keys["one_is_disease"] = words == ("0", "1") or not any(map(is_number, values))
    return keys, f"The disease is {_counted(ill, counts)}, against {_counted(healthy, counts)}."


def _as_stated(
    header: str,
    counts: Counter[str],
    values: list[str],
    positive: Sequence[str],
    negative: Sequence[str],
) -> tuple[list[str], list[str]]:
    ill, healthy = (list(dict.fromkeys(map(label_key, each))) for each in (positive, negative))
    if absent := [key for key in (*ill, *healthy) if key not in counts]:
        seen = _counted(values, counts)
        raise InputError(f"No row has the label {quoted(absent[0])}: the labels are {seen}.")
    rest = [key for key in values if key not in (*ill, *healthy)]
    if {*ill} & {*healthy} or not (rest or (ill and healthy)):
        raise InputError("Each class needs a label of its own.")
    if ill and healthy:
        return healthy, ill
    if len(rest) > 1 and not _are_strays(rest[1:], [*ill, *healthy, rest[0]], counts):
        meaning, option = (
            ("its absence", "negative_label") if ill else ("the disease", "positive_label")
        )
        question = f"{quoted(header)} also holds {_counted(rest, counts)}. Which mean {meaning}?"
        raise OpenQuestion(question, option, rest, "Any other will make a bad row. Give each with")
    return healthy or rest[:1], ill or rest[:1]


def _from_the_file(
    header: str, counts: Counter[str], values: list[str]
) -> tuple[list[str], list[str]]:
    if len(values) == 2 or _are_strays(values[2:], values[:2], counts):
        for healthy, ill in (values[:2], values[1::-1]):
            if _is_surely_worse(ill, healthy, header):
                return [healthy], [ill]
    question = f"{quoted(header)} holds {_counted(values, counts)}. Which means the disease?"
    raise OpenQuestion(question, "positive_label", values, "Give it, or each of them, with")


def _are_strays(others: list[str], main: list[str], counts: Counter[str]) -> bool:
    """A few odd words are slips. A rare number may be a grade."""
    are_few = sum(counts[key] for key in others) <= _MOST_STRAYS * min(counts[key] for key in main)
    return are_few and not any(map(is_number, others))


def _is_surely_worse(value: str, other: str, header: str) -> bool:
    if value in _YES and other in _NO:  # But a 1 under `survived` is no disease.
        return _meaning(header) >= 0
    if _meaning(value) or _meaning(other):
        return _meaning(value) > _meaning(other)
    return _denies(other, value)


def _meaning(text: str) -> int:
    """1 for words that are bad news, -1 for good news, and 0 if they do not say."""
    words = words_of(text)
    is_denied = bool({*words} & {*_DENYING})
    named = {*words} - {"free"} if len(words) > 1 else {*words}
    news = bool(named & _BAD) - bool(named & _GOOD)
    if named & _BAD and named & _GOOD:  # such as "disease-free survival"
        return -1
    return -news if is_denied and news else news


def _denies(denial: str, value: str) -> bool:
    """As `notckd` does `ckd`, or `no` and `absent` do any finding."""
    stem, whole = normalise_name(value).removeprefix("with"), normalise_name(denial)
    forms = {form for word in _DENYING for form in (word + stem, stem + word)} | {f"{stem}−"}
    is_plain_no = denial in _NO and not is_number(denial) and value not in _NO
    return not is_number(value) and (whole in forms or is_plain_no)


def _counted(values: Sequence[str], counts: Counter[str]) -> str:
    return listed(f"{quoted(value)} ({counts[value]:,} rows)" for value in values)


def patient_column(header: Sequence[str], columns: Mapping[int, list[str]], y: Ints) -> int | None:
    """`y` numbers the label of each row. It asks about a column that may be the patient."""
    ids = {at: cells for at, cells in columns.items() if may_be_a_patient(header[at])}
    chosen = choose_patient_column(header, ids)
    if chosen is not None and names_a_patient(header[chosen]):
        return chosen
    codes = {at: np.unique(cells, return_inverse=True)[1] for at, cells in columns.items()}
    if chosen is not None and _repeats(columns[chosen]):
        if is_id(header[chosen]):
            return chosen
        raise _question(header, chosen, codes[chosen])
    for at, cells in columns.items():
        if _repeats(cells) and _marks_people(at, cells, codes, y):
            raise _question(header, at, codes[at])
    for at, cells in columns.items():
        stems = [] if _repeats(cells) else [_VISIT_NUMBER.sub("", cell) for cell in cells]
        if _repeats(stems) and _marks_people(at, stems, codes, y):
            question = (
                f"{quoted(address(header, at))} seems to number the visits of {len(set(stems)):,} "
                "patients. If so, add a column with the patient's id alone. Which column is the "
                "patient?"
            )
            raise OpenQuestion(question, "group_column", [""], _HOW)
    return chosen


def _repeats(cells: list[str]) -> bool:
    known = [cell for cell in cells if not is_missing(cell)]
    return len(set(known)) < len(known)


def _marks_people(at: int, cells: list[str], codes: Mapping[int, Ints], y: Ints) -> bool:
    """Whether rows with the same value are alike in a way that a measurement would not explain."""
    distinct = sorted(set(cells), key=lambda cell: (ungrouped_number(cell) or 0, cell))
    fewest, most = _ROWS_A_PATIENT
    is_fractional = any((ungrouped_number(cell) or 0) % 1 for cell in distinct)
    if len(distinct) < _FEWEST_PATIENTS or is_fractional or any(map(is_missing, distinct)):
        return False
    if not fewest <= len(cells) / len(distinct) <= most:
        return False
    rank = {cell: place for place, cell in enumerate(distinct)}
    own = np.array([rank[cell] for cell in cells])
    order = np.argsort(own, kind="stable")
    is_same = np.diff(own[order]) == 0
    if is_same.sum() < _FEWEST_PATIENTS:
        return False

    # A measurement's equal values are hardly more alike than its neighbouring ones.
    def excess(values: Ints) -> float:
        differs = np.diff(values[order]) != 0
        between = differs[~is_same].mean()
        return float(1 - differs[is_same].mean() / between) if between > 0.15 else 0

    is_constant = (
        excess(other) > 0.9 and other.max() < 0.9 * len(distinct)
        for column, other in codes.items()
        if column != at and other.max() >= 10
    )
    return excess(y) > _SAME_OUTCOME or (excess(y) > 0.1 and any(is_constant))


def _question(header: Sequence[str], at: int, codes: Ints) -> OpenQuestion:
    name = address(header, at)
    question = (
        f"{quoted(name)} has {int(codes.max()) + 1:,} values in {len(codes):,} rows, and may be "
        "the patient's id. Which column is the patient?"
    )
    return OpenQuestion(question, "group_column", [name, ""], _HOW)
