"""The one table that turns a JSON key, a column header or a tensor name into a feature."""

import difflib
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from medpredict.errors import MAX_PROBLEMS, Problem, quoted
from medpredict.task.feature import Feature

LONGEST_NAME = 500  # A questionnaire's export has whole questions as headers.
_NAME_AND_UNIT = re.compile(r"(.+?)[(\[](.*)[)\]]\s*", re.DOTALL)
_NOT_A_LETTER = re.compile(r"[\W_]+")
_SIGNS = "%‰#+−±<>≤≥"
# A hyphen is a minus where it ends a word or the name, and otherwise only joins words.
_MINUS = re.compile(r"(?<=[^\W_])[-–](?![\w(\[])|[-–](?=\s*[)\]]?\s*$)")
_SAME_LETTERS = str.maketrans({"μ": "u", "\N{COMBINING DOT ABOVE}": None, "−": "-", "٪": "%"})


def normalise_name(name: str) -> str:
    """A name without its case, its spaces, and the punctuation that changes no meaning.

    Signs stay, as in `CD4+`, `NEUT%` and `NEUT#`, and so do marks, such as the vowels of Hindi.
    """
    folded = unicodedata.normalize("NFKC", name).casefold().translate(_SAME_LETTERS)
    signed = _MINUS.sub("−", folded.lstrip("# "))
    return _NOT_A_LETTER.sub(_meaningful_part, signed)


def _meaningful_part(punctuation: re.Match[str]) -> str:
    return "".join(c for c in punctuation[0] if c in _SIGNS or _is_part_of_a_word(c))


def words_of(name: str) -> list[str]:
    """The words of `FastingGlucose`, `fasting_glucose` or `Fasting glucose`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name[:LONGEST_NAME])
    runs = groupby(spaced.casefold(), _is_part_of_a_word)
    return ["".join(characters) for is_word, characters in runs if is_word]


def _is_part_of_a_word(character: str) -> bool:
    return character.isalnum() or unicodedata.category(character).startswith("M")


class Match(NamedTuple):
    """The feature that a name stands for, and the unit that it declares if that is another one."""

    feature: int
    unit: str | None = None
    factor: float = 1


class Names:
    """Every spelling of a task's features. It refuses one that two features share."""

    def __init__(self, features: Sequence[Feature]) -> None:
        self._features = features
        self._table: dict[str, Match] = {}
        self._own = {feature.name: Match(index) for index, feature in enumerate(features)}
        for index, feature in enumerate(features):
            for key, name, match in _spellings(index, feature):
                first = self._table.setdefault(normalise_name(name), match)
                if first != match or not normalise_name(name):
                    other = features[first.feature].name
                    raise feature.error(key, f"{quoted(name)} could also mean {other}.")
        self.spellings = {name: match.feature for name, match in self._table.items()}

    def find(self, name: str) -> Match | None:
        """The feature that `name` spells. It never guesses."""
        if name in self._own:
            return self._own[name]
        return self._table.get(normalise_name(name)) if len(name) <= LONGEST_NAME else None

    def match_keys(self, keys: Sequence[str]) -> tuple[dict[str, Match], list[Problem]]:
        """Match keys that should all be features. Return the matches and the other keys' problems.

        It is for the caller to decide whether a feature with no key may be absent.
        """
        key_of: dict[int, str] = {}
        matches: dict[str, Match] = {}
        problems: list[Problem] = []
        unknown: list[str] = []
        for key in keys[: len(self._features) + MAX_PROBLEMS]:
            match = self.find(key)
            if match is None:
                unknown.append(key)
            elif match.feature in key_of:
                name, first = self._features[match.feature].name, quoted(key_of[match.feature])
                message = f"{name} is given twice, as {first} and {quoted(key)}: keep one."
                problems.append(Problem((name,), message, "duplicate_feature"))
            else:
                key_of[match.feature] = key
                matches[key] = match
        absent = [index for index in range(len(self._features)) if index not in key_of]
        for key in unknown[:MAX_PROBLEMS]:
            problems.append(Problem((key[:40],), self._why_unknown(key, absent), "unknown_feature"))
        return matches, problems

    def other_test(self, name: str, among: Collection[int]) -> str | None:
        """Object to a name that marks another test than one of these, such as fasting glucose."""
        words = words_of(name)
        for index in among:
            feature = self._features[index]
            rest = [word for word in words if word not in feature.other_tests]
            if len(rest) < len(words) and (not rest or _shares_a_word(rest, feature)):
                meaning = feature.meaning[:1].lower() + feature.meaning[1:] or feature.label
                return (
                    f"{quoted(name)} is another test than the one that the model learnt from "
                    f"({meaning}), and cannot stand in for it."
                )
        return None

    def wrong_unit(self, name: str, among: Collection[int]) -> tuple[int, str] | None:
        """For an unknown name such as `age (months)`, which of these it names, and an objection."""
        parts = _NAME_AND_UNIT.fullmatch(name[:LONGEST_NAME])
        match = parts and self.find(parts[1])
        if not match or match.unit or match.feature not in among:
            return None
        feature = self._features[match.feature]
        return match.feature, (
            f"{quoted(name)} has a unit or a note that is unknown. "
            f"{feature.name} takes {feature.accepted_units}."
        )

    def resembling(self, name: str, among: Collection[int]) -> int | None:
        """The one feature of `among` that an unknown name is close to, if there is just one."""
        words, spelling = set(words_of(name)), normalise_name(name[:LONGEST_NAME])
        # `radius` is a word of three features, so it says nothing of which one is meant.
        found = [i for i, f in enumerate(self._features) if words and words <= {*words_of(f.name)}]
        if not found:
            close = difflib.get_close_matches(spelling, self._table, n=1, cutoff=0.8)
            found = [self._table[each].feature for each in close if not self._table[each].unit]
        return found[0] if len(found) == 1 and found[0] in among else None

    def _why_unknown(self, key: str, absent: list[int]) -> str:
        if objection := self.other_test(key, absent):
            return objection
        if wrong_unit := self.wrong_unit(key, absent):
            return wrong_unit[1]
        if (meant := self.resembling(key, absent)) is not None:
            return f"{quoted(key)} is unknown. Did you mean {self._features[meant].name_and_unit}?"
        return f"{quoted(key)} is not a feature of this model."


def _shares_a_word(words: list[str], feature: Feature) -> bool:
    own = {word for name in (feature.name, *feature.spellings) for word in words_of(name)}
    return any(len(word) > 1 and word in own for word in words)


def _spellings(index: int, feature: Feature) -> Iterator[tuple[str, str, Match]]:
    """Each way to name a feature, with the key of the task file that it comes from."""
    names = [("", feature.name), ("title", feature.label)]
    names += [("spellings", spelling) for spelling in feature.spellings]
    for key, name in names:
        for unit in ("", feature.unit or "", *feature.unit_spellings):
            yield key, f"{name} {unit}".strip(), Match(index)
        for unit, factor in feature.other_units.items():
            yield "other_units", f"{name} {unit}", Match(index, unit, factor)
