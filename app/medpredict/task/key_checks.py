"""Refuse a task whose keys are wrong or disagree. Each feature checks its own."""

import re
from dataclasses import fields
from typing import TYPE_CHECKING

from medpredict.errors import InputError, listed
from medpredict.ml.algorithms import ALGORITHMS
from medpredict.task.feature import TaskError

if TYPE_CHECKING:
    from medpredict.task.definition import Task

_MAX_FEATURES = 500


def check_keys(task: "Task") -> None:
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", task.name):
        raise TaskError("name", "use up to 64 small letters, digits, - and _, as in a URL.")
    if len({label.strip().casefold() for label in task.labels} - {""}) != 2:
        raise TaskError("labels", "give two different words, the disease second.")
    if not 0 < task.sensitivity <= 1:
        raise TaskError("sensitivity", "give a share above 0 and at most 1, such as 0.9.")
    if task.algorithm not in ALGORITHMS:
        raise TaskError("algorithm", f"the choices are {listed(ALGORITHMS)}.")
    if not 0 < len(set(task.names)) == len(task.names) <= _MAX_FEATURES:
        raise TaskError("features", f"give 1 to {_MAX_FEATURES}, each with its own name.")
    numbers = [feature.name for feature in task.features if not feature.levels]
    for feature in task.features:
        if feature.at_least not in (None, *numbers) or feature.at_least == feature.name:
            raise feature.error("at_least", "it must name another feature that is a number.")
    _ = task.name_table  # it refuses a spelling that two features share
    _check_options(task)
    _check_own_model(task)
    _check_examples(task)


def _check_options(task: "Task") -> None:
    known = [option.name for option in fields(ALGORITHMS[task.algorithm])]
    for name in task.options:
        if name not in known:
            raise TaskError(f"options.{name}", f"{task.algorithm} takes {listed(known)}.")
    try:
        task.recipe()
    except InputError as error:
        raise TaskError("options", str(error)) from None


def _check_own_model(task: "Task") -> None:
    if not task.brings_model:
        filled = [
            f"features.{f.name}.if_missing" for f in task.features if f.if_missing is not None
        ]
        given = [key for key in ("threshold", "expected_risks") if getattr(task, key)]
        if stray := [*given, *filled]:
            raise TaskError(stray[0], "it goes with [equation] or onnx, and not with training.")
        return
    if task.equation and task.onnx:
        raise TaskError("onnx", "give either onnx or [equation].")
    if task.threshold is None or not 0 <= task.threshold <= 1:
        raise TaskError("threshold", "give the risk from which to flag a patient, such as 0.2.")
    if not task.expected_risks:
        raise TaskError("expected_risks", "give the risk of at least one worked example.")
    for title, risk in task.expected_risks.items():
        if title not in task.examples:
            raise TaskError(f"expected_risks.{title}", "no example has that title.")
        if not re.fullmatch(r"0\.\d+|1\.0+|[1-9](\.\d+)?[eE]-0*[1-9]\d?", risk):
            raise TaskError(f"expected_risks.{title}", "give a probability, such as 0.105.")


def _check_examples(task: "Task") -> None:
    for title, example in task.examples.items():
        if unknown := example.keys() - task.names:
            raise TaskError(f"examples.{title}.{min(unknown)}", "there is no such feature.")
        X = task.example_rows([title])
        if problem := next(task.problems(X, task.faults(X)), None):
            raise TaskError(f"examples.{title}", problem.msg)
