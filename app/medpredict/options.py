"""Every option of reading, `evaluate`, `recalibrate`, `train` and `build`, each declared once.

A declaration is a key of a `TypedDict`, so editors and type checkers see it as a keyword. The
command makes its flags from it, the service its query parameters and OpenAPI, and all three
interfaces pass what they were given through `check_options`.
"""

import inspect
import math
import numbers
import operator
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    NamedTuple,
    TypedDict,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

import numpy as np

from medpredict.errors import InputError, Options, Problem, mention
from medpredict.model.store import Model

Scale = Literal["probability", "percent", "points"]
Pick = Literal["first", "last", "all"]
Method = Literal["intercept", "slope", "none"]
FilePath = str | os.PathLike[str]
Function = TypeVar("Function", bound=Callable[..., Any])


class Bounds(NamedTuple):
    words: str  # the same for a message, after "must be"
    limits: Mapping[str, float]  # by the comparison that a value must pass, such as `ge`

    def admit(self, value: float) -> bool:
        return all(getattr(operator, name)(value, limit) for name, limit in self.limits.items())


@dataclass(frozen=True, eq=False)
class Option:
    about: str  # its help text
    metavar: str = "NAME"
    default: Any = None
    repeats: bool = False  # Python may then give one value or several, and it becomes a list
    takes_globs: bool = False  # one flag may be followed by many values
    may_be_empty: bool = False
    bounds: Bounds | None = None
    needs: str | None = None  # another option, without which this one would have no effect
    excludes: Mapping[str, str] = field(default_factory=dict)  # other options, and why
    interfaces: Sequence[str] = ("python", "command", "http")
    page_field: str | None = None  # its label on the page, if it is there
    type: Any = Any  # of one value; `declared` takes it from the annotation

    @property
    def choices(self) -> tuple[str, ...]:
        return get_args(self.type) if get_origin(self.type) is Literal else ()


# For each declared type, the Python types that are accepted for it, and its name in a message.
_KINDS: dict[Any, tuple[Any, str]] = {
    bool: (bool | np.bool_, "true or false"),
    float: (numbers.Real, "a number"),
    int: (numbers.Integral, "a whole number"),
    str: (str, "text"),
    Mapping: (Mapping, "a dict"),
}
_PYTHON = ("python",)
_LOCAL = "python", "command"  # A request must not name files of the machine that serves it.
_PROBABILITY = Bounds("a probability from 0 to 1, such as 0.08 for 8%", {"ge": 0, "le": 1})
_NO_FEATURES = "no measurements are read then"
_COLUMNS = Option(
    "Which column is a feature, as FEATURE=HEADER. With no HEADER, none is.",
    "FEATURE=HEADER",
    page_field="Measurements",
)


class FileOptions(TypedDict, total=False):
    encoding: Annotated[
        str | None, Option("The encoding of a text file (default: a guess).", page_field="Encoding")
    ]
    sheet: Annotated[
        str | None,
        Option("The sheet of a workbook to read, if several hold data.", page_field="Sheet"),
    ]


class ReadOptions(FileOptions, total=False):
    columns: Annotated[
        Mapping[str, str | None] | None,
        replace(_COLUMNS, excludes={"risk_column": _NO_FEATURES, "audit": _NO_FEATURES}),
    ]


class LabelOptions(TypedDict, total=False):
    labels: Annotated[
        Any,
        Option(
            "One label for each row, if the rows have no column of them.",
            excludes={"label_column": "give the labels in one way"},
            interfaces=_PYTHON,
        ),
    ]
    positive_label: Annotated[
        Any,
        Option(
            "A label that means the disease.",
            "V",
            repeats=True,
            may_be_empty=True,
            page_field="Had the outcome",
        ),
    ]
    negative_label: Annotated[
        Any,
        Option(
            "A label that means the absence of the disease.",
            "V",
            repeats=True,
            may_be_empty=True,
            page_field="Did not have it",
        ),
    ]
    label_column: Annotated[
        str | None, Option("The column that holds the labels.", page_field="Column of the outcome")
    ]
    group_column: Annotated[
        str | None,
        Option(
            "The column of the patient's id, or '' for none (default: an id column).",
            may_be_empty=True,
            page_field="Patient’s id",
        ),
    ]


