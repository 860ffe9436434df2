"""A logistic model as a task with an equation, in the features' own units."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from medpredict.building.assembly import REFERENCE
from medpredict.errors import InputError
from medpredict.ml.additive import Additive
from medpredict.ml.equation import SMALLEST_RISK, Equation, name_in_text
from medpredict.ml.logistic import Logistic
from medpredict.model.predictor import UNCHANGED, Predictor
from medpredict.model.shifts import Histogram
from medpredict.task.definition import Examples, Task
from medpredict.task.feature import Feature

_TERMS_A_STEP = 50

_Terms = Iterable[tuple[float, str]]  # coefficients, and what each multiplies


def as_equation(predictor: Predictor) -> Task:
    """`build` makes a model of it that gives the same risks."""
    task, model, calibration = predictor.task, predictor.estimator, predictor.calibration
    steps = _Steps(task)
    if isinstance(model, Equation):
        steps.update(task.equation)
    elif isinstance(model, Logistic | Additive):
        terms = [
            steps.add(f"{name}_term", _term(task, model, at)) for at, name in enumerate(task.names)
        ]
        while len(terms) > _TERMS_A_STEP:
            terms[:_TERMS_A_STEP] = [steps.add("sum", " + ".join(terms[:_TERMS_A_STEP]))]
        steps["log_odds"] = " + ".join([_number(model.intercept), *terms])
    else:
        raise InputError("Only a logistic model has an equation, and this is not one.")

    if calibration != UNCHANGED:
        last, text = steps.popitem()
        if last == "risk":
            text = f"min(max(({text}\n), {SMALLEST_RISK}), 1 - {SMALLEST_RISK})"
            risk = steps.add("original_risk", text)
            text = f"log({risk} / (1 - {risk}))"
        original = steps.add("original_log_odds", text)
        steps["log_odds"] = _sum([(calibration.intercept, ""), (calibration.slope, original)])

    patients = {**predictor.examples, **_reference(predictor)}
    examples = {
        title: {name: value for name, value in patient.items() if value is not None}
        for title, patient in patients.items()
    }
    risks = predictor.predict_matrix(np.array(list(map(task.encode, examples.values()))))
    source = f"Written out from the model {task.name}, version {predictor.version}."
    return replace(
        task,
        algorithm="logistic",
        options={},
        threshold=predictor.threshold,
        source=f"{task.source} {source}".strip(),
        equation=dict(steps),
        examples=examples,
        # Cut at a digit that the coefficients' own rounding does not reach.
        expected_risks={t: f"{p:.8f}" for t, p in zip(examples, risks.probability, strict=True)},
    )


def _reference(predictor: Predictor) -> Examples:
    """A typical patient, so that the copy explains a risk much as the model does."""
    task, model, histograms = predictor.task, predictor.estimator, predictor.profile.histograms
    if isinstance(model, Equation):
        return {REFERENCE: task.decode(model.reference)}
    if not histograms or REFERENCE in predictor.examples:
        return {}
    return {REFERENCE: task.decode(np.array(list(map(_typical, task.features, histograms))))}


def _typical(feature: Feature, histogram: Histogram) -> float:
    counts = histogram.counts[:-1]
    if feature.levels:
        return float(counts.argmax())
    if len(counts) < 2:  # Training had no value of it.
        return math.nan if feature.optional else feature.low
    nearest_half = np.abs(counts.cumsum()[:-1] - counts.sum() / 2).argmin()
    median = float(histogram.edges[nearest_half])
    return min(max(math.floor(median) if feature.whole else median, feature.low), feature.high)


class _Steps(dict[str, str]):
    def __init__(self, task: Task) -> None:
        self._features = set(map(name_in_text, task.names))

    def add(self, name: str, text: str) -> str:
        """It returns the name that the step got."""
        name = name_in_text(name)
        while name in self or name in self._features:
            name += "_"
        self[name] = text
        return name


def _term(task: Task, model: Logistic | Additive, at: int) -> str:
    feature = task.features[at]
    x = name_in_text(feature.name)
    terms: _Terms
    if feature.levels:
        terms = zip(
            model.level_effects[at], (f"({x} == {v!r})" for v in feature.levels), strict=True
        )
    else:
        terms = _line(model, at, x) if isinstance(model, Logistic) else _curve(model, at, x)
    text = _sum(terms) or ("0" if feature.optional else f"0 * missing({x})")
    return (
        f"{_number(model.if_missing[at])} if missing({x}) else {text}" if feature.optional else text
    )


def _line(model: Logistic, at: int, x: str) -> _Terms:
    shifted = _sum([(1, x), (model.offset[at], "")])
    t = shifted if model.transform == "none" else f"{model.transform}({shifted})"
    centred = _sum([(1, t), (-model.mean[at], "")])
    yield model.weights[at] / model.scale[at], f"({centred})"
    yield model.knot_weights[at] / model.scale[at], f"max({centred}, 0)"
    yield -model.centre[at], ""


def _curve(model: Additive, at: int, x: str) -> _Terms:
    offset, knots = model.offset[at], model.knots[:, at]
    ends = [math.exp(knot) - offset for knot in knots] if offset else knots
    for low, high, slope in zip(ends, ends[1:], model.slopes[:, at], strict=False):
        held = f"min(max({x}, {_number(low)}), {_number(high)})"
        yield slope, f"log({held} + {_number(offset)})" if offset else held
    yield -model.centre[at], ""


def _sum(terms: _Terms) -> str:
    parts = []
    for coefficient, what in (term for term in terms if term[0]):
        size = _number(abs(coefficient))
        product = what if what and size == "1" else " * ".join(filter(None, [size, what]))
        parts += ["-" if coefficient < 0 else "+", product]
    return " ".join(parts).removeprefix("+ ")


def _number(value: float) -> str:
    return f"{value + 0:.14g}"
