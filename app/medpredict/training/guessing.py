"""What kind of feature a column is, if it is one at all, and its name, title and unit."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from medpredict.cohort.follow_up import names_follow_up
from medpredict.errors import listed
from medpredict.ml.arrays import Floats
from medpredict.tables.values import is_error, is_limit, is_missing, is_number, read_numbers
from medpredict.task.feature import MAX_LEVELS, MAX_MAGNITUDE, RESERVED_NAMES
from medpredict.task.names import normalise_name, words_of

_DATE = re.compile(r"\d{1,4}([-/.])(\d{1,2}|[A-Za-z]{3})\1\d{2,4}\b|\d{1,2}[A-Za-z]{3}\d{4}$")
_SENTINEL = re.compile(r"-?(9+|9+[678]|7{2,}|8{2,}|9+\.9+|[78]|6{3,})|-1")
_CODED = set("id code type category race ethnicity site centre center region".split())  # noqa: SIM905
_NOT_KNOWN = re.compile(
    r"nk|n/k|unk|d/?k|not (known|recorded|stated|done|available)|do(n't| not) know|refused", re.I
)
_NUMBERS_A_PLACE = re.compile(r"(prov(ider)?|hosp(ital)?|clinic|doctor|site|zip)(num|no|id|code)")
_FEW_VALUES = 6
_ROWS_TO_TELL_AN_ID = 30
_LONGEST_LEVEL = 60
_ROUND_NUMBERS = 1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10

_NAME_AND_UNIT = re.compile(r"(.*?\w.*?)\s*[(\[]([^()\[\]=]+)[)\]]", re.DOTALL)
_SIGNS = {"%": " percent ", "#": " count ", "+": " pos ", "<": " under ", ">": " over "}
_SHORT_FORMS = "BMI BUN ALT AST ALP ECG ECOG EF eGFR ESR HbA1c HIV ICU ID INR MAP pH PSA SpO2"
_ACRONYMS = {word.casefold(): word for word in _SHORT_FORMS.split()}
_LONGEST_TITLE = 60

_OUTCOME = re.compile(
    r"(\w* )?(death|died|dead|deceased|mortality|alive|survived|cens|censor(ed)?|outcome)( \w+)*"
    r"|(fu ?|follow ?up |vital |surv\w* |event |os |final |discharge )?(status|stat|event)"
    r"|recur|recurrence|relapse|cause of death|discharge( \w+)+"
)
_HISTORY = {"family", "history", "prior", "previous", "father", "mother", "baseline"}
_LENGTH_OF_STAY = re.compile(r"(\w+ )*(los|length of stay)( \w+)*")
_DURATION = re.compile(r"(?!pro ?time)\w{0,4} ?time ?\w{0,6}|days?|months?|t ?\d?|tte|start|stop")


class Guess(NamedTuple):
    keys: dict[str, Any]  # of the feature
    notes: dict[str, str]  # on each key that is a guess
    decision: str = ""  # what the user should know without reading the draft


def guess_feature(header: str, cells: list[str], marks: set[str]) -> Guess | str:
    """The guess, or why the column is no feature. `marks` are the file's decimal marks."""
    counts = Counter(cells)  # each distinct cell is looked at once
    known = Counter({x: n for x, n in counts.items() if not (is_missing(x) or is_error(x))})
    if not known:
        return "it is empty"
    if sum(count for cell, count in known.items() if _DATE.match(cell)) > known.total() / 2:
        return "it holds dates"
    numbers = Counter({cell: count for cell, count in known.items() if is_number(cell)})
    are_bands = len(known) <= _FEW_VALUES and any(map(is_limit, numbers))  # such as <50 and >=50
    gaps = sum(count for cell, count in counts.items() if is_missing(cell))
    if numbers.total() > 0.9 * known.total() and not are_bands:
        guess = _number(header, [cell for cell in cells if cell in numbers], marks)
    elif len(numbers) > 2 * _FEW_VALUES and numbers.total() > known.total() / 2:
        word = (known - numbers).most_common(1)[0][0][:40]
        return f"it mixes numbers with words such as {word!r}, which may or may not mean a gap"
    else:
        nones = Counter({cell: n for cell, n in counts.items() if cell.casefold() == "none"})
        codes = Counter({cell: n for cell, n in known.items() if _NOT_KNOWN.fullmatch(cell)})
        guess, gaps = _category(known + nones - codes), gaps - nones.total()
        if codes and isinstance(guess, Guess):
            guess = _with_codes(guess, sorted(codes), codes.total())
    if isinstance(guess, Guess) and (gaps or "missing_codes" in guess.keys):
        guess.keys["optional"] = True
        guess.notes["optional"] = "some rows lack it"
    return guess