class DesignOptions(LabelOptions, total=False):
    prevalence: Annotated[
        float | None,
        Option(
            "For case-control sampling: the share of the population that has the outcome.",
            "P",
            bounds=Bounds("a share between 0 and 1, such as 0.08 for 8%", {"gt": 0, "lt": 1}),
            excludes={"time_column": "follow-up is for a whole cohort"},
            page_field="Prevalence in %",
        ),
    ]


class FollowUpOptions(TypedDict, total=False):
    time_column: Annotated[
        str | None,
        Option(
            "The column with the length of follow-up. The label then says how that ended.",
            needs="horizon",
            page_field="Length of follow-up",
        ),
    ]
    horizon: Annotated[
        float | None,
        Option(
            "The time within which an event counts, in the unit of the follow-up.",
            "H",
            bounds=Bounds("a time above 0", {"gt": 0}),
            needs="time_column",
            page_field="Time horizon",
        ),
    ]
    competing_label: Annotated[
        Any,
        Option(
            "The label of a competing event, such as death from another cause.",
            "L",
            repeats=True,
            may_be_empty=True,
            needs="time_column",
            page_field="Had a competing event",
        ),
    ]


class CohortOptions(DesignOptions, FollowUpOptions, ReadOptions, total=False):
    """How labelled rows are read. A command that an evaluation suggests repeats these."""


class EvaluateOptions(CohortOptions, total=False):
    risk_column: Annotated[
        str | None,
        Option(
            "The column that holds the risks to judge, in place of a model.",
            "COLUMN",
            page_field="Risks to judge",
        ),
    ]
    risk_scale: Annotated[
        Scale | None,
        Option(
            "How the column of risks is written (default: as its header and cells show).",
            needs="risk_column",
            page_field="Scale of the risks",
        ),
    ]
    threshold: Annotated[
        float | None,
        Option(
            "Predict the disease from this probability on, or from these points of a score "
            "(default: the model's own, or for a column one that follows from the observed rate).",
            "T",
            page_field="Threshold",
        ),
    ]
    by: Annotated[
        Sequence[str] | None,
        Option(
            "A column to make subgroups of, or COLUMN:month, :quarter or :year for its periods.",
            "COLUMN",
            repeats=True,
            page_field="Add subgroups by",
        ),
    ]
    against: Annotated[
        Model | None,
        Option(
            "Another model to compare with, by its name. On your own machine, it may be a model's "
            "file or folder too.",
            "OTHER",
            excludes={
                "against_column": "compare with one of them at a time",
                "risk_column": "evaluate the model, and name the column with "
                + mention("against_column"),
                "audit": "another model would need the patients' measurements",
            },
        ),
    ]
    against_column: Annotated[
        str | None,
        Option(
            "A column of other risks, or of a score, to compare with.",
            "COLUMN",
            page_field="Compare with the score in",
        ),
    ]
    against_scale: Annotated[
        Scale | None,
        Option(
            "How the column to compare with is written (default: as its header and cells show).",
            needs="against_column",
            page_field="That score’s scale",
        ),
    ]
    against_threshold: Annotated[
        float | None,
        Option(
            "That column's threshold (default: the same, or for points one that flags as many).",
            "T",
            needs="against_column",
            page_field="That score’s threshold",
        ),
    ]
    audit: Annotated[
        FilePath | Sequence[FilePath] | None,
        Option(
            "The audit logs whose served risks to judge. The rows then need only ids and outcomes.",
            "LOG",
            repeats=True,
            takes_globs=True,
            excludes={"risk_column": "judge one source of risks at a time"},
            interfaces=_LOCAL,
        ),
    ]
    audit_pick: Annotated[
        Pick,
        Option(
            "Which of a patient's predictions to take.",
            default="first",
            needs="audit",
            interfaces=_LOCAL,
        ),
    ]
    audit_version: Annotated[
        str | None,
        Option(
            "The version to judge (default: the log's only one, or the model's).",
            "V",
            needs="audit",
            interfaces=_LOCAL,
        ),
    ]
    against_shadow: Annotated[
        bool,
        Option(
            "Compare the served risks with those that the shadow gave in the same lines.",
            default=False,
            needs="audit",
            excludes={"against_column": "compare with one of them at a time"},
            interfaces=_LOCAL,
        ),
    ]
    strict: Annotated[
        bool,
        Option(
            "Fail unless the model fits: with exit status 1, HTTP status 409 or a VerdictError.",
            default=False,
        ),
    ]


