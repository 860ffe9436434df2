"""Connect an ONNX graph to its task: which input takes each feature, and which output is the risk.

A graph's attributes can mislead, so each property is established by running it on probe rows.
"""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from medpredict.building.verification import meets_examples, mismatch
from medpredict.cohort.labels import known_meanings, label_key
from medpredict.errors import listed, quoted
from medpredict.ml.arrays import Floats
from medpredict.ml.onnx_model import (
    DTYPES,
    ROUNDING,
    Encoder,
    Graph,
    OnnxModel,
    level_table,
    open_graph,
)
from medpredict.task.definition import Task
from medpredict.task.feature import Feature, TaskError
from medpredict.task.names import Match

_RISK_TYPES = "tensor(float)", "tensor(double)"
_LABEL_TYPES = "tensor(int64)", "tensor(int32)", "tensor(string)", "tensor(bool)"
_MOST_ONNX_BYTES = 100 * 2**20


def wire_up(task: Task, path: Path) -> tuple[OnnxModel, list[str]]:
    """An ONNX file's estimator, and advice for whoever builds it."""
    if not path.is_file() or path.stat().st_size > _MOST_ONNX_BYTES:
        raise TaskError("onnx", f"{path} must be a file, of at most {_MOST_ONNX_BYTES >> 20} MiB.")
    content = path.read_bytes()
    X = task.example_rows(task.expected_risks)
    inputs = _match_inputs(task, open_graph(content))
    model = OnnxModel(
        content, inputs, output="", column=0, levels=task.levels, fills=task.fills, reference=X[0]
    )
    model = _choose_output(task, model, X)
    if len(model.inputs) == 1:
        _require_distinct_values(task, model, X)
    _require_known_levels(task, model)

    probes = task.probe_rows()
    model = model.probed(probes)  # This finds how many rows it can safely take at once.
    failures = _require_probabilities(model, probes)
    advice = [_check_class(task, model, np.concatenate([X, probes]))]
    if model.rows_at_once == 1:
        advice.append(
            "The graph is run a row at a time, which is slower. It takes one row, or needs much "
            "memory, or its rows affect each other."
        )
    if failures:
        advice.append(
            f"The graph gives no risk for {failures} of {len(probes)} invented rows that the task "
            "accepts. Such a row is refused."
        )
    return model, advice


def _choose_output(task: Task, model: OnnxModel, X: Floats) -> OnnxModel:
    """The model with the output and the column that give the examples their expected risks."""
    risks = {}  # by output and column
    for name in _outputs(model, _RISK_TYPES):
        rows = []
        for example in X:
            result = model.run(name, example[None])
            if result is None:
                raise TaskError("onnx", "it fails on an example that has an expected risk.")
            rows.append(result[0])
        if len(rows[0]) <= 2:  # a column for one class, or for each of two
            for column, values in enumerate(np.transpose(rows)):
                # A row at a diagnostic level has a risk of 1, whatever the graph gives.
                risks[name, column] = np.where(task.diagnosed(X), 1, values)
    if not risks:
        raise TaskError("onnx", "no output holds the probabilities of one or two classes.")
    found = [place for place, risk in risks.items() if meets_examples(task, risk).all()]
    if not found:
        # The last candidate is usually the positive class, so the error quotes its risks.
        raise mismatch(task, [*risks.values()][-1])
    if len({column for _, column in found}) > 1:
        raise TaskError("expected_risks", "either class fits them. Add one that is far from 0.5.")
    output, column = found[0]
    return replace(model, output=output, column=column)


def _outputs(model: OnnxModel, types: tuple[str, ...]) -> list[str]:
    return [each.name for each in model.graph.session.get_outputs() if each.type in types]


