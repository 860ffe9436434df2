"""Write a logistic model out as a task with an equation, in the features' own units."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from medpredict.building.assembly import REFERENCE
from medpredict.errors import InputError
from medpredict.ml.additive import Additive
from medpredict.ml.equation import SMALLEST_RISK, Equation, name_in_text
from medpredict.ml.logistic import Logistic
from medpredict.model.card import horizon_of
from medpredict.model.predictor import UNCHANGED, Predictor
from medpredict.model.shifts import Histogram
from medpredict.task.definition import Examples, Task
from medpredict.task.feature import Feature

_TERMS_A_STEP = 50  # A longer sum is split, since a step has a limit on its size.

_Terms = Iterable[tuple[float, str]]  # coefficients, and what each multiplies


def as_equation(predictor: Predictor) -> Task:
    """A task from which `build` makes a model that gives the same risks."""
    task, model, calibration = predictor.task, predictor.estimator, predictor.calibration
    steps = _Steps(task)
    if isinstance(model, Equation):
        steps.update(task.equation)
    elif isinstance(model, Logistic | Additive):
        terms = [
            steps.add(f"{feature.name}_term", _term(feature, model, at))
            for at, feature in enumerate(task.features)
        ]
        while len(terms) > _TERMS_A_STEP:
            subtotal = steps.add("sum", " + ".join(terms[:_TERMS_A_STEP]))
            terms[:_TERMS_A_STEP] = [subtotal]
        steps["log_odds"] = " + ".join([_number(model.intercept), *terms])
    else:
        raise InputError("Only a logistic model has an equation, and this is not one.")

    if calibration != UNCHANGED:
        last, text = steps.popitem()
        if last == "risk":
            # The line break ends any comment in the text.
            text = f"min(max(({text}\n), {SMALLEST_RISK}), 1 - {SMALLEST_RISK})"
            risk = steps.add("original_risk", text)
            text = f"log({risk} / (1 - {risk}))"
        original = steps.add("original_log_odds", text)
        steps["log_odds"] = _sum([(calibration.intercept, ""), (calibration.slope, original)])

    examples = {}
    for title, patient in (predictor.examples | _reference(predictor)).items():
        examples[title] = {name: value for name, value in patient.items() if value is not None}
    X = np.array([task.encode(patient) for patient in examples.values()])
    risks = predictor.predict_matrix(X).probability
    source = f"Written out from the model {task.name}, version {predictor.version}."
    is_for_new_horizon = horizon_of(predictor.history) is not None
    return replace(
        task,
        purpose=predictor.card["purpose"] if is_for_new_horizon else task.purpose,
        algorithm="logistic",
        options={},
        threshold=predictor.threshold,
        source=f"{task.source} {source}".strip(),
        equation=dict(steps),
        examples=examples,
        # The rounding of the coefficients does not reach the eighth decimal.
        expected_risks={title: f"{risk:.8f}" for title, risk in zip(examples, risks, strict=True)},
    )


def _reference(predictor: Predictor) -> Examples:
    """A typical patient, so that the copy explains a risk much as the model does."""
    task, model, histograms = predictor.task, predictor.estimator, predictor.profile.histograms
    if isinstance(model, Equation):
        return {REFERENCE: task.decode(model.reference)}
    if not histograms or REFERENCE in predictor.examples:
        return {}
    typical = list(map(_typical, task.features, histograms))
    return {REFERENCE: task.decode(np.array(typical))}


def _typical(feature: Feature, histogram: Histogram) -> float:
    """The commonest level, or the edge of a bin that is nearest to the median."""
    counts = histogram.counts[:-1]  # The last bin counts the missing values.
    if feature.levels:
        return float(counts.argmax())
    if len(counts) < 2:  # Training had no value of it.
        return math.nan if feature.optional else feature.low
    below_edge = counts.cumsum()[:-1]
    nearest = np.abs(below_edge - counts.sum() / 2).argmin()
    median = float(histogram.edges[nearest])
    if feature.whole:
        median = math.floor(median)
    return min(max(median, feature.low), feature.high)


class _Steps(dict[str, str]):
    """An equation's expressions by name, in order."""

    def __init__(self, task: Task) -> None:
        self._features = set(map(name_in_text, task.names))

    def add(self, name: str, text: str) -> str:
        """Add a step under a name that no feature or other step has, and return that name."""
        name = name_in_text(name)
        while name in self or name in self._features:
            name += "_"
        self[name] = text
        return name


def _term(feature: Feature, model: Logistic | Additive, at: int) -> str:
    """One feature's part of the log-odds."""
    x = name_in_text(feature.name)
    if feature.levels:
        indicators = [f"({x} == {level!r})" for level in feature.levels]
        text = _sum(zip(model.level_effects[at], indicators, strict=True))
    elif isinstance(model, Logistic):
        text = _sum(_line(model, at, x))
    else:
        text = _sum(_spline(model, at, x))
    if feature.optional:
        return f"{_number(model.if_missing[at])} if missing({x}) else {text or 0}"
    return text or f"0 * missing({x})"  # An equation must use every feature.


def _line(model: Logistic, at: int, x: str) -> _Terms:
    shifted = _sum([(1, x), (model.offset[at], "")])
    transformed = shifted if model.transform == "none" else f"{model.transform}({shifted})"
    centred = _sum([(1, transformed), (-model.mean[at], "")])
    yield model.weights[at] / model.scale[at], f"({centred})"
    yield model.knot_weights[at] / model.scale[at], f"max({centred}, 0)"
    yield -model.centre[at], ""


def _spline(model: Additive, at: int, x: str) -> _Terms:
    offset, knots = model.offset[at], model.knots[:, at].tolist()
    if offset:  # The knots are on a log scale.
        knots = [math.exp(knot) - offset for knot in knots]
    for low, high, slope in zip(knots, knots[1:], model.slopes[:, at], strict=False):
        clipped = f"min(max({x}, {_number(low)}), {_number(high)})"
        yield slope, f"log({clipped} + {_number(offset)})" if offset else clipped
    yield -model.centre[at], ""


def _sum(terms: _Terms) -> str:
    """The terms as text, without those that are 0. A constant multiplies the empty text."""
    parts = []
    for coefficient, factor in terms:
        if coefficient == 0:
            continue
        product = _number(abs(coefficient))
        if factor:
            product = factor if product == "1" else f"{product} * {factor}"
        parts += ["-" if coefficient < 0 else "+", product]
    return " ".join(parts).removeprefix("+ ")


def _number(value: float) -> str:
    return f"{value:z.14g}"  # With z, -0 is written as 0.
