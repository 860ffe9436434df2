"""The one table that turns a JSON key, a column header or a tensor name into a feature."""

import difflib
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from itertools import islice

from app.errors import MAX_PROBLEMS, InputError, Problem, quoted
from app.tasks.feature import Feature

_LONGEST = 100
_WITH_UNIT = re.compile(r"(.+?)[(\[](.*)[)\]]\s*", re.DOTALL)


def plain(name: str) -> str:
    """A name without its case, spaces and punctuation."""
    folded = unicodedata.normalize("NFKC", name).casefold().replace("μ", "u")
    return re.sub(r"[\W_]+", "", folded)


class Spellings:
    def __init__(self, features: Sequence[Feature]) -> None:
        self._features = features
        self._table = {
            plain(name + unit): index
            for index, feature in enumerate(features)
            for name in (feature.name, feature.title, *feature.spellings)
            for unit in ("", *feature.units)
        }

    def find(self, name: str) -> int | None:
        """The index of the feature that `name` spells. It never guesses."""
        return self._table.get(plain(name)) if len(name) <= _LONGEST else None

    def of(self, index: int) -> list[str]:
        """Every spelling of one feature, in its `plain` form."""
        return [spelling for spelling, found in self._table.items() if found == index]

    def locate(self, names: Sequence[str], *, noun: str, allow_others: bool = False) -> list[int]:
        """Where each feature stands in `names`, or an InputError that says why it cannot tell."""
        places: dict[int, int] = {}
        twice: list[Problem] = []
        others: list[str] = []
        for place, name in enumerate(names):
            index = self.find(name)
            if index is None:
                others.append(name)
            elif places.setdefault(index, place) != place:
                feature, first = self._features[index].name, quoted(names[places[index]])
                message = f"{feature} is given twice, as {first} and {quoted(name)}: keep one."
                twice.append(Problem((feature,), message, "duplicate_feature"))
            if len(twice) + (0 if allow_others else len(others)) >= MAX_PROBLEMS:
                break
        absent = [index for index in range(len(self._features)) if index not in places]
        if absent or twice or (others and not allow_others):
            raise InputError([*twice, *self._mismatches(others, absent, noun, allow_others)])
        return [places[index] for index in range(len(self._features))]

    def _mismatches(
        self, others: list[str], absent: list[int], noun: str, allow_others: bool
    ) -> Iterator[Problem]:
        unexplained = dict.fromkeys(absent)
        for name in islice(others, 200):
            if meant := self._meant(name[:_LONGEST], unexplained):
                del unexplained[meant[0]]
                yield Problem((name[:40],), meant[1], "unknown_feature")
            elif not allow_others:
                message = f"{quoted(name)} is not a feature of this model: remove it."
                yield Problem((name[:40],), message, "unknown_feature")
        for feature in (self._features[index] for index in unexplained):
            blank = "empty" if noun == "column" else "null"
            advice = f", {blank} if it was not measured" if feature.optional else ""
            message = f"The {noun} {feature.name} is absent: add it{advice}."
            yield Problem((feature.name,), message, "missing")

    def _meant(self, name: str, absent: Collection[int]) -> tuple[int, str] | None:
        """The absent feature that an unknown name probably stands for, and what to do."""
        parts = _WITH_UNIT.fullmatch(name)
        if parts and (index := self.find(parts[1])) is not None and index in absent:
            feature = self._features[index]
            wanted = (
                f"is in {feature.unit}: convert it" if feature.unit else "takes none: remove it"
            )
            return index, f"{quoted(name)} has the wrong unit. {feature.name} {wanted}."
        candidates = [spelling for index in absent for spelling in self.of(index)]
        for match in difflib.get_close_matches(plain(name), candidates, n=1, cutoff=0.75):
            feature = self._features[self._table[match]]
            unit = f" ({feature.unit})" if feature.unit else ""
            return self._table[
                match
            ], f"{quoted(name)} is unknown. Did you mean {feature.name}{unit}?"
        return None
