"""The model card: a predictor described as plain data, with its history if it has one."""

import math
from typing import TYPE_CHECKING, NotRequired, cast

from typing_extensions import TypedDict

from medpredict.errors import listed
from medpredict.model.history import (
    AlgorithmUsed,
    History,
    Measurements,
    ThresholdUsed,
    describe_horizon,
    horizon_of,
)
from medpredict.task.definition import Examples

if TYPE_CHECKING:
    from medpredict.model.predictor import Predictor

NOTICE = "For research and teaching. This is not a medical device."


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


def write_card(predictor: "Predictor") -> Card:
    task = predictor.task
    without_history: History = {
        "purpose": task.purpose or f"Estimates the probability of the label {task.labels[1]}.",
        "applies_to": task.applies_to or "People like those that the model was made for.",
        "algorithm": {"name": predictor.estimator.algorithm},
        "threshold": {
            "value": predictor.threshold,
            "target_sensitivity": None,
            "sensitivity": None,
            "specificity": None,
        },
    }
    card = {
        "model": task.name,
        "model_version": predictor.version,
        "title": task.label,
        "labels": list(task.labels),
        **without_history,
        "not_for": task.not_for
        or "Any other group, unless the model has been evaluated on labelled rows from it.",
        "notice": NOTICE,
        "missing_values": _describe_gaps(predictor),
        **predictor.history,
        "features": [_describe_feature(predictor, at) for at in range(len(task.features))],
        "examples": predictor.examples,
    }
    if horizon := horizon_of(predictor.history):
        card["purpose"] = f"{card['purpose']} {describe_horizon(horizon)}"
    return cast(Card, card)


def _describe_gaps(predictor: "Predictor") -> str:
    optional = [feature.name for feature in predictor.task.features if feature.optional]
    if not optional:
        return "Every feature is required, so a row with a gap is refused."
    informative = [f.name for f in predictor.task.features if f.missing_is_informative]
    sentences = [f"A row may lack {listed(optional)}."]
    if informative:
        sentences.append(
            f"The lack of {listed(informative)} moves the risk, as it did in training."
        )
    filled = [
        f"{f.name} counts as {f.if_missing}"
        for f in predictor.task.features
        if f.if_missing is not None
    ]
    if filled:
        sentences.append(f"If it is missing, {listed(filled, 30)}.")
    if len(informative) + len(filled) < len(optional):
        rule = predictor.estimator.gap_rule
        sentences.append(
            f"For the others: {rule[0].lower()}{rule[1:]}" if informative or filled else rule
        )
    if len(optional) < len(predictor.task.features):
        sentences.append("A row that lacks any other feature is refused.")
    return " ".join(sentences)


def _describe_feature(predictor: "Predictor", at: int) -> FeatureCard:
    feature, profile = predictor.task.features[at], predictor.profile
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
