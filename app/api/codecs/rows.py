"""JSON instances as rows of numbers.

Keys are matched by the task's spellings and pydantic checks the types. The ranges are checked in
`service.score`, as for files and tensors.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import chain
from operator import itemgetter
from typing import Annotated, Any

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError

from app.api.codecs.parsing import Number, parse_json
from app.errors import MAX_PROBLEMS, InputError, LimitError, Problem
from app.ml.arrays import Floats
from app.tasks.task import Task

Values = Sequence[float | None]
Id = str | int | None

_NUMBERS = TypeAdapter(Annotated[list[list[Number | None]], Field(fail_fast=True)]).validator
_ID_TYPES = str, int, type(None)  # exactly these: True is an int too


class RowReader:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._getter = lru_cache(maxsize=256)(self._locate)  # callers seldom vary their keys

    def single(self, body: bytes) -> Values:
        content = parse_json(body)
        if type(content) is not dict or "instances" in content:
            raise InputError(
                'Send one object with every feature by name, or {"features": [...]}. For several, '
                f'send {{"instances": [...]}} to /predict/{self._task.name}/batch.',
                "wrong_shape",
            )
        try:
            return self._numbers([self._values(content)])[0]
        except InputError as error:
            raise locate(error, in_batch=False) from None

    def batch(self, body: bytes, max_rows: int) -> tuple[Floats, list[Id]]:
        instances = self._instances(
            parse_json(body, max_rows * (len(self._task.names) + 2)), max_rows
        )
        rows: list[Sequence[Any]] = []
        ids: list[Id] = []
        problems: list[Problem] = []
        for index, instance in enumerate(instances):
            try:
                ids.append(instance.pop("id", None) if type(instance) is dict else None)
                if type(ids[-1]) not in _ID_TYPES:
                    raise InputError(
                        [Problem(("id",), "id must be a string or an integer.", "id_type")]
                    )
                rows.append(self._values(instance))
            except InputError as error:
                problems += (p._replace(loc=(index, *p.loc)) for p in error.problems)
                if len(problems) >= MAX_PROBLEMS:
                    break
        try:
            if problems:
                raise InputError(problems)
            return as_matrix(self._numbers(rows)), ids
        except InputError as error:
            raise locate(error, in_batch=True) from None

    def _instances(self, content: Any, max_rows: int) -> list[Any]:
        if (
            type(content) is not dict
            or list(content) != ["instances"]
            or type(content["instances"]) is not list
        ):
            raise InputError(
                'Send {"instances": [...]} with no other key, each instance an object or an array. '
                f"For one patient, send the object to /predict/{self._task.name}.",
                "wrong_shape",
            )
        instances: list[Any] = content["instances"]
        if not instances:
            raise InputError(
                [
                    Problem(
                        ("body", "instances"), "instances is empty: send at least one.", "too_short"
                    )
                ]
            )
        if len(instances) > max_rows:
            raise LimitError(f"A batch can have at most {max_rows:,} instances. Split it.")
        return instances

    def _values(self, instance: Any) -> Sequence[Any]:
        """An instance's values in the order of the features, whatever their types."""
        if type(instance) is dict:
            if "features" not in instance:
                return self._getter(tuple(instance))(instance)
            if len(instance) > 1:
                message = (
                    "Send no other key beside features. Only an instance of a batch has an id."
                )
                raise InputError([Problem(("features",), message, "wrong_shape")])
            instance = instance["features"]
        names = self._task.names
        if type(instance) is not list or len(instance) != len(names):
            message = f"Give features by name, or an array of {len(names)}: {', '.join(names)}."
            raise InputError([Problem((), message, "wrong_shape")])
        return instance

    def _locate(self, keys: tuple[str, ...]) -> Callable[[dict[str, Any]], Sequence[Any]]:
        return itemgetter(*(keys[place] for place in self._task.spellings.locate(keys, noun="key")))

    def _numbers(self, rows: list[Sequence[Any]]) -> list[Values]:
        try:
            checked: list[Values] = _NUMBERS.validate_python(rows)
        except ValidationError as error:
            raise InputError(map(self._not_a_number, error.errors())) from None
        return checked

    def _not_a_number(self, detail: Any) -> Problem:
        row, index = detail["loc"]
        feature = self._task.features[index]
        blank = ", or null if it was not measured" if feature.optional else ""
        message = f"{feature.name} must be {feature.accepted}, without quotes{blank}."
        return Problem((row, feature.name), message, detail["type"])


def as_matrix(rows: list[Values]) -> Floats:
    shape = len(rows), len(rows[0])  # None becomes NaN
    return np.fromiter(chain.from_iterable(rows), np.float64, shape[0] * shape[1]).reshape(shape)


def locate(error: InputError, *, in_batch: bool) -> InputError:
    """Turn problems located by (row, feature) into ones located in the request."""

    def place(problem: Problem) -> Problem:
        if in_batch:
            message = f"Instance {problem.loc[0]}: {problem.msg}"
            return Problem(("body", "instances", *problem.loc), message, problem.type)
        return problem._replace(loc=("body", *(part for part in problem.loc if part != 0)))

    return InputError(map(place, error.problems))
