"""One input of a model, and the values that it accepts, singly or in a matrix of rows.

Checks, OpenAPI, file headers, tensors and the form all follow from a `Feature`.

A message has a feature's name only at the start of a sentence, or as the key after "name it". The
page and the report put its title there. Anywhere else, the message itself has the title.
"""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress, zip_longest
from typing import Literal

import numpy as np

from medpredict.errors import InputError, Problem, listed
from medpredict.ml.arrays import Bools, Floats, extremes

RESERVED_NAMES = ("id", "features", "instances")  # Requests use these keys for other things.
MAX_LEVELS = 50
MAX_MAGNITUDE = 1e15  # so that no sum of squares overflows
_MANY_ROWS = 100  # From here on, it is quicker to check a column's extremes than all its values.

# Synonyms of a pair of levels. 1 does not mean "yes", because many files code "no" as 1.
_SYNONYMS: dict[tuple[str, ...], list[tuple[str, str]]] = {
    ("0", "1"): [("false", "true")],
    ("no", "yes"): [("false", "true"), ("n", "y")],
    ("female", "male"): [("f", "m")],
    ("f", "m"): [("female", "male")],
    ("n", "y"): [("false", "true"), ("no", "yes")],
    ("false", "true"): [("0", "1"), ("no", "yes")],
}


class TaskError(InputError):
    """A task is not valid. The message starts with the key to fix."""

    def __init__(self, key: str, reason: str) -> None:
        super().__init__([Problem(tuple(key.split(".")), f"{key}: {reason}", "invalid_task")])