class FitOptions(TypedDict, total=False):
    sensitivity: Annotated[
        float | None,
        Option(
            "Pick the threshold that finds this share of the cases (default: the model's).",
            "S",
            bounds=Bounds("a share above 0 and at most 1, such as 0.9", {"gt": 0, "le": 1}),
            excludes={"threshold": "each of them sets the threshold"},
        ),
    ]
    threshold: Annotated[
        float | None,
        Option(
            "Predict the disease from this probability on (default: picked for the sensitivity).",
            "T",
            bounds=_PROBABILITY,
        ),
    ]
    skip_bad_rows: Annotated[
        bool, Option("Go on without the rows that cannot be used.", default=False)
    ]
    force: Annotated[
        bool, Option("Go on despite a doubt about the labels or the model.", default=False)
    ]


class RecalibrateOptions(FitOptions, CohortOptions, total=False):
    method: Annotated[
        Method,
        Option("Update the intercept, the slope too, or only the threshold.", default="intercept"),
    ]
    if_version: Annotated[str | None, Option("Refuse unless the model has this version.", "V")]


class TrainOptions(FitOptions, DesignOptions, ReadOptions, total=False):
    seed: Annotated[
        int,
        Option(
            "The seed of the random numbers.", "N", default=0, bounds=Bounds("0 or more", {"ge": 0})
        ),
    ]
    options: Annotated[
        Mapping[str, Any] | None, Option("The options of the task's algorithm.", interfaces=_PYTHON)
    ]
    replaces: Annotated[
        Model | None, Option("A model that the card compares the new one with.", interfaces=_PYTHON)
    ]


class BuildOptions(FileOptions, total=False):
    columns: Annotated[Mapping[str, str | None] | None, _COLUMNS]
    risk_column: Annotated[
        str | None,
        Option(
            "The column with the risk that the model's source gave each row, to verify it against.",
            "COLUMN",
        ),
    ]
    force: Annotated[
        bool, Option("Go on although the risks differ from that column.", default=False)
    ]


class DraftOptions(LabelOptions, FileOptions, total=False):
    features: Annotated[
        Sequence[str] | None,
        Option(
            "The columns that are known when the risk is needed: headers, numbers and ranges of "
            "numbers, with commas between them, or all.",
            "LIST",
            repeats=True,
        ),
    ]
    categories: Annotated[
        Sequence[str] | None, Option("The numeric columns that hold codes.", "LIST", repeats=True)
    ]
    gaps: Annotated[
        Literal["informative", "neutral"] | None,
        Option("Whether the model may learn from the fact that a value was not measured."),
    ]


class ScoreOptions(ReadOptions, total=False):
    explain: Annotated[bool, Option("Add each feature's contribution.", default=False)]
    threshold: Annotated[
        float | None,
        Option(
            "Predict the disease from this probability on (default: the model's own).",
            "T",
            bounds=_PROBABILITY,
        ),
    ]


