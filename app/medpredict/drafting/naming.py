"""A feature's name, title and unit from its column's header, and what else a header shows."""

import re
import unicodedata
from collections.abc import Collection

from medpredict.files.follow_up import names_follow_up
from medpredict.task.feature import RESERVED_NAMES
from medpredict.task.names import normalise_name, words_of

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