def _category(counts: Counter[str]) -> Guess | str:
    levels: dict[str, str] = {}
    for cell, _ in counts.most_common():
        levels.setdefault(cell.casefold(), cell)
    if len(levels) < 2:
        return "it has only one value"
    is_many = len(levels) > min(MAX_LEVELS, counts.total() / 2)
    if is_many or max(map(len, levels)) > _LONGEST_LEVEL:
        return "it has too many values for a category, as free text and ids do"
    keys = {"levels": tuple(levels[key] for key in sorted(levels))}
    return Guess(keys, {"levels": "the values in the file; any other is refused"})


def _number(header: str, cells: list[str], marks: set[str]) -> Guess | str:
    # With no range known, a doubtful `1.200` is read as the smaller value. Cells that cannot be
    # read are skipped here, and training names their rows.
    values = read_numbers(cells, marks, highest=0)
    values = values[np.isfinite(values)]
    if len(values) and np.abs(values).max() > MAX_MAGNITUDE / 10:
        return "its numbers are too large to be measurements"
    is_whole = not (values % 1).any()
    if is_whole and _looks_like_ids(values):
        return "it looks like a row number or an id"
    if is_whole and _looks_like_dates(values) and "birth" not in header.casefold():
        return "it looks like years or day numbers, which can stand for the length of follow-up"
    sentinels = _sentinels(values)
    distinct = np.unique(values[~np.isin(values, sentinels)])
    if len(distinct) < 2:
        return "it has only one value"

    codes = tuple(f"{value:.15g}" for value in distinct[: MAX_LEVELS + 1])
    is_coded = bool(_CODED & {*words_of(header)}) and len(codes) <= min(MAX_LEVELS, len(values) / 5)
    if is_whole and not is_coded and _NUMBERS_A_PLACE.fullmatch("".join(words_of(header))):
        return "it numbers places or carers, and there are too many for a category"
    if is_whole and (len(codes) == 2 or is_coded):
        guess = Guess({"levels": codes}, {"levels": "codes, so a category"})
    else:
        note = "wider than the file; set what is possible"
        if is_whole and len(codes) <= _FEW_VALUES:
            note = f"a number; if these are codes, use levels = [{', '.join(codes)}]"
        low, high = _range(distinct[0], distinct[-1], is_whole)
        if words_of(header)[:1] == ["age"] and 60 <= distinct[-1] <= 110:  # so it is in years
            high = 120
        guess = Guess({"range": (low, high)}, {"range": note})
    if not sentinels:
        return guess
    missing = [int(x) if x % 1 == 0 else x for x in sentinels]
    return _with_codes(guess, missing, int(np.isin(values, sentinels).sum()))


def _with_codes(guess: Guess, codes: Sequence[float | str], rows: int) -> Guess:
    guess.keys["missing_codes"] = tuple(codes)
    guess.notes["missing_codes"] = "they look like codes for a gap"
    words = listed(map(str, codes))
    return guess._replace(decision=f"{words} is read as not measured ({rows:,} rows)")


def _sentinels(values: Floats) -> list[float]:
    """Codes such as 999 or -1 that lie beyond the measurements, and a pile of impossible zeros."""
    distinct, counts = np.unique(values, return_counts=True)
    is_code = np.array(
        [bool(_SENTINEL.fullmatch(f"{x:.15g}")) for x in distinct.tolist()], np.bool_
    )
    ordinary = distinct[~is_code]
    if len(ordinary) < 2:
        return []
    width, step = np.ptp(ordinary), np.diff(ordinary).min()
    found = []
    for side in (1, -1):
        edge = ordinary[::side][-1]
        usual = counts[~is_code][::side][-3:].mean()
        beyond = side * (distinct - edge) > 0
        for value, count in zip(distinct[beyond][::side], counts[beyond][::side], strict=True):
            gap = abs(value - edge)
            is_far = gap > max(width / 2, 2 * step) and (count > 1 or gap > 2 * width)
            is_piled = count >= max(5, 3 * usual) and (
                gap > max(width / 20, step) or value < 0 <= edge
            )
            if is_far or (is_piled and len(ordinary) > _FEW_VALUES):
                found.append(float(value))
            else:
                edge = value
    rest = values[(values != 0) & ~np.isin(values, found)]
    if (values == 0).sum() > 1 and len(ordinary) > 3 * _FEW_VALUES and rest.min() > 0:
        low, median = np.quantile(rest, [0.01, 0.5])
        if low > 0.35 * median and rest.min() > 5 * step:
            found.append(0.0)
    return sorted(found)


