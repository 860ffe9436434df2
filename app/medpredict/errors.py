"""The errors that this package raises on purpose. Their text is meant for the user.

The optional dependencies, which the plain install leaves out.
"""

import shlex
from collections.abc import Callable, Iterable, Mapping
from importlib.util import find_spec
from itertools import islice
from typing import Any, NamedTuple

MAX_PROBLEMS = 20

Location = tuple[str | int, ...]
Options = Mapping[str, Any]

_MODULES = {"onnx": "onnxruntime", "parquet": "pyarrow", "stats": "pyreadstat"}


def as_keywords(options: Options) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in options.items())


def as_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def as_flags(options: Options) -> str:
    """Python keywords as the command's flags that mean the same."""
    words = []
    for name, given in options.items():
        flag = as_flag(name)
        if name == "columns":
            flag, given = "--column", [f"{key}={header or ''}" for key, header in given.items()]
        for value in given if isinstance(given, list | tuple | set) else [given]:
            if value is True and not name.endswith("label"):
                words.append(flag)
            else:  # Written apart, a value that starts with - would be taken for a flag.
                words += [f"{flag}={value}"] if str(value).startswith("-") else [flag, str(value)]
    return shlex.join(words)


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


class VerdictError(MedpredictError):
    """A strict evaluation did not conclude that the model fits."""

    def __init__(self, evaluation: Mapping[str, Any]) -> None:
        super().__init__(evaluation["verdict"])
        self.evaluation = evaluation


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


def percent(share: float) -> str:
    """With one decimal, or with as many as it takes to show a digit of a small share."""
    return f"{100 * share:.2g}%" if 0 < share < 0.001 else f"{share:.1%}"


def require_extra(extra: str, purpose: str) -> None:
    """Say what to install if the extra is absent. `purpose` is like "Reading Parquet"."""
    if find_spec(_MODULES[extra]) is None:
        raise InputError(
            f"{purpose} needs {_MODULES[extra]}. In a checkout of medpredict, install it with: "
            f'pip install ".[{extra}]"',
            "missing_extra",
        )
