"""The errors that this package raises on purpose. Their text is meant for the user."""

from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any, NamedTuple

MAX_PROBLEMS = 20

Location = tuple[str | int, ...]
Options = Mapping[str, Any]


def as_keywords(options: Options) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in options.items())


class Problem(NamedTuple):
    """One thing wrong with some input: where it is, what it is, and a code for programs.

    If an option would fix it, `options` holds that option as a Python keyword, and `message` adds
    it to the end of `msg`: as a keyword, a command's flag or a query string.
    """

    loc: Location
    msg: str
    type: str
    options: Options | None = None
    ctx: Mapping[str, Any] | None = None  # what a program needs to offer the user a choice

    def message(self, write: Callable[[Options], str] = as_keywords) -> str:
        return f"{self.msg} {write(self.options)}" if self.options else self.msg


class MedpredictError(Exception):
    """The root of our errors. Anything else that escapes is a bug."""


class InputError(MedpredictError):
    """A request, a file or an argument cannot be used as it is."""

    def __init__(
        self, problems: str | Iterable[Problem], type: str = "invalid_input", **options: Any
    ) -> None:
        if isinstance(problems, str):
            problems = [Problem(("body",), problems, type, options)]
        self.problems = list(islice(problems, MAX_PROBLEMS))
        super().__init__(self.message())

    def message(self, write: Callable[[Options], str] = as_keywords) -> str:
        return "\n".join(problem.message(write) for problem in self.problems)


class LimitError(InputError):
    """The input is past a stated limit."""

    def __init__(self, message: str) -> None:
        super().__init__(message, "too_large")


class ModelFileError(MedpredictError):
    """A model file is absent, damaged or not ours."""


class UnavailableError(MedpredictError):
    """The service cannot do this now, but may be able to shortly."""

    def __init__(self, message: str, type: str = "busy") -> None:
        super().__init__(message)
        self.type = type


def quoted(text: str) -> str:
    """Quote a key or column name from the user, cut to 40 characters and escaped."""
    return repr(text if len(text) <= 40 else text[:40] + "...")


def listed(words: Iterable[str], most: int = 12) -> str:
    """Words as a sentence has them: `a, b and c`, or `a, b and 7 more`."""
    shown = list(words)
    if len(shown) > most:
        shown[most:] = [f"{len(shown) - most:,} more"]
    if len(shown) < 2:
        return "".join(shown)
    return f"{', '.join(shown[:-1])} and {shown[-1]}"