@cache
def declared(declaration: type, interface: str = "python") -> dict[str, Option]:
    """The options of one of the classes above that this interface offers, by name."""
    options = {}
    for name, hint in get_type_hints(declaration, include_extras=True).items():
        annotation, option = get_args(hint)
        if interface in option.interfaces:
            options[name] = replace(option, type=_type_of_one_value(annotation))
    return options


def _type_of_one_value(annotation: Any) -> Any:
    """This is `Any` where several types will do, and `Mapping` for a table of values."""
    is_union = get_origin(annotation) in (Union, UnionType)
    members = get_args(annotation) if is_union else [annotation]
    only, *others = (member for member in members if member is not NoneType)
    if others:
        return Any
    if get_origin(only) is Sequence:
        return get_args(only)[0]
    return Mapping if get_origin(only) is Mapping else only


def check_options(declaration: type, given: Options) -> Any:
    """Every declared option: as it was given, or else its default. None counts as not given.

    An option that is not valid, or that could not take effect, raises an `InputError`.
    """
    options = declared(declaration)
    if unknown := given.keys() - options.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    values = {}
    for name, value in given.items():
        if value is not None:
            values[name] = _checked(name, options[name], value)
    used = {name: value for name, value in values.items() if _has_an_effect(options[name], value)}
    for name in used:
        _check_combination(name, options, used)
    return {name: used.get(name, option.default) for name, option in options.items()}


def _check_combination(name: str, options: Mapping[str, Option], used: Options) -> None:
    needed = options[name].needs
    if needed and needed not in used:
        about = as_clause(options[needed].about)
        raise _refusal(name, "needs " + mention(needed) + f": {about}")
    for other, reason in options[name].excludes.items():
        if other in used:
            raise _refusal(name, "cannot go with " + mention(other) + ": " + reason)


def _checked(name: str, option: Option, given: Any) -> Any:
    if not option.repeats:
        return _checked_value(name, option, given)
    is_several = isinstance(given, Iterable) and not isinstance(given, str)
    values = given if is_several else [given]
    texts = [str(_checked_value(name, option, value)) for value in values]
    return list(dict.fromkeys(texts))


def _checked_value(name: str, option: Option, value: Any) -> Any:
    if isinstance(value, str) and not value and not option.may_be_empty:
        raise _refusal(name, "is empty. Give it a value, or leave it out")
    if option.choices and value not in option.choices:
        raise _refusal(name, f"must be one of {', '.join(option.choices)}")
    accepted, kind = _KINDS.get(option.type, (object, ""))
    is_numeric = option.type in (int, float)
    if not isinstance(value, accepted) or (is_numeric and not _is_finite_number(value)):
        raise _refusal(name, f"must be {kind}")
    if option.bounds and not option.bounds.admit(value):
        raise _refusal(name, f"must be {option.bounds.words}")
    return option.type(value) if is_numeric else value


def _is_finite_number(value: float) -> bool:
    return math.isfinite(value) and not isinstance(value, bool)


def _has_an_effect(option: Option, value: Any) -> bool:
    is_switched_off = value is False and option.default is False
    return not (is_switched_off or (isinstance(value, list | Mapping) and not value))


def _refusal(name: str, reason: str) -> InputError:
    message = mention(name) + " " + reason + "."
    return InputError([Problem((name,), message, "invalid_option")])


def as_clause(sentence: str) -> str:
    """The sentence without its capital and its full stop."""
    return sentence[0].lower() + sentence[1:].removesuffix(".")


def listing_options(function: Function) -> Function:
    """Make `help()` and notebooks list each keyword of a function's `**options`."""
    signature = inspect.signature(function)
    *parameters, keywords = signature.parameters.values()
    [declaration] = get_args(keywords.annotation)
    for name, option in declared(declaration).items():
        parameters.append(inspect.Parameter(name, keywords.KEYWORD_ONLY, default=option.default))
    vars(function)["__signature__"] = signature.replace(parameters=parameters)
    return function
