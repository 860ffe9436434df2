"""The errors that this package raises on purpose, and the parts of their messages."""

import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib.util import find_spec
from itertools import islice
from typing import Any, NamedTuple, Self

MAX_PROBLEMS = 20

Location = tuple[str | int, ...]
Options = Mapping[str, Any]  # by their Python keywords
Spelling = Callable[[Options], str]  # how one interface writes options

_EXTRAS = {"onnx": "onnxruntime", "parquet": "pyarrow", "stats": "pyreadstat"}


def as_keywords(options: Options) -> str:
    """Options as Python spells them. Here and below, a value of `...` means only the name."""
    words = []
    for name, value in options.items():
        words.append(f"{name}=" if value is ... else f"{name}={value!r}")
    return ", ".join(words)


def as_words(options: Options) -> str:
    """For text that is stored, and may be shown through any interface."""
    return listed(f"a stated {in_words(name)}" for name in options)


def in_words(name: str) -> str:
    """A label or another name as it is written in a sentence."""
    return name.replace("_", " ")


def as_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def as_flags(options: Options) -> str:
    """Python keywords as the command's flags that mean the same."""
    words = []
    for name, value in as_pairs(options):
        flag = as_flag(name)
        if value is ... or value is True:
            words.append(flag)
        elif str(value).startswith("-"):  # Written apart, it would be taken for a flag.
            words.append(f"{flag}={value}")
        else:
            words += [flag, str(value)]
    return shlex.join(words)


def as_pairs(options: Options) -> Iterator[tuple[str, Any]]:
    """Python keywords as (name, value) pairs, since a flag or a parameter takes one value."""
    for name, given in options.items():
        if isinstance(given, Mapping):
            given = [f"{key}={header or ''}" for key, header in given.items()]
        for value in given if isinstance(given, list) else [given]:
            yield outer_name(name), value


def outer_name(keyword: str) -> str:
    """The name of a keyword as a flag or a query parameter, which gives one column at a time."""
    return "column" if keyword == "columns" else keyword


class Message(str):
    """Text that names options, and keeps them as data so that each interface can spell them.

    As a plain string it has Python's spelling. Build it with `+` or `sentences`, because an
    f-string or `join` would keep only that string.
    """

    parts: list[str | Options]

    def __new__(cls, *pieces: str | Options) -> Self:
        parts: list[str | Options] = []
        for piece in pieces:
            parts += piece.parts if isinstance(piece, Message) else [piece]
        message = super().__new__(cls, _join(parts, as_keywords))
        message.parts = parts
        return message

    def __add__(self, other: str) -> "Message":
        return Message(self, other)

    def __radd__(self, other: str) -> "Message":
        return Message(other, self)


def _join(parts: Iterable[str | Options], spelling: Spelling) -> str:
    text = ""
    for part in parts:
        text += part if isinstance(part, str) else spelling(part)
    return text


def mention(option: str, value: Any = ...) -> str:
    """An option within a sentence. Without a value, it is only named."""
    return Message({option: value})


def sentences(*texts: str | None) -> str:
    """Join the texts that are not empty with spaces. Unlike `str.join`, it keeps a `Message`."""
    joined = ""
    for text in filter(None, texts):
        joined = joined + " " + text if joined else text
    return joined


def spelt(content: Any, spelling: Spelling) -> Any:
    """A copy of some text or JSON data, with each message as one interface spells it."""
    if isinstance(content, Message):
        return _join(content.parts, spelling)
    if isinstance(content, dict):
        return {key: spelt(value, spelling) for key, value in content.items()}
    if isinstance(content, list):
        return [spelt(item, spelling) for item in content]
    return content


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

    def message(self, spelling: Spelling = as_keywords) -> str:
        text: str = spelt(self.msg, spelling)
        return f"{text} {spelling(self.options)}" if self.options else text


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

    def message(self, spelling: Spelling = as_keywords) -> str:
        return "\n".join(problem.message(spelling) for problem in self.problems)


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


def quoted(text: str, longest: int = 40) -> str:
    """Quote a key or column name from the user, cut short and escaped."""
    return repr(text if len(text) <= longest else text[:longest] + "...")


def listed(words: Iterable[str], most: int = 12) -> str:
    """Join words as in a sentence: `a, b and c`, or `a, b and 7 more`."""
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
    if find_spec(_EXTRAS[extra]) is None:
        raise InputError(
            f"{purpose} needs {_EXTRAS[extra]}. In a checkout of medpredict, install it with: "
            f'pip install ".[{extra}]"',
            "missing_extra",
        )
