"""Patients in a JSON body as rows: match the keys to features, validate, and say what is wrong.

Each model has its own pydantic types, which validate a body and which OpenAPI publishes. They check
shape and type. They publish the ranges and levels too, but `Task.faults` checks those.
"""

import math
import re
from collections.abc import Callable, Collection, Iterator
from functools import cached_property, lru_cache, partial
from itertools import combinations, islice
from operator import itemgetter
from types import GenericAlias
from typing import Annotated, Any, NamedTuple, NotRequired

import numpy as np
from pydantic import (
    FailFast,
    Field,
    PlainValidator,
    StrictInt,
    StrictStr,
    TypeAdapter,
    ValidationError,
    WithJsonSchema,
    with_config,
)
from typing_extensions import TypedDict

from medpredict.api.batcher import FeatureValues, refused_rows, stack_rows
from medpredict.api.parsing import parse_json
from medpredict.errors import MAX_PROBLEMS, InputError, LimitError, Problem
from medpredict.ml.arrays import Floats
from medpredict.task.definition import Task
from medpredict.task.feature import Feature

Id = StrictStr | StrictInt | None

_ID_TYPE: Any = NotRequired[
    Annotated[Id, Field(default=None, description="It comes back as sent.")]
]


class ParsedBatch(NamedTuple):
    X: Floats  # the good instances
    ids: list[Id]  # of all instances
    failures: dict[int, list[Problem]]  # by the index of the instance
    loc: tuple[str, ...]  # where the instances are in the request

    @property
    def problems(self) -> Iterator[Problem]:
        for index in sorted(self.failures):
            for each in self.failures[index]:
                loc = (*self.loc, index, *each.loc[-1:])
                yield Problem(loc, f"Instance {index}: {each.msg}", each.type)


