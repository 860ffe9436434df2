"""The model card: a predictor described as plain data, with its history if it has one.

The history says where the predictor came from, and what was measured on the way. No answer depends
on it.
"""

import math
from collections.abc import Sequence
from typing import Any, NotRequired, cast

from typing_extensions import TypedDict

from medpredict.errors import in_words, listed, quoted
from medpredict.ml.estimator import Estimator
from medpredict.model.profile import (
    BUILT,
    RECALIBRATED,
    ROWS_TO_DESCRIBE_A_POPULATION,
    TRAINING,
    Profile,
)
from medpredict.stats.curves import Performance
from medpredict.stats.figures import Comparison, Scorecard
from medpredict.stats.intervals import Figure
from medpredict.task.definition import Examples, Task

NOTICE = "For research and teaching. This is not a medical device."


class RowsUsed(TypedDict):
    """`sha256` hashes the file, and `rows_sha256` its distinct rows, however they were saved."""

    origin: str
    credit: str | None
    simulated: bool | None
    sha256: str | None
    rows_sha256: str
    rows: int
    positive_rows: int
    repeated_rows: int
    skipped_rows: int
    ignored_columns: NotRequired[list[str]]


class AlgorithmUsed(TypedDict):
    name: str
    settings: NotRequired[dict[str, bool | int | float | str]]
    seed: NotRequired[int]


class ThresholdUsed(TypedDict):
    value: float
    target_sensitivity: float | None  # null if the threshold was given
    sensitivity: float | None
    specificity: float | None


class Importances(TypedDict):
    kind: str
    values: dict[str, float]


class OddsRatio(TypedDict):
    feature: str
    value: float | str | None  # null for a missing value
    against: float | str | None
    odds_ratio: Figure


class Stability(TypedDict):
    """How far a patient's risk moves when the model is fitted again to a bootstrap sample."""

    refits: int
    mean_change: float
    high_change: float  # 95% of the changes are smaller


class ModelComparison(Comparison):
    """A paired comparison with another model. Each difference is this model minus the other."""

    model_version: str  # of the other
    has_seen_rows: bool  # whether the other was fitted or tuned on some of them


class ShadowComparison(ModelComparison):
    verdict: str  # which of the two is better


class Horizon(TypedDict):
    time_column: str
    horizon: float


class LineageStep(TypedDict):
    """One recalibration. `before` and `after` use the new threshold, and `after` is held out."""

    parent: str
    method: str
    cohort: RowsUsed
    intercept: float
    slope: float
    before: Scorecard
    after: Scorecard
    follow_up: NotRequired[Horizon]


class Measurements(TypedDict, total=False):
    """The part of a history that a card has only if it is known."""

    origin: str  # of a model that was not fitted here
    data: RowsUsed
    performance: Performance
    importances: Importances
    odds_ratios: list[OddsRatio]  # of a logistic model, each adjusted for the other features
    stability: Stability
    replaces: ModelComparison
    lineage: list[LineageStep]  # the oldest step first
    notes: list[str]  # remarks that training or building made


class History(Measurements, total=False):
    """Where a predictor came from. Each of these keys overrides the card's default."""

    purpose: str
    applies_to: str
    missing_values: str
    algorithm: AlgorithmUsed
    threshold: ThresholdUsed


class Distribution(TypedDict):
    """It counts the values up to each edge, then those above the last, then the missing ones."""

    edges: list[float]
    counts: list[int]


class FeatureCard(TypedDict):
    name: str
    title: str
    meaning: str
    unit: str | None
    whole: bool
    optional: bool
    grid: list[str] | None
    accepted_range: list[float]
    levels: list[str]
    training_range: NotRequired[list[float] | None]  # null if the model does not use the feature
    distribution: NotRequired[Distribution]


class Card(Measurements):
    """What a model is for and, if that is known, what it learnt from and how well it does."""

    model: str
    model_version: str
    title: str
    purpose: str
    applies_to: str
    not_for: str
    notice: str
    labels: list[str]
    missing_values: str  # how they are handled
    algorithm: AlgorithmUsed
    features: list[FeatureCard]
    threshold: ThresholdUsed
    examples: Examples


