"""One input of a model. Checks, OpenAPI, file headers, tensors and the form all follow from it."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Feature:
    name: str
    title: str
    meaning: str
    low: float
    high: float
    units: tuple[str, ...] = ()  # the unit as we write it, then its other spellings
    spellings: tuple[str, ...] = ()
    whole: bool = False
    optional: bool = False  # may be "not measured" in a request
    optional_in_training: bool = False
    zero_is_missing: bool = False
    too_low_hint: str = ""
    grid: tuple[str, str] | None = None  # row and column, for features that form a table

    @property
    def unit(self) -> str | None:
        return (self.units and self.units[0]) or None

    @property
    def accepted(self) -> str:
        kind = "a whole number" if self.whole else "a number"
        return f"{kind} from {self.low:g} to {self.high:g} {self.unit or ''}".rstrip()

    def refusal(self, value: float) -> str:
        """Why a value that `Task.faults` marked is refused. It never repeats the value."""
        if math.isnan(value):
            zero = " (0 counts as not measured)" if self.zero_is_missing else ""
            return f"{self.name} is required{zero}: give {self.accepted}."
        hint = self.too_low_hint if 0 < value < self.low else ""
        return f"{self.name} must be {self.accepted}. {hint}".rstrip()