class InstanceReader:
    def __init__(self, task: Task) -> None:
        self.types = RequestTypes(task)
        self._task = task
        self._own_keys = frozenset([*task.names, "id"])
        self._placeholder = [feature.low for feature in task.features]  # the row of a bad instance
        self._match_keys = lru_cache(maxsize=64)(task.name_table.match_keys)

    @cached_property
    def _validate_patient(self) -> Callable[..., dict[str, Any]]:
        return TypeAdapter(self.types.patient).validator.validate_python

    @cached_property
    def _validate_rows_and_ids(self) -> Callable[[Any], tuple[list[FeatureValues], list[Id]]]:
        rows: Any = Annotated[list[self.types.in_order], FailFast()]  # type: ignore[name-defined]
        return TypeAdapter(tuple[rows, Annotated[list[Id], FailFast()]]).validator.validate_python

    def single(self, body: bytes) -> tuple[FeatureValues, Id, list[Problem]]:
        """One patient. With no problems, the values are well typed but may be out of range."""
        content = parse_json(body)
        if type(content) is not dict or "instances" in content:
            raise InputError(
                'Send one object with the features by name, or {"features": [...]}. For several '
                f"patients, use /predict/{self._task.name}/batch.",
                "wrong_shape",
            )
        row, id, problems = self._read(content)
        return row, id, problems and in_body(problems)

    def batch(self, body: bytes, max_rows: int, partial: bool) -> ParsedBatch:
        """Unless `partial`, it stops reading when it has as many problems as a reply can hold."""
        most_values = max_rows * (len(self._task.names) + 2)
        content = parse_json(body, most_values, _count_batch_keys)
        instances = self._instances(content, max_rows)
        most_failures = max_rows if partial else MAX_PROBLEMS
        failures: dict[int, list[Problem]] = {}
        try:
            rows, ids = self._read_together(instances)
        except (KeyError, TypeError, ValidationError):
            rows, ids = [], []
            for index, instance in enumerate(instances):
                row, id, problems = self._read(instance)
                rows.append(row)
                ids.append(id)
                if problems:
                    failures[index] = problems[:MAX_PROBLEMS]
                    if len(failures) == most_failures:
                        ids += map(_id_of, instances[index + 1 :])
                        break
        X = stack_rows(self._task, rows)
        for index, problems in islice(refused_rows(self._task, X), most_failures):
            failures.setdefault(index, problems[:MAX_PROBLEMS])
        if failures:
            X = np.delete(X, list(failures), axis=0)
        loc = ("body",) if instances is content else ("body", "instances")
        return ParsedBatch(X, ids, failures, loc)

    def _instances(self, content: Any, max_rows: int) -> list[Any]:
        is_wrapped = type(content) is dict and list(content) == ["instances"]
        instances = content["instances"] if is_wrapped else content
        if type(instances) is not list:
            raise InputError(
                'Send an array of instances, bare or as {"instances": [...]} with no other key. '
                f"For one patient, send the object to /predict/{self._task.name}.",
                "wrong_shape",
            )
        if not instances:
            message = "There is no instance: send at least one."
            raise InputError([Problem(("body", "instances"), message, "too_short")])
        if len(instances) > max_rows:
            raise LimitError(
                f"For this model, a batch can have at most {max_rows:,} instances. Split it."
            )
        return instances

    def _read_together(self, instances: list[Any]) -> tuple[list[FeatureValues], list[Id]]:
        """Validate all in one call. It raises unless all are arrays, or all complete objects."""
        if type(instances[0]) is list:
            return self._validate_rows_and_ids((instances, [None] * len(instances)))
        # The parser makes one object of equal keys, and a dict finds its own key objects faster.
        parsed_keys = {key: key for key in instances[0]}
        names = [parsed_keys[name] for name in self._task.names]
        rows = list(map(itemgetter(*names), instances))
        if len(names) == 1:  # itemgetter then gives the value, and not a tuple
            rows = list(zip(rows))
        ids = [instance.get("id") for instance in instances]
        known_keys = len(rows) * len(names) + sum("id" in instance for instance in instances)
        if sum(map(len, instances)) > known_keys:
            raise KeyError("an instance has another key")
        return self._validate_rows_and_ids((rows, ids))

    def _read(self, instance: Any) -> tuple[FeatureValues, Id, list[Problem]]:
        """If the instance has any problem of shape or type, those of its ranges are listed too."""
        names = self._task.names
        units: dict[str, str] = {}
        problems: list[Problem] = []
        if type(instance) is not dict:
            instance = {"features": instance}
        if "features" in instance:
            if problem := self._array_problem(instance):
                return self._placeholder, _id_of(instance), [problem]
            instance = dict(zip(names, instance["features"], strict=True), id=instance.get("id"))
        elif not self._own_keys.issuperset(instance):
            instance, units, problems = self._rename_keys(instance)
        try:
            # The keys are known by now, and pydantic's check of them is slow. It keeps the type's
            # order of keys: the features, then the id.
            *row, id = self._validate_patient(instance, extra="ignore").values()
        except ValidationError as error:
            mistyped = {detail["loc"][0] for detail in error.errors(include_url=False)}
            problems = [*problems, *self._value_problems(instance, units, mistyped)]
            return self._placeholder, _id_of(instance), problems
        if problems or units:  # a message about a converted value must give the declared unit
            problems = [*problems, *self._value_problems(instance, units, ())]
        return row, id, problems

    def _array_problem(self, instance: dict[str, Any]) -> Problem | None:
        names, values = self._task.names, instance["features"]
        if not instance.keys() <= {"features", "id"}:
            message = "Send no other key beside features and id."
            return Problem(("features",), message, "wrong_shape")
        if type(values) is not list or len(values) != len(names):
            message = f"Give features by name, or an array of {len(names)}: {', '.join(names)}."
            return Problem((), message, "wrong_shape")
        return None

    def _rename_keys(
        self, instance: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, str], list[Problem]]:
        """The instance in the features' own names and units, its declared units, and bad keys."""
        keys = tuple(key for key in instance if key != "id")
        matches, problems = self._match_keys(keys[: len(self._own_keys) + MAX_PROBLEMS])
        patient, units = {"id": instance.get("id")}, {}
        for key, match in matches.items():
            feature, value = self._task.features[match.feature], instance[key]
            name = feature.name
            if match.unit:
                units[name] = match.unit
                if type(value) in (int, float) and abs(value) < 1e300:
                    number = float(feature.in_own_unit(np.array(value, np.float64), match.factor))
                    value = None if math.isnan(number) else number
            patient[name] = value
        return patient, units, problems

    def _value_problems(
        self, patient: dict[str, Any], units: dict[str, str], mistyped: Collection[str | int]
    ) -> Iterator[Problem]:
        """One problem for each value that pydantic or the task refuses. None quotes the value."""
        task = self._task
        well_typed = {name: value for name, value in patient.items() if name not in mistyped}
        X = task.mark_missing(stack_rows(task, [task.encode(well_typed)]))
        for feature, number, is_refused in zip(task.features, X[0], task.faults(X)[0], strict=True):
            if feature.name in mistyped:
                yield _type_problem(feature, patient.get(feature.name), units.get(feature.name))
            elif is_refused:
                yield _range_problem(feature, number, units.get(feature.name))
        if "id" in mistyped:
            yield Problem(("id",), "id must be a string or an integer.", "id_type")


def _count_batch_keys(content: Any) -> int:
    """Those of a list of flat objects, bare or under `instances`."""
    wrapper = content if type(content) is dict else {}
    instances = wrapper.get("instances", content)
    return len(wrapper) + sum(len(each) for each in instances if type(each) is dict)


def _id_of(instance: Any) -> Id:
    id = instance.get("id") if type(instance) is dict else None
    return id if type(id) in (str, int) else None


# Problems in words.


def in_body(problems: list[Problem]) -> list[Problem]:
    """One patient's problems, each located in the body by its key alone."""
    return [Problem(("body", *each.loc[-1:]), each.msg, each.type) for each in problems]


def _range_problem(feature: Feature, value: float, declared_unit: str | None = None) -> Problem:
    kind = "missing" if math.isnan(value) else "out_of_range"
    return Problem((feature.name,), feature.refusal(value, declared_unit), kind)