@dataclass(frozen=True, kw_only=True)
class Feature:
    """A number with a `range`, or a category with `levels`. docs/tasks.md explains each field.

    In a matrix of rows, a category is the index of its level, and NaN is "not measured".
    """

    name: str
    title: str = ""
    meaning: str = ""
    unit: str | None = None
    range: tuple[float, float] | None = None
    levels: tuple[str, ...] = ()
    whole: bool = False
    optional: bool = False
    optional_in_training: bool = False
    zero_is_missing: bool = False
    missing_codes: tuple[float | str, ...] = ()
    missing_is_informative: bool = False
    if_missing: float | str | None = None
    direction: Literal["up", "down"] | None = None
    diagnostic_from: float | None = None
    at_least: str | None = None
    unit_spellings: tuple[str, ...] = ()
    other_units: dict[str, float] = field(default_factory=dict)
    spellings: tuple[str, ...] = ()
    other_tests: tuple[str, ...] = ()
    grid: tuple[str, str] | None = None
    guessed: bool = False

    def __post_init__(self) -> None:
        if not self.name.isidentifier() or len(self.name) > 64 or self.name[0] == "_":
            raise self.error("", "a name is a letter, then at most 63 letters, digits and _.")
        if self.name.lower() in RESERVED_NAMES:
            raise self.error("", "requests use that key for something else. Choose another name.")
        if bool(self.range) == bool(self.levels):
            raise self.error("", "give either range, for a number, or levels, for a category.")
        if self.missing_is_informative and not self.optional:
            raise self.error("missing_is_informative", "it needs optional = true.")
        if self.if_missing is not None and not (self.optional and self.admits(self.fill)):
            raise self.error("if_missing", f"it needs optional = true, and {self.accepted}.")
        if self.levels:
            self._check_category()
        else:
            self._check_number()

    def error(self, key: str, reason: str) -> TaskError:
        return TaskError(f"features.{self.name}.{key}".rstrip("."), reason)

    def _check_category(self) -> None:
        distinct = set(map(_exact_word, self.levels))
        if not 2 <= len(distinct) == len(self.levels) <= MAX_LEVELS:
            raise self.error("levels", f"give 2 to {MAX_LEVELS}, which differ by more than case.")
        if "" in self._level_numbers:
            raise self.error("levels", "a level cannot be empty. Use optional = true for that.")
        if any(self.is_missing_code(level) for level in self.levels):
            raise self.error("missing_codes", "a level cannot also mean not measured.")
        for key in ("unit", "other_units", "whole", "zero_is_missing", "direction", "at_least"):
            if getattr(self, key):
                raise self.error(key, "only a number can have it, and this is a category.")
        if self.diagnostic_from is not None:
            raise self.error("diagnostic_from", "only a number can have it.")

    def _check_number(self) -> None:
        if not -MAX_MAGNITUDE <= self.low < self.high <= MAX_MAGNITUDE:
            raise self.error("range", "give [lowest, highest], both within 1e15 of zero.")
        if self.zero_is_missing and self.low <= 0 <= self.high:
            raise self.error("zero_is_missing", "the range holds 0, which would mean two things.")
        if self.other_units and not self.unit:
            raise self.error("other_units", "give the unit that they are converted to, too.")
        if not all(0 < factor < math.inf for factor in self.other_units.values()):
            raise self.error("other_units", "each factor must be a number above 0.")
        if self.diagnostic_from is not None and not self.low < self.diagnostic_from <= self.high:
            raise self.error("diagnostic_from", "it must lie within the range.")
        if self.diagnostic_from is not None and self.direction == "down":
            raise self.error("diagnostic_from", 'it contradicts direction = "down".')

    @property
    def label(self) -> str:
        """Its title, or else its name as words."""
        return self.title or self.name.replace("_", " ").capitalize()

    @property
    def low(self) -> float:
        return self.range[0] if self.range else 0

    @property
    def high(self) -> float:
        return self.range[1] if self.range else len(self.levels) - 1

    @property
    def name_and_unit(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name

    @property
    def accepted_units(self) -> str:
        return " or ".join([self.unit or "no unit", *self.other_units])

    @property
    def accepted(self) -> str:
        """The values that it accepts, in words."""
        if self.levels:
            return f"one of {', '.join(self.levels)}"
        kind = "a whole number" if self.whole else "a number"
        return f"{kind} from {self.low:.12g} to {self.high:.12g} {self.unit or ''}".rstrip()

    @property
    def fill(self) -> float:
        """The encoded `if_missing`, which is imputed for a missing value, or else NaN."""
        return self.encode(self.if_missing)

    def encode(self, value: object) -> float:
        """A request's value as the matrix holds it. One of the wrong type becomes infinity."""
        if value is None:
            return math.nan
        if self.levels:
            return self.level_number(value)
        return value if isinstance(value, int | float) else math.inf

    def admits(self, value: float) -> bool:
        if math.isnan(value):
            return self.optional
        return self.low <= value <= self.high and not (self.whole and value % 1)

    def level_number(self, value: object) -> float:
        """The index of the level that a word, a code or a boolean spells, or else infinity.

        One of the `missing_codes` gives NaN.
        """
        known, word = self._level_numbers, _exact_word(value)
        return known[word] if word in known else known.get(_loose_word(word), math.inf)

    def is_missing_code(self, text: str) -> bool:
        return _loose_word(_exact_word(text)) in self._missing_words

    @cached_property
    def blanks(self) -> list[float]:
        """The numbers that mean "not measured", even if the task writes one as text."""
        if self.levels:
            return []
        numbers: list[float] = [0] if self.zero_is_missing else []
        for code in self.missing_codes:
            if not isinstance(code, str):
                numbers.append(code)
            elif re.fullmatch(r"[+-]?\d*[.,]?\d+", code.strip()):
                numbers.append(float(code.replace(",", ".")))
        return numbers

    def in_own_unit(self, values: Floats, factor: float) -> Floats:
        """Change a unit. A code for "not measured" is the same in any, so it is found first."""
        if factor == 1:
            return values
        measured = np.where(np.isin(values, self.blanks), np.nan, values)
        with np.errstate(over="ignore"):
            # Rounding makes 11.1 mmol/L exactly 200 mg/dL, which is a diagnostic level.
            converted = round_significant(measured * factor, 12)
        return np.rint(converted) if self.whole else converted

    def shown(self, value: float) -> float | str | None:
        """A value of the matrix as a request would give it."""
        if math.isnan(value):
            return None
        return self.levels[int(value)] if self.levels else value

    def refusal(self, value: float, declared_unit: str | None = None) -> str:
        """Why a value that `Task.faults` marked is refused. It never repeats the value."""
        if self.admits(value):
            return f"The model gives no probability for this {self.label} with the other values."
        if math.isnan(value):
            zero = [0] if self.zero_is_missing else []
            codes = listed(map(_exact_word, [*zero, *self.missing_codes]))
            blank = f" ({codes} counts as not measured)" if codes else ""
            return f"{self.name} is required{blank}: give {self.accepted}.{self._if_guessed}"
        reason = f"{self.name} must be {self.accepted}"
        if declared_unit:
            low, high = (bound / self.other_units[declared_unit] for bound in (self.low, self.high))
            return f"{reason}, which is {low:.4g} to {high:.4g} {declared_unit}."
        if unit := self.likely_unit(value):
            return f"{reason}. If it is in {unit}, name it '{self.name} ({unit})'."
        return f"{reason}.{self._if_guessed}"

    @property
    def _if_guessed(self) -> str:
        """Advice for a value that is refused only by what a drafted task guessed."""
        if not self.guessed:
            return ""
        return " If the row is right, ask the model's maker to allow it and train the model again."

    def likely_unit(self, value: float) -> str | None:
        """Another unit in which a value that is out of range would be in range."""
        for unit, factor in self.other_units.items():
            if not self.low <= value <= self.high and self.low <= value * factor <= self.high:
                return unit
        return None

    @cached_property
    def _missing_words(self) -> set[str]:
        return {_loose_word(_exact_word(code)) for code in self.missing_codes}

    @cached_property
    def _level_numbers(self) -> dict[str, float]:
        """What each word encodes as. A level's exact spelling overrules any other reading."""
        exact: dict[str, float] = {_exact_word(level): at for at, level in enumerate(self.levels)}
        loose = {_loose_word(word): at for word, at in exact.items()}
        others = dict.fromkeys(self._missing_words, math.nan)
        own = sorted(loose)
        for pair in _SYNONYMS.get(tuple(own), []):
            others |= {word: loose[level] for word, level in zip(pair, own, strict=True)}
        return others | loose | exact


def _exact_word(value: object) -> str:
    return (f"{value:.15g}" if isinstance(value, float) else str(value)).strip().casefold()


def _loose_word(word: str) -> str:
    """The same for full-width letters and plain ones, and for `1.0` and `1`."""
    plain = unicodedata.normalize("NFKC", word).strip()
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", plain)


class ValueRules:
    """The one rule for which values the features accept, applied to whole matrices.

    Its arrays are [1, d], because NumPy is quickest on a single row if it need not broadcast.
    """

    def __init__(self, features: Sequence[Feature]) -> None:
        self._features = features
        self._low = np.array([[f.low for f in features]], np.float64)
        self._high = np.array([[f.high for f in features]], np.float64)
        blanks = zip_longest(*(f.blanks for f in features), fillvalue=np.nan)
        self._blanks = [np.array([each], np.float64) for each in blanks]
        self._required = np.array([[not f.optional for f in features]])
        self._required_in_training = self._required & [not f.optional_in_training for f in features]
        self.whole = np.array([[f.whole or bool(f.levels) for f in features]])
        self._has_whole = bool(self.whole.any())
        levels = [f.diagnostic_from for f in features if f.diagnostic_from is not None]
        self.diagnostic_levels = np.array([levels], np.float64)

    def mark_missing(self, X: Floats) -> Floats:
        for blanks in self._blanks:
            X = np.where(blanks == X, np.nan, X)
        return X

    def faults(self, X: Floats, training: bool = False) -> Bools:
        """Which values are refused, whatever the row's other values are."""
        if len(X) < _MANY_ROWS:
            return self._of_each_value(X, training)
        least, greatest = extremes(X)  # A column whose extremes are accepted needs no closer look.
        is_doubtful = ~((least >= self._low) & (greatest <= self._high) & ~self.whole)[0]
        if is_doubtful.mean() > 0.5:
            return self._of_each_value(X, training)
        faults = np.zeros(X.shape, np.bool_)
        if is_doubtful.any():
            doubtful = ValueRules(list(compress(self._features, is_doubtful)))
            faults[:, is_doubtful] = doubtful._of_each_value(X[:, is_doubtful], training)
        return faults

    def _of_each_value(self, X: Floats, training: bool) -> Bools:
        faults: Bools = np.isnan(X) & (self._required_in_training if training else self._required)
        faults |= self._low > X
        faults |= self._high < X
        if self._has_whole:
            faults |= (np.floor(X) < X) & self.whole
        return faults


def round_significant(values: Floats, digits: int) -> Floats:
    with np.errstate(all="ignore"):
        exponent = np.floor(np.log10(np.abs(values)))
        decimals = np.clip(digits - 1 - exponent, -22, 22)  # Up to 1e22, a power of ten is exact.
        up, down = 10.0 ** np.maximum(decimals, 0), 10.0 ** np.maximum(-decimals, 0)
        scaled = np.round(values * up / down)
        rounded: Floats = scaled / up * down
    return rounded
