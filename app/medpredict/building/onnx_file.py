"""Find which feature each input of an ONNX graph takes, and which output is the disease."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from medpredict.building.verification import meets, mismatch
from medpredict.cohort.labels import known_meanings, label_key
from medpredict.errors import InputError, listed, quoted
from medpredict.ml.arrays import Floats
from medpredict.ml.equation import as_numbers
from medpredict.ml.onnx_model import DTYPES, Graph, OnnxModel, open_graph
from medpredict.task.definition import Task
from medpredict.task.feature import Feature, TaskError
from medpredict.task.names import Match

_MOST_BYTES = 100 * 2**20
_TRIAL_ROWS = 200


def wire_up(task: Task, path: Path) -> tuple[OnnxModel, list[str]]:
    """The estimator, and a note on the output that was taken."""
    if not path.is_file() or path.stat().st_size > _MOST_BYTES:
        raise TaskError("onnx", f"{path} must be a file, of at most {_MOST_BYTES >> 20} MiB.")
    content = path.read_bytes()
    graph = open_graph(content)
    X = task.example_rows(task.expected_risks)
    model = OnnxModel(content, _match_inputs(task, graph), "", 0, task.levels, task.fills, X[0])

    kinds = "tensor(float)", "tensor(double)"
    names = [each.name for each in graph.session.get_outputs() if each.type in kinds]
    outputs = {name: model.outputs(name, X) for name in names}
    risks = {
        (name, column): np.where(task.diagnosed(X), 1, values[:, column])
        for name, values in outputs.items()
        if values.shape[1] <= 2
        for column in range(values.shape[1])
    }
    if not risks:
        raise TaskError("onnx", "no output holds the probabilities of one or two classes.")
    found = [place for place, risk in risks.items() if meets(task, risk).all()]
    if not found:
        raise mismatch(task, [*risks.values()][-1])
    if len({column for _, column in found}) > 1:
        raise TaskError("expected_risks", "either class fits them. Add one that is far from 0.5.")

    output, column = found[0]
    note = f"The risk is the graph's output {quoted(output)}"
    if outputs[output].shape[1] == len(graph.classes) == 2:
        taken = graph.classes[column]
        _require_disease(task, taken, graph.classes[1 - column])
        note += f", for its class {quoted(taken)}"
    model = replace(model, output=output, column=column)
    _require_probabilities(task, model)
    if len(model.inputs) == 1:
        _require_distinct_values(task, model, X)
    return model, [f"{note}."]


def _require_disease(task: Task, taken: str, other: str) -> None:
    """Either class's probability would meet an example, so the class's own name must say it."""
    keys = label_key(taken), label_key(other)
    meanings = {"0": 0, "1": 1} if task.one_is_disease and {*keys} == {"0", "1"} else {}
    meanings |= known_meanings(task, keys)
    if (meanings.get(keys[0]), meanings.get(keys[1])) not in ((1, 0), (1, None), (None, 0)):
        raise TaskError(
            "expected_risks",
            f"they are those of the graph's class {quoted(taken)}, and nothing says that this is "
            f"{task.labels[1]}. If it is, add label_spellings = {json.dumps([[other], [taken]])}. "
            f"If not, give the risks of {quoted(other)}.",
        )


def _require_distinct_values(task: Task, model: OnnxModel, X: Floats) -> None:
    """In a matrix, two features that are equal in every example could be swapped unnoticed."""
    [matrix] = model.feed(X).values()
    first_with: dict[str, str] = {}
    for name, values in zip(task.names, matrix.reshape(len(X), -1).T.tolist(), strict=True):
        if (twin := first_with.setdefault(repr(values), name)) != name:
            reason = f"nothing shows that {twin} and {name} are in the graph's order."
            raise TaskError("expected_risks", f"{reason} Add an example in which they differ.")


def _require_probabilities(task: Task, model: OnnxModel) -> None:
    low, high = task.ranges.T
    X = np.where(np.random.default_rng(0).random((_TRIAL_ROWS, len(low))) < 0.5, low, high)
    try:
        model.predict(X)
    except InputError:
        raise TaskError(
            "onnx",
            "for some values that the task accepts, it fails or gives a number outside 0 to 1. It "
            "must be a classifier that gives probabilities.",
        ) from None


def _match_inputs(task: Task, graph: Graph) -> list[list[int]]:
    inputs, d = graph.session.get_inputs(), len(task.names)
    matches = [task.name_table.find(each.name) for each in inputs]
    if len(inputs) == 1:
        taken = [list(range(d))]
    else:
        for each, match in zip(inputs, matches, strict=True):
            if match is None or match != Match(match.feature):
                advice = "Name a feature so, or add it to the spellings of one in that unit."
                raise TaskError("onnx", f"its input {quoted(each.name)} is no feature. {advice}")
        taken = [[match.feature] for match in matches if match]
        if unused := [name for at, name in enumerate(task.names) if [at] not in taken]:
            raise TaskError("onnx", f"it has no input for {listed(unused)}.")

    for each, features in zip(inputs, taken, strict=True):
        rows, *width = each.shape or [None]
        has_width = width == [len(features)] or (not width and len(features) == 1)
        if isinstance(rows, int) or not has_width or each.type not in DTYPES:
            raise TaskError(
                "onnx",
                f"its input {quoted(each.name)} is a {each.type} of shape {each.shape}. It must "
                f"take numbers or text, in the shape [None, {len(features)}].",
            )
        for at in features:
            _check_feature(task.features[at], DTYPES[each.type], graph)
    return taken


def _check_feature(feature: Feature, dtype: Any, graph: Graph) -> None:
    if dtype is object:
        # An encoder may ignore a word that it does not know, which would go unnoticed.
        unknown = [quoted(level) for level in feature.levels if level not in graph.words]
        if unknown or not feature.levels:
            reason = f"the graph does not know {listed(unknown)}" if unknown else "it takes text"
            raise feature.error("levels", f"{reason}. Give the model's own words, in their case.")
    elif as_numbers(feature.levels) is None:
        raise feature.error("levels", "the graph takes a number here, so give the model's codes.")
    elif np.issubdtype(dtype, np.integer):
        if not (feature.whole or feature.levels):
            raise feature.error("whole", "the graph takes whole numbers here, so it must be true.")
        if feature.optional and feature.if_missing is None:
            raise feature.error("if_missing", "it is needed, since this input cannot take a gap.")
