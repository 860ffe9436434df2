"""Read and write task files. Each refusal names the file and the key."""

import difflib
import json
import os
import textwrap
import tomllib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import tomlkit

from medpredict.errors import InputError, Problem, listed
from medpredict.task.definition import Task
from medpredict.task.feature import Feature, TaskError

_TASK_KEYS = [each.name for each in fields(Task)]
_FEATURE_KEYS = [each.name for each in fields(Feature) if each.name != "name"]
_SHAPES = {
    "labels": 'give two words, the disease second, such as ["no_disease", "disease"].',
    "label_spellings": 'give a list of words for each label, such as [["B"], ["M"]].',
    "equation": 'give each step as text in quotes, such as risk = "0.1 * age".',
    "range": "give two numbers, such as [18, 110].",
    "grid": 'give a row and a column, such as ["Radius", "Mean"].',
}


def read_task(path: str | os.PathLike[str]) -> Task:
    try:
        return parse_task(Path(path).read_text("utf-8-sig"))
    except OSError as error:
        problems = [Problem((), f"{error.strerror}.", "invalid_task")]
    except UnicodeError:
        problems = [Problem((), "it is not UTF-8 text. Save it as UTF-8.", "invalid_task")]
    except InputError as error:
        problems = error.problems
    raise InputError(each._replace(msg=f"{os.fspath(path)}: {each.msg}") for each in problems)


def parse_task(text: str) -> Task:
    try:
        data = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not valid TOML: {error}.", "invalid_task") from None
    features = data.get("features", {})
    if not isinstance(features, dict) or not all(isinstance(f, dict) for f in features.values()):
        raise TaskError("features", "give each feature a table of its own, such as [features.age].")

    _codes_to_words(data, "labels", "label_spellings")
    if isinstance(data.get("expected_risks"), dict):  # 0.10 is more precise than 0.1.
        written = tomllib.loads(text, parse_float=str)["expected_risks"]
        data["expected_risks"] = {title: str(risk) for title, risk in written.items()}
    errors = list(_unknown_keys(data, _TASK_KEYS, ""))
    for name, feature in features.items():
        _codes_to_words(feature, "levels")
        errors += _unknown_keys(feature, _FEATURE_KEYS, f"features.{name}.")
    if errors := errors or list(_wrong_types(data, features)):
        raise InputError(dict.fromkeys(error.problems[0] for error in errors))
    return Task.from_dict(data)


def _codes_to_words(table: dict[str, Any], *keys: str) -> None:
    """Levels and labels may be written as [1, 2, 3] or [false, true]."""

    def word(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(word, value))
        if isinstance(value, float):
            return f"{value:.15g}"
        return str(value).lower() if isinstance(value, int) else value

    table.update({key: word(table[key]) for key in keys if key in table})


def _unknown_keys(table: dict[str, Any], known: list[str], prefix: str) -> Iterator[TaskError]:
    for key in table:
        if key in known:
            continue
        if prefix and key in _TASK_KEYS:
            advice = "It is a key of the task, so it belongs above the first [table]."
        elif close := difflib.get_close_matches(key, known, n=1):
            advice = f"Did you mean {close[0]}?"
        else:
            advice = f"The keys are {listed(known, len(known))}."
        yield TaskError(prefix + key, f"there is no such key. {advice}")


def _wrong_types(data: dict[str, Any], features: dict[str, Any]) -> Iterator[TaskError]:
    from pydantic import TypeAdapter, ValidationError  # Scoring avoids this slow import.

    shaped = {**data, "features": [{"name": name, **f} for name, f in features.items()]}
    try:
        # Strict mode accepts a list for a tuple only from JSON. TOML dates become [null], which
        # every key refuses.
        TypeAdapter(Task).validate_json(json.dumps(shaped, default=lambda _: [None]), strict=True)
    except ValidationError as failure:
        for error in failure.errors():
            place = list(error["loc"]) or ["the task"]
            if place[0] == "features":
                place[1] = list(features)[int(place[1])]
            keys = [key for key in place[:3] if isinstance(key, str)]
            reason = error["msg"].replace("Input should", "it must") + "."
            if error["type"] == "missing":
                reason = "it is required."
            yield TaskError(".".join(keys), _SHAPES.get(keys[-1], reason))


def comment(text: str) -> str:
    """Sentences as comment lines, whatever characters they hold."""
    printable = "".join(each if each.isprintable() else " " for each in text)
    return textwrap.fill(printable, 100, initial_indent="# ", subsequent_indent="# ")


def task_text(
    task: Task, notes: Mapping[str, str] | None = None, commented_out: Collection[str] = ()
) -> str:
    """A task file. `notes` are comments by key, such as `labels` or `features.age.range`."""

    def lines(table: Mapping[str, Any], *place: str) -> Iterator[str]:
        if place:
            yield f"\n[{tomlkit.key(place).as_string()}]"
        for key, value in table.items():
            path = ".".join([*place, key])
            written = value if place == ("expected_risks",) else _inline(value)
            line = f"{tomlkit.key(key).as_string()} = {written}"
            if notes and path in notes:
                line += f"  {comment(notes[path])}"
            yield f"# {line}" if path in commented_out else line

    data = task.to_dict()
    tables = {kind: data.pop(kind, {}) for kind in ("features", "examples")}
    equation, risks = data.pop("equation", {}), data.pop("expected_risks", {})
    text = list(lines(data))
    if equation:
        text += lines(equation, "equation")
    for kind, named in tables.items():
        for name, table in named.items():
            text += lines(table, kind, name)
    if risks:
        text += lines(risks, "expected_risks")
    return "\n".join(text) + "\n"


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update(value)
        return table.as_string()
    return str(tomlkit.item(value).as_string())
