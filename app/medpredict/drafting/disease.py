"""Which label is the disease. It is taken from the file only where the file leaves no doubt."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from medpredict.drafting.questions import OpenQuestion
from medpredict.errors import InputError, listed, quoted
from medpredict.files.labels import DENIALS, WORDS, count_labels, label_key
from medpredict.files.values import is_missing, is_number
from medpredict.task.columns import LABEL_NAMES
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
