"""The model card: a predictor described as plain data, with its history if it has one.

The history says where the predictor came from, and what was measured on the way. No answer depends
on it.
"""

import math
from collections.abc import Sequence
from typing import NotRequired, cast

from typing_extensions import TypedDict

from medpredict.errors import in_words, listed, quoted
from medpredict.ml.estimator import Estimator
from medpredict.model.profile import (
    BUILT,
    NO_PROFILE,
    RECALIBRATED,
    ROWS_TO_DESCRIBE_A_POPULATION,
    Profile,
)
from medpredict.stats.curves import Performance
from medpredict.stats.figures import Comparison, Scorecard
from medpredict.stats.intervals import Figure
from medpredict.task.definition import Examples, Task

NOTICE = "For research and teaching. This is not a medical device."


class RowsUsed(TypedDict):
    """`sha256` is of the file; `rows_sha256` is of its distinct rows, however they were saved."""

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
    value: float | str | None  # null for "not measured"
    against: float | str | None
    odds_ratio: Figure


class Stability(TypedDict):
    """How far a patient's risk moves when the model is fitted again to a bootstrap sample."""

    refits: int
    mean_change: float
    high_change: float  # 95% of the changes are smaller


class Rivalry(Comparison):
    """This model less another."""

    model_version: str  # of the other
    has_seen_rows: bool  # whether the other was fitted or tuned on some of them


class ShadowRivalry(Rivalry):
    verdict: str  # which of the two is better


class Horizon(TypedDict):
    time_column: str
    horizon: float


class LineageStep(TypedDict):
    """One recalibration of a parent version. Both are at the new threshold; `after` is held out."""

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
    odds_ratios: list[OddsRatio]  # of a logistic model, each with the other features held still
    stability: Stability
    replaces: Rivalry
    lineage: list[LineageStep]  # the oldest step first
    notes: list[str]  # what training found worth saying


class History(Measurements, total=False):
    """Each key replaces what the card would say without it."""

    purpose: str
    applies_to: str
    missing_values: str
    algorithm: AlgorithmUsed
    threshold: ThresholdUsed


class Distribution(TypedDict):
    """The rows up to each edge, then those above the last, then those in which it is missing."""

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
    without_history: History = {
        "purpose": task.purpose or f"Estimates the probability of the outcome “{outcome}”.",
        "applies_to": task.applies_to or "People like those that the model was made for.",
        "algorithm": {"name": estimator.algorithm},
        "threshold": {
            "value": threshold,
            "target_sensitivity": None,
            "sensitivity": None,
            "specificity": None,
        },
    }
    card = {
        "model": task.name,
        "model_version": version,
        "title": task.label,
        "labels": list(task.labels),
        **without_history,
        "not_for": task.not_for
        or "Any other group, unless the model has been evaluated on labelled rows from it.",
        "notice": NOTICE,
        "missing_values": _describe_missing_values(task, estimator.gap_rule),
        **history,
        "features": [_describe_feature(task, profile, at) for at in range(len(task.features))],
        "examples": examples,
    }
    if horizon := horizon_of(history):
        card["purpose"] = f"{card['purpose']} {describe_horizon(horizon)}"
    return cast(Card, card)


def _describe_missing_values(task: Task, rule: str) -> str:
    """`rule` is what the estimator does with a missing value that the task says nothing of."""
    optional = [feature.label for feature in task.features if feature.optional]
    if not optional:
        return "Every feature is required, so a row with a gap is refused."
    informative = [f.label for f in task.features if f.missing_is_informative]
    sentences = [f"A row may lack {listed(optional)}."]
    if informative:
        sentences.append(
            f"The lack of {listed(informative)} moves the risk, as it did in training."
        )
    filled = [
        f"{f.label} counts as {f.if_missing}" for f in task.features if f.if_missing is not None
    ]
    if filled:
        sentences.append(f"If it is missing, {listed(filled, 30)}.")
    if len(informative) + len(filled) < len(optional):
        sentences.append(
            f"For the others: {rule[0].lower()}{rule[1:]}" if informative or filled else rule
        )
    if len(optional) < len(task.features):
        sentences.append("A row that lacks any other feature is refused.")
    return " ".join(sentences)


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
        seen = profile.ranges[at].tolist()
        card["training_range"] = None if math.isnan(seen[0]) else seen
    if profile.histograms:
        edges, counts = profile.histograms[at].edges, profile.histograms[at].counts
        card["distribution"] = {"edges": edges[:-1].tolist(), "counts": counts.tolist()}
    return card


def horizon_of(history: History) -> Horizon | None:
    """The time within which the risk is, if the last recalibration of the risks had one."""
    steps = [step for step in history.get("lineage", []) if step["method"] != "none"]
    return steps[-1].get("follow_up") if steps else None


def describe_horizon(own: Horizon) -> str:
    return (
        f"The model was recalibrated to the risk within {own['horizon']:g}, in the unit of the "
        f"column {quoted(in_words(own['time_column']))}."
    )


def reference_after(lineage: Sequence[LineageStep], is_built: bool = False) -> str:
    """A profile's `reference`, for a model of which only the card is known."""
    is_replaced = any(step["cohort"]["rows"] >= ROWS_TO_DESCRIBE_A_POPULATION for step in lineage)
    first = BUILT if is_built else NO_PROFILE.reference
    return RECALIBRATED if is_replaced else first
