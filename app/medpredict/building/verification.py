"""Check an imported model against its task, and say what the worked examples leave unchecked.

For an ONNX file, the same examples show which output is the disease, and that each input takes the
right feature.
"""

import json
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

from medpredict.cohort.labels import known_meanings, label_key
from medpredict.errors import InputError, listed, quoted
from medpredict.ml.arrays import Bools, Floats, blocks
from medpredict.ml.equation import Equation, as_numbers
from medpredict.ml.onnx_model import DTYPES, Graph, OnnxModel, open_graph
from medpredict.model.predictor import Predictor, what_if
from medpredict.task.definition import Task
from medpredict.task.feature import Feature, TaskError
from medpredict.task.names import Match

_SLIP = 1.1  # the size of a typing error that the examples should show
_SINGLE_PRECISION = 1e-6
_MOST_EXAMPLES_SWEPT = 5


def check(predictor: Predictor) -> list[str]:
    """It raises if the model fails a check, and otherwise gives notes for the card."""
    task = predictor.task
    X = task.example_rows(task.expected_risks)
    risk = predictor.probability(X)
    if not _meets_examples(task, risk).all():
        raise _mismatch(task, risk)
    _check_missing_values(predictor, X)
    _check_directions(predictor, X[:_MOST_EXAMPLES_SWEPT])

    titles = listed(map(quoted, task.expected_risks))
    notes = [f"It gives the expected risk for {titles}. That checks the copy, and not the model."]
    if task.formula and (unchecked := _unchecked_numbers(task, task.formula, X)):
        notes.append(
            f"No worked example would show an error of a tenth in {listed(unchecked, 8)}. Check "
            "those by eye, or add examples or digits."
        )
    return notes


def _meets_examples(task: Task, risk: Floats) -> Bools:
    """Which of the examples' risks round to those expected. Its last axis is the examples."""
    expected = list(map(Decimal, task.expected_risks.values()))
    margin = np.array([10.0 ** int(each.as_tuple().exponent) / 2 for each in expected])
    margin += _SINGLE_PRECISION if task.onnx else 1e-13
    return np.asarray(np.abs(risk - np.array(expected, np.float64)) <= margin)


def _mismatch(task: Task, risk: Floats) -> TaskError:
    at = int(_meets_examples(task, risk).argmin())
    title, expected = list(task.expected_risks.items())[at]
    has_missing = task.onnx and np.isnan(task.example_rows([title])).any()
    caution = " An exported model may treat a gap differently from the original."
    hint = caution if has_missing else ""
    return TaskError(
        f"expected_risks.{title}",
        f"the model gives {risk[at]:.{max(len(expected), 6)}g}, and not {expected}. Check the "
        f"model, and the example's values, units and order, against their source.{hint}",
    )


def _check_missing_values(predictor: Predictor, X: Floats) -> None:
    for at, feature in enumerate(predictor.task.features):
        if not feature.optional or feature.if_missing is not None or np.isnan(X[:, at]).any():
            continue
        if predictor.task.onnx:
            # A graph can give a plausible risk for a missing value, though it never saw one.
            advice = "give if_missing, or an example that lacks it and has an expected risk."
            raise feature.error(
                "optional", f"nothing shows what the model does with a gap: {advice}"
            )
        lacking = np.where(np.arange(X.shape[1]) == at, np.nan, X)
        if np.isnan(predictor.estimator.predict(lacking)).any():
            advice = f"give if_missing, or test missing({feature.name})."
            raise feature.error("optional", f"the equation has no risk without it: {advice}")


def _check_directions(predictor: Predictor, X: Floats) -> None:
    task = predictor.task
    if not any(feature.direction for feature in task.features):
        return
    for row in X:
        try:
            curves = what_if(predictor, row)
        except InputError:
            continue
        for feature, column in zip(task.features, task.columns, strict=True):
            steps = column.direction * np.diff(curves[feature.name]["probability"])
            if (steps < -_SINGLE_PRECISION).any():
                raise feature.error("direction", "the model's risk moves the other way.")


def _unchecked_numbers(task: Task, equation: Equation, X: Floats) -> list[str]:
    """Each number is changed in a copy of the examples of its own, and many copies run at once."""
    literals = [each for each in equation.program.literals if each.value not in (0, 1)]
    unchecked = []
    for block in blocks(len(literals), 256 // len(X)):
        copy = np.arange(len(literals[block])).repeat(len(X))
        changed = {
            each.slot: np.where(copy == at, _SLIP * each.value, each.value)
            for at, each in enumerate(literals[block])
        }
        last = equation.program.run(np.tile(X, (len(changed), 1)), changed)
        is_met = _meets_examples(task, equation.as_risk(last).reshape(-1, len(X))).all(axis=1)
        pairs = zip(literals[block], np.ravel(is_met), strict=True)
        unchecked += [f"{each.value:.10g} ({each.step})" for each, met in pairs if met]
    return list(dict.fromkeys(unchecked))


_MOST_ONNX_BYTES = 100 * 2**20
_TRIAL_ROWS = 200


def wire_up(task: Task, path: Path) -> tuple[OnnxModel, list[str]]:
    """An ONNX file's estimator, and a note on the output that was taken."""
    if not path.is_file() or path.stat().st_size > _MOST_ONNX_BYTES:
        raise TaskError("onnx", f"{path} must be a file, of at most {_MOST_ONNX_BYTES >> 20} MiB.")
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
    found = [place for place, risk in risks.items() if _meets_examples(task, risk).all()]
    if not found:
        raise _mismatch(task, [*risks.values()][-1])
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
            _check_input_type(task.features[at], DTYPES[each.type], graph)
    return taken


def _check_input_type(feature: Feature, dtype: Any, graph: Graph) -> None:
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
        if (duplicate := first_with.setdefault(repr(values), name)) != name:
            reason = f"nothing shows that {duplicate} and {name} are in the graph's order."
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