def _type_problem(feature: Feature, value: Any, declared_unit: str | None) -> Problem:
    if value is None:
        return _range_problem(feature, math.nan)
    if type(value) is int or value in (math.inf, -math.inf):  # too big for a float
        return _range_problem(feature, math.inf, declared_unit)
    blank = " Send null if it was not measured." if feature.optional else ""
    message = f"{feature.name} must be {feature.accepted}, {_describe_mistake(value)}.{blank}"
    return Problem((feature.name,), message, "float_type")


def _describe_mistake(value: Any) -> str:
    """What was sent in place of a number, with advice if a common client is the likely cause."""
    match value:
        case bool():
            return "not true or false"
        case float():
            return "and NaN is not a number in JSON"
        case list():
            return "not an array. In R's jsonlite, pass auto_unbox = TRUE"
        case dict() if value:
            return 'not an object. From pandas, send to_json(orient="records") as a batch'
        case dict():
            return 'not an empty object. In R\'s jsonlite, pass null = "null"'
        case str() if any(map(str.isdigit, value)):
            return "without quotes, with a decimal point and no unit"
    return "not text"


# The types of a model's requests.


class RequestTypes:
    def __init__(self, task: Task) -> None:
        prefix = type_prefix(task)
        values = {feature.name: _value_type(feature) for feature in task.features}
        by_name = {f.name: _key_type(f, values[f.name]) for f in task.features}

        self.in_order: Any = GenericAlias(tuple, tuple(values.values()))
        self.patient = _object_type(f"{prefix}Patient", {**by_name, "id": _ID_TYPE})
        array = _object_type(f"{prefix}Array", {"features": self.in_order, "id": _ID_TYPE})
        self.single = self.patient | array
        if any(feature.other_units for feature in task.features):
            self.single |= _in_any_units(task, f"{prefix}PatientWithUnits", by_name)
        instances = Annotated[list[self.single | self.in_order], Field(min_length=1)]  # type: ignore[name-defined]
        self.batch = _object_type(f"{prefix}Batch", {"instances": instances}) | instances


def type_prefix(task: Task) -> str:
    """What the names of a model's types start with, such as BreastCancer."""
    return re.sub(r"-(?=[A-Z])", "", task.name.title())


def _object_type(name: str, keys: dict[str, Any], schema: dict[str, Any] | None = None) -> Any:
    return with_config(extra="forbid", json_schema_extra=schema)(TypedDict(name, keys))  # type: ignore[operator]


def _in_any_units(task: Task, name: str, by_name: dict[str, Any]) -> Any:
    """A patient whose keys may declare another unit. It is published, and validates nothing."""
    keys, forbidden = dict(by_name), list[dict[str, Any]]()
    for feature in (each for each in task.features if each.other_units):
        spellings = {feature.name: _value_type(feature)}
        for unit, factor in feature.other_units.items():
            ends = {"ge": feature.low / factor, "le": feature.high / factor}
            about = Field(description=f"In place of {feature.name}.", **ends)  # type: ignore[call-overload]
            spellings[f"{feature.name} ({unit})"] = Annotated[float, about]
        keys |= {key: NotRequired[value] for key, value in spellings.items()}
        forbidden += [{"required": list(pair)} for pair in combinations(spellings, 2)]
        if not feature.optional:
            forbidden.append({"not": {"anyOf": [{"required": [key]} for key in spellings]}})
    # Client generators fail on `oneOf` here, and pass over `not`.
    return _object_type(name, {**keys, "id": _ID_TYPE}, {"not": {"anyOf": forbidden}})


def _key_type(feature: Feature, value: Any) -> Any:
    return NotRequired[Annotated[value, Field(default=None)]] if feature.optional else value


def _value_type(feature: Feature) -> Any:
    """The type of a feature's value. A category is read as the index of its level."""
    value: Any
    schemas: list[dict[str, Any]]
    if feature.levels:
        value = Annotated[float, PlainValidator(partial(_level_number, feature))]
        schemas = [{"type": "string", "enum": list(feature.levels)}]
    else:
        value = Annotated[float, Field(strict=True, allow_inf_nan=False)]
        schemas = [{"type": "number", "minimum": feature.low, "maximum": feature.high}]
        if feature.whole:
            schemas[0]["multipleOf"] = 1
    about = f"{feature.meaning or feature.label}: {feature.accepted}."
    if feature.optional:
        value = value | None
        blanks = " or ".join(["null", *(f"{code:g}" for code in feature.blanks)])
        about += f" Send {blanks} if it was not measured."
        schemas += [{"type": "number", "minimum": x, "maximum": x} for x in feature.blanks]
        schemas.append({"type": "null"})
    schema = {"anyOf": schemas} if feature.optional else schemas[0]
    return Annotated[value, WithJsonSchema(schema | {"title": feature.label, "description": about})]


def _level_number(feature: Feature, value: Any) -> float:
    return math.nan if value is None else feature.level_number(value)