def _match_inputs(task: Task, graph: Graph) -> list[list[int]]:
    """The features of each input. A lone input is a matrix of all, and others match by name."""
    inputs = graph.session.get_inputs()
    if len(inputs) == 1:
        input_features = [list(range(len(task.names)))]
    else:
        input_features = []
        for each in inputs:
            match = task.name_table.find(each.name)
            # A bare `Match` is a feature in its own unit. An input in another unit is refused.
            if match is None or match != Match(match.feature):
                raise TaskError(
                    "onnx",
                    f"its input {quoted(each.name)} is no feature. Name a feature so, or add it to "
                    "the spellings of one in that unit.",
                )
            input_features.append([match.feature])
        if unused := [name for at, name in enumerate(task.names) if [at] not in input_features]:
            raise TaskError("onnx", f"it has no input for {listed(unused)}.")

    for each, features in zip(inputs, input_features, strict=True):
        batch_size, *width = each.shape or [None]
        has_width = (width or [1]) == [len(features)]
        is_fixed_batch = isinstance(batch_size, int) and batch_size != 1
        if is_fixed_batch or not has_width or each.type not in DTYPES:
            raise TaskError(
                "onnx",
                f"its input {quoted(each.name)} is a {each.type} of shape {each.shape}. It must "
                f"take numbers, booleans or text, in the shape [None, {len(features)}].",
            )
        for at in features:
            _check_input_type(task.features[at], DTYPES[each.type], graph)
    return input_features


def _check_input_type(feature: Feature, dtype: Any, graph: Graph) -> None:
    if dtype is object:
        # An encoder may ignore a word that it does not know, which would go unnoticed.
        unknown = [quoted(level) for level in feature.levels if level not in graph.words]
        if unknown or not feature.levels:
            reason = f"the graph does not know {listed(unknown)}" if unknown else "it takes text"
            raise feature.error("levels", f"{reason}. Give the model's own words, in their case.")
    elif dtype is np.bool_ and not _is_yes_or_no(feature):
        raise feature.error("levels", "the graph takes a boolean here, so give [false, true].")
    elif level_table(feature.levels, dtype) is None:  # The levels are not numbers.
        raise feature.error("levels", "the graph takes a number here, so give the model's codes.")
    elif not np.issubdtype(dtype, np.floating):
        if not (feature.whole or feature.levels):
            raise feature.error("whole", "the graph takes whole numbers here, so it must be true.")
        if feature.optional and feature.if_missing is None:
            reason = "it is needed, since this input cannot take a missing value."
            raise feature.error("if_missing", reason)


def _is_yes_or_no(feature: Feature) -> bool:
    if feature.levels:
        return level_table(feature.levels, np.bool_) is not None
    return feature.whole and (feature.low, feature.high) == (0, 1)


def _require_known_levels(task: Task, model: OnnxModel) -> None:
    """Give the graph each level in turn, and see what reaches its encoders."""
    if not model.graph.encoders:
        return
    rows = []
    for at, feature in enumerate(task.features):
        for level in range(len(feature.levels)):
            row = model.reference.copy()
            row[at] = level
            rows.append(row[None])
    # A trace has every tensor that the graph computes for a row. It is empty if the graph fails.
    traces = iter(model.trace(rows))
    for feature in task.features:
        trace_by_level, unknown = {}, set()
        for name in feature.levels:
            if trace := next(traces):
                trace_by_level[name] = trace
            else:  # A strict encoder fails on a level that it does not know.
                unknown.add(name)
        for encoder in model.graph.encoders:
            unknown |= _unknown_levels(encoder, trace_by_level)
        if unknown:
            reason = f"the graph does not know {listed(map(quoted, sorted(unknown)))}."
            raise feature.error("levels", f"{reason} Give the levels that it was trained on.")


def _unknown_levels(encoder: Encoder, traces: dict[str, dict[str, Any]]) -> set[str]:
    """Of one feature's levels, those that reach this encoder and are not in its table."""
    received = [np.ravel(trace.get(encoder.input, [])).tolist() for trace in traces.values()]
    levels = list(map(label_key, traces))
    # An encoder may take several features. This one's place is where its own levels arrive.
    for values in zip(*received, strict=True):
        if [label_key(str(value)) for value in values] != levels:
            continue  # This place in the encoder's input is another feature's.
        pairs = zip(traces, values, strict=True)
        unknown = {level for level, value in pairs if value not in encoder.known}
        # A lookup that knows none of the levels is an imputer: it replaces only missing values.
        if encoder.operator == "OneHotEncoder" or len(unknown) < len(traces):
            return unknown
    return set()


