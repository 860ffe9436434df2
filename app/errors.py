"""The errors that this package raises on purpose. Their text is meant for the user."""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

MAX_PROBLEMS = 20

Location = tuple[str | int, ...]


class Problem(NamedTuple):
    """One thing wrong with some input: where, in words, and as a code for programs."""

    loc: Location
    msg: str
    type: str


class MedpredictError(Exception):
    """The root of our errors. Anything else that escapes is a bug."""


class InputError(MedpredictError):
    """A request or a file cannot be used as it is."""

    def __init__(self, problems: str | Iterable[Problem], type: str = "invalid_input") -> None:
        if isinstance(problems, str):
            problems = [Problem(("body",), problems, type)]
        self.problems = list(islice(problems, MAX_PROBLEMS))
        super().__init__("\n".join(problem.msg for problem in self.problems))


class LimitError(InputError):
    """The input is past a stated limit."""

    def __init__(self, message: str) -> None:
        super().__init__(message, "too_large")


class ModelFileError(MedpredictError):
    """A model file is absent, damaged or not ours."""


def quoted(text: str) -> str:
    """Quote a user's name for a key or column, short and printable whatever it holds."""
    return repr(text if len(text) <= 40 else text[:40] + "...")