def _range(least: float, greatest: float, is_whole: bool) -> tuple[float, float]:
    """Wide enough for the next patient, and narrow enough to refuse another unit.

    Values that lie close together, as temperatures do, get little room, and spread ones get much.
    """
    if least < 0:
        room = (greatest - least) * 0.75
        return -_round_up(room - least), _round_up(max(greatest + room, room))
    if least <= greatest / 20 or (is_whole and least <= 3):
        return 0, _round_up(greatest * (3 if greatest > 10 or not is_whole else 2))
    room = min(max((greatest / least) ** 0.75, 1.15), 2.5)
    return _round_down(least / room), _round_up(greatest * room)


def _looks_like_dates(values: Floats) -> bool:
    """Years; or days since 1900, 1960 or 1970, which lie closer together than a count of cells."""
    if len(np.unique(values)) <= _FEW_VALUES:
        return False
    least, greatest = values.min(), values.max()
    return bool(
        1900 <= least < greatest <= 2050 or 7000 <= least < greatest <= min(1.6 * least, 50_000)
    )


def _looks_like_ids(values: Floats) -> bool:
    if len(values) < _ROWS_TO_TELL_AN_ID or len(np.unique(values)) < len(values):
        return False
    is_dense = np.ptp(values) < 1.5 * len(values)
    return bool(is_dense or (np.diff(values) > 0).all() or values.min() >= 1e6)


def _round_numbers(near: float) -> list[float]:
    """A range ends at one of these, so that it reveals no patient's value."""
    power = math.floor(math.log10(near))
    numbers = (float(f"{step}e{power}") for step in _ROUND_NUMBERS)
    return [int(number) if number % 1 == 0 else number for number in numbers]


def _round_up(value: float) -> float:
    return min(number for number in _round_numbers(value) if number >= value)


def _round_down(value: float) -> float:
    numbers = _round_numbers(value)
    return max((number for number in numbers if number <= value), default=numbers[0])


def split_unit(header: str) -> tuple[str, str]:
    parts = _NAME_AND_UNIT.fullmatch(header)
    return (parts[1], parts[2].strip()) if parts else (header, "")


def feature_name(stem: str, taken: Collection[str]) -> str:
    text = unicodedata.normalize("NFKC", stem).lstrip("# ")
    ending = " neg" if normalise_name(text).endswith("−") else ""
    text = "".join(_SIGNS.get(c, c) for c in text) + ending
    # A lone capital inside a word, as in HbA1c, starts no new word.
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", text).lower()
    name = "_".join(
        "".join(c if f"a{c}".isidentifier() and c != "_" else " " for c in spaced).split()
    )
    if not name.isidentifier() or name in RESERVED_NAMES:
        name = f"value_{name}"
    return name[:64] if name[:64] not in taken else f"{name[:58]}_{len(taken) + 1}"


def title_of(stem: str) -> str:
    """The header as it is written, with capitals for its abbreviations if it has none."""
    words = stem.replace("_", " ").split()
    if stem.islower():
        is_short = re.compile(r"[b-df-hj-np-tv-xz]{2,4}\d?")
        words = [_ACRONYMS.get(w) or (w.upper() if is_short.fullmatch(w) else w) for w in words]
        words[0] = words[0].capitalize() if words[0].islower() else words[0]
    title = " ".join(words)
    return title if len(title) <= _LONGEST_TITLE else ""


def names_an_outcome(header: str) -> bool:
    words = words_of(header)
    return bool(_OUTCOME.fullmatch(" ".join(words))) and _HISTORY.isdisjoint(words)


def names_a_later_time(header: str) -> bool:
    return names_follow_up(header) or bool(_LENGTH_OF_STAY.fullmatch(" ".join(words_of(header))))


def names_a_duration(header: str) -> bool:
    """It may be the follow-up, or a test such as the prothrombin time."""
    return bool(_DURATION.fullmatch(" ".join(words_of(split_unit(header)[0]))))