def _check_class(task: Task, model: OnnxModel, X: Floats) -> str:
    """Check that the output is the disease's probability, and return advice that says so.

    The user could have copied either class's probability into an example. So the evidence is the
    label that the graph gives where this output is high.
    """
    mean_risks = _mean_risk_by_label(model, X)
    taken = f"The risk is the graph's output {quoted(model.output)}"
    by_eye = f"Confirm by eye that {_examples_in_words(task, model)}."
    if len(mean_risks) not in (1, 2):
        return (
            f"{taken}. The graph gives no label, so it cannot show which class that is. {by_eye} "
            "If not, the model is reversed."
        )

    # `low` and `high` each get the graph's label at such risks, or stay empty if it is not seen.
    by_risk = sorted(mean_risks, key=mean_risks.__getitem__)
    if len(by_risk) == 2:
        low, high = by_risk[:1], by_risk[1:]
    elif mean_risks[by_risk[0]] < 0.5:  # A rare class may be no probe's label.
        low, high = by_risk, []
    else:
        low, high = [], by_risk
    which = f"the class {quoted(high[0])}" if high else f"the class that is not {quoted(low[0])}"
    if not _is_disease(task, low, high):
        advice = "Give the risks of the other class."
        own_labels = set(map(label_key, task.labels))
        if own_labels.isdisjoint(map(label_key, by_risk)):
            advice = (
                "If it is not, give the risks of the other class. If it is, so that "
                f"{_examples_in_words(task, model)}, add "
                f"label_spellings = {json.dumps([low, high])}."
            )
        raise TaskError(
            "expected_risks",
            f"in the graph they are those of {which}, and nothing says that this is "
            f"{task.labels[1]}. {advice}",
        )
    return f"{taken}, for {which}. {by_eye}"


def _examples_in_words(task: Task, model: OnnxModel) -> str:
    risks = model.predict(task.example_rows(task.expected_risks)).tolist()
    return "; and that ".join(
        f"of 100 patients like {quoted(title)}, about {100 * risk:.0f} are "
        f"{quoted(task.labels[1])} and {100 - round(100 * risk)} are {quoted(task.labels[0])}"
        for title, risk in zip(task.expected_risks, risks, strict=True)
    )


def _mean_risk_by_label(model: OnnxModel, X: Floats) -> dict[str, float]:
    """Each label that the graph gives these rows, and the mean risk of the rows that get it."""
    names = _outputs(model, _LABEL_TYPES)
    if not names:
        return {}
    risks: dict[str, list[float]] = {}
    for row, risk in zip(X, model.predict(X).tolist(), strict=True):
        label = model.run(names[0], row[None])
        if label is not None and label.size == 1 and not np.isnan(risk):
            risks.setdefault(str(label.item()), []).append(risk)
    return {label: float(np.mean(values)) for label, values in risks.items()}


def _is_disease(task: Task, low: list[str], high: list[str]) -> bool:
    """Whether the task's labels say that a high output means the disease.

    `low` and `high` each hold the graph's label at such outputs, or are empty if it was not seen.
    """
    keys = [label_key(label) for label in low + high]
    # A 1 that is seen alone may be the healthy one of 1 and 2.
    is_zero_and_one = task.one_is_disease and set(keys) in ({"0"}, {"0", "1"})
    meanings = {"0": 0, "1": 1} if is_zero_and_one else {}
    meanings |= known_meanings(task, keys)
    # At least one label must have a known meaning, and each that has must be on the right side.
    agreements = set()
    for label in low + high:
        if (meaning := meanings.get(label_key(label))) is not None:
            agreements.add(meaning == (label in high))
    return agreements == {True}


def _require_distinct_values(task: Task, model: OnnxModel, X: Floats) -> None:
    """In a matrix, two features that are equal in every example could be swapped unnoticed."""
    [matrix] = model.feed(X).values()
    columns = matrix.reshape(len(X), -1).T.tolist()
    # The first feature with each list of values. The key is text, in which NaN equals NaN.
    first_feature_with: dict[str, str] = {}
    for name, values in zip(task.names, columns, strict=True):
        duplicate = first_feature_with.setdefault(repr(values), name)
        if duplicate != name:
            reason = f"nothing shows that {duplicate} and {name} are in the graph's order."
            raise TaskError("expected_risks", f"{reason} Add an example in which they differ.")


def _require_probabilities(model: OnnxModel, probes: Floats) -> int:
    """Check the output on the probe rows, and return the number on which the graph fails."""
    values = model.raw_output(probes)
    answers = values[np.isfinite(values)]
    is_outside = (answers < -ROUNDING) | (answers > 1 + ROUNDING)
    if len(answers) < len(probes) / 2 or is_outside.any():
        raise TaskError(
            "onnx",
            "among the rows that the task accepts, it fails on most, or gives some a number "
            "outside 0 to 1. It must be a classifier that gives probabilities.",
        )
    return len(probes) - len(answers)
