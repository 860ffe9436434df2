"""JSON bodies as rows: map the spellings of the keys, validate, and put the faults into words."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from operator import itemgetter
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import FailFast, TypeAdapter, ValidationError

from medpredict.api.batcher import Row
from medpredict.api.http.strict_json import parse_json, parse_records
from medpredict.api.predict.patient_types import Id, RequestTypes
from medpredict.errors import MAX_PROBLEMS, InputError, LimitError, Problem
from medpredict.task.definition import Task
from medpredict.task.feature import Feature
from medpredict.task.names import Match
from medpredict.task.units import convert

_VALUE_FAULTS = ("missing", "out_of_range")


class Batch(NamedTuple):
    rows: list[Row]  # of the good instances
    ids: list[Id]  # of all instances
    failures: dict[int, list[Problem]]  # by the index of the instance
    loc: tuple[str, ...]  # where the instances are in the request

    @property
    def problems(self) -> Iterator[Problem]:
        for index, problems in self.failures.items():
            for loc, message, kind, *_ in problems:
                yield Problem((*self.loc, index, *loc), f"Instance {index}: {message}", kind)


class InstanceReader:
    def __init__(self, task: Task) -> None:
        self.types = RequestTypes(task)
        self._task = task
        self._own_keys = frozenset([*task.names, "id"])
        self._match_keys = lru_cache(maxsize=64)(task.name_table.match_keys)

    @cached_property
    def _validate_patient(self) -> Callable[[Any], dict[str, Any]]:
        return TypeAdapter(self.types.patient).validator.validate_python

    @cached_property
    def _validate_array(self) -> Callable[[Any], dict[str, Any]]:
        return TypeAdapter(self.types.array).validator.validate_python

    @cached_property
    def _validate_rows_and_ids(self) -> Callable[[Any], tuple[list[Row], list[Id]]]:
        rows: Any = Annotated[list[self.types.in_order], FailFast()]  # type: ignore[name-defined]
        return TypeAdapter(tuple[rows, Annotated[list[Id], FailFast()]]).validator.validate_python

    def single(self, body: bytes) -> tuple[Row, Id]:
        content = parse_json(body)
        if type(content) is not dict or "instances" in content:
            raise InputError(
                'Send one object with the features by name, or {"features": [...]}. For several '
                f"patients, use /predict/{self._task.name}/batch.",
                "wrong_shape",
            )
        try:
            return self._read(content)
        except InputError as error:
            raise InputError(p._replace(loc=("body", *p.loc)) for p in error.problems) from None

    def batch(self, body: bytes, max_rows: int, partial: bool) -> Batch:
        """Unless `partial`, it stops reading when it has as many problems as a reply can hold."""
        content = parse_records(body, max_rows * (len(self._task.names) + 2))
        instances = self._instances(content, max_rows)
        loc = ("body",) if instances is content else ("body", "instances")
        if rows_and_ids := self._read_together(instances):
            return Batch(*rows_and_ids, {}, loc)
        batch = Batch([], [], {}, loc)
        for index, instance in enumerate(instances):
            try:
                row, id = self._read(instance)
                batch.rows.append(row)
            except InputError as error:
                batch.failures[index] = error.problems
                id = instance.get("id") if type(instance) is dict else None
                id = id if type(id) in (str, int) else None
                if len(batch.failures) >= MAX_PROBLEMS and not partial:
                    break
            batch.ids.append(id)
        return batch

    def count_refused(self, problems: Iterator[Problem] | list[Problem]) -> Counter[str]:
        """How many values are out of range, or absent though required, by feature."""
        return Counter(
            str(problem.loc[-1]) for problem in problems if problem.type in _VALUE_FAULTS
        )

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
            raise LimitError(f"A batch can have at most {max_rows:,} instances. Split it.")
        return instances

    def _read_together(self, instances: list[Any]) -> tuple[list[Row], list[Id]] | None:
        """In one call, if each is a good object with every feature and at most an id besides."""
        names = self._task.names
        try:
            rows = list(map(itemgetter(*names), instances))
            ids = [instance.get("id") for instance in instances]
            keys = len(rows) * len(names) + sum("id" in instance for instance in instances)
            has_other_keys = sum(map(len, instances)) > keys
            return None if has_other_keys else self._validate_rows_and_ids((rows, ids))
        except (KeyError, TypeError, ValidationError):
            return None

    def _read(self, instance: Any) -> tuple[Row, Id]:
        if type(instance) is not dict:
            return self._read_array({"features": instance})
        if "features" in instance:
            return self._read_array(instance)
        if not self._own_keys.issuperset(instance):
            return self._read_respelt(instance)
        try:
            *row, id = self._validate_patient(instance).values()
        except ValidationError as error:
            raise InputError(self._problems(error, {})) from None
        return row, id

    def _read_respelt(self, instance: dict[str, Any]) -> tuple[Row, Id]:
        keys = tuple(key for key in instance if key != "id")
        matches, problems = self._match_keys(keys[: len(self._own_keys) + MAX_PROBLEMS])
        patient = {"id": instance.get("id")}
        for key, match in matches.items():
            patient[self._task.names[match.feature]] = _converted(instance[key], match)
        try:
            *row, id = self._validate_patient(patient).values()
        except ValidationError as error:
            units = {match.feature: match.unit for match in matches.values()}
            problems = [*problems, *self._problems(error, units)]
        if problems:
            raise InputError(problems)
        return row, id

    def _read_array(self, instance: dict[str, Any]) -> tuple[Row, Id]:
        names, values = self._task.names, instance["features"]
        if not instance.keys() <= {"features", "id"}:
            message = "Send no other key beside features and id."
            raise InputError([Problem(("features",), message, "wrong_shape")])
        if type(values) is not list or len(values) != len(names):
            message = f"Give features by name, or an array of {len(names)}: {', '.join(names)}."
            raise InputError([Problem((), message, "wrong_shape")])
        try:
            row, id = self._validate_array(instance).values()
        except ValidationError as error:
            raise InputError(self._problems(error, {})) from None
        return row, id

    def _problems(self, error: ValidationError, units: dict[int, str | None]) -> list[Problem]:
        """One problem for each key that pydantic refused, in our words and without the value."""
        problems = {}
        for detail in error.errors(include_url=False, include_context=False):
            key, *rest = detail["loc"]
            if key == "id":
                problems[key] = Problem(("id",), "id must be a string or an integer.", "id_type")
                continue
            index = int(rest[0]) if key == "features" else self._task.names.index(str(key))
            feature = self._task.features[index]
            value = None if detail["type"] == "missing" else detail["input"]
            if detail["type"] == "literal_error":
                value = math.inf
            problems[feature.name] = _problem(feature, value, units.get(index))
        return list(problems.values())


def _converted(value: Any, match: Match) -> Any:
    if match.unit is None or type(value) not in (int, float) or not abs(value) < 1e300:
        return value
    return float(convert(np.array(value, np.float64), match.factor))


def _problem(feature: Feature, value: Any, declared_unit: str | None) -> Problem:
    loc = (feature.name,)
    if value is None or (value == 0 and value is not False and feature.zero_is_missing):
        return Problem(loc, feature.refusal(math.nan), "missing")
    if type(value) in (int, float) and value == value:
        number = float(value) if abs(value) < 1e300 else math.inf
        return Problem(loc, feature.refusal(number, declared_unit), "out_of_range")
    blank = " Send null if it was not measured." if feature.optional else ""
    message = f"{feature.name} must be {feature.accepted}, {_slip(value)}.{blank}"
    return Problem(loc, message, "float_type")


def _slip(value: Any) -> str:
    """What was sent in place of a number."""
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