def write_card(
    task: Task,
    estimator: Estimator,
    version: str,
    threshold: float,
    profile: Profile,
    examples: Examples,
    history: History,
) -> Card:
    outcome = in_words(task.labels[1])
    card: dict[str, Any] = {
        "model": task.name,
        "model_version": version,
        "title": task.label,
        "labels": list(task.labels),
        "purpose": task.purpose or f"Estimates the probability of the outcome “{outcome}”.",
        "applies_to": task.applies_to or "People like those that the model was made for.",
        "algorithm": {"name": estimator.algorithm},
        "threshold": {
            "value": threshold,
            "target_sensitivity": None,
            "sensitivity": None,
            "specificity": None,
        },
        "not_for": task.not_for
        or "Any other group, unless the model has been evaluated on labelled rows from it.",
        "notice": NOTICE,
        "missing_values": _describe_missing_values(task, estimator.missing_value_rule),
        **history,
        "features": [_describe_feature(task, profile, at) for at in range(len(task.features))],
        "examples": examples,
    }
    if horizon := horizon_of(history):
        card["purpose"] += f" {describe_horizon(horizon)}"
    return cast(Card, card)


def _describe_missing_values(task: Task, rule: str) -> str:
    """`rule` says what the estimator does with a missing value that the task has no rule for."""
    features = task.features
    optional = [f.label for f in features if f.optional]
    if not optional:
        return "Every feature is required, so a row with a missing value is refused."
    informative = [f.label for f in features if f.missing_is_informative]
    imputed = [f"{f.label} counts as {f.if_missing}" for f in features if f.if_missing is not None]

    text = f"A row may lack {listed(optional)}."
    if informative:
        text += f" The lack of {listed(informative)} moves the risk, as it did in training."
    if imputed:
        text += f" If it is missing, {listed(imputed, 30)}."
    if not informative and not imputed:
        text += f" {rule}"
    elif len(informative + imputed) < len(optional):
        text += f" For the others: {rule[0].lower()}{rule[1:]}"
    if len(optional) < len(features):
        text += " A row that lacks any other feature is refused."
    return text


def _describe_feature(task: Task, profile: Profile, at: int) -> FeatureCard:
    feature = task.features[at]
    card: FeatureCard = {
        "name": feature.name,
        "title": feature.label,
        "meaning": feature.meaning,
        "unit": feature.unit,
        "whole": feature.whole,
        "optional": feature.optional,
        "grid": list(feature.grid) if feature.grid else None,
        "accepted_range": [feature.low, feature.high],
        "levels": list(feature.levels),
    }
    if len(profile.ranges):
        low, high = profile.ranges[at].tolist()
        card["training_range"] = None if math.isnan(low) else [low, high]
    if profile.histograms:
        bins = profile.histograms[at]
        card["distribution"] = {"edges": bins.edges[:-1].tolist(), "counts": bins.counts.tolist()}
    return card


def horizon_of(history: History) -> Horizon | None:
    """The prediction horizon, if the last recalibration that changed the risks had one."""
    steps = [step for step in history.get("lineage", []) if step["method"] != "none"]
    return steps[-1].get("follow_up") if steps else None


def describe_horizon(horizon: Horizon) -> str:
    return (
        f"The model was recalibrated to the risk within {horizon['horizon']:g}, in the unit of "
        f"the column {quoted(in_words(horizon['time_column']))}. That replaces any other horizon "
        "in its title or description."
    )


def reference_after(lineage: Sequence[LineageStep], is_built: bool = False) -> str:
    """A profile's `reference`, for a model of which only the card is known."""
    if any(step["cohort"]["rows"] >= ROWS_TO_DESCRIBE_A_POPULATION for step in lineage):
        return RECALIBRATED
    return BUILT if is_built else TRAINING
