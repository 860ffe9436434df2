"""Write a new model's card."""

import math
from collections.abc import Mapping
from dataclasses import asdict

import numpy as np

from medpredict.bundled import Provenance
from medpredict.files.cohort import Cohort
from medpredict.ml.arrays import Floats
from medpredict.ml.estimator import Estimator, Recipe
from medpredict.ml.folds import group_repeats
from medpredict.model.card import Card, Data, FeatureCard, Performance, Threshold
from medpredict.model.profile import Profile
from medpredict.task.definition import Task
from medpredict.task.feature import Feature

NOTICE = "For research and teaching. This is not a medical device."


def write_card(
    task: Task,
    cohort: Cohort,
    provenance: Provenance | None,
    recipe: Recipe,
    seed: int,
    estimator: Estimator,
    profile: Profile,
    threshold: Threshold,
    performance: Performance,
    version: str,
) -> Card:
    rows = cohort.data.name or "the training rows"
    importances = estimator.importances.round(6).tolist()
    return {
        "model": task.name,
        "model_version": version,
        "title": task.label,
        "purpose": task.purpose
        or f"Estimates the probability of the label {task.labels[1]}, as used in {rows}.",
        "applies_to": task.applies_to or f"People like those in {rows}, measured in the same way.",
        "not_for": task.not_for
        or "Any other group, unless the model has been evaluated on labelled rows from it.",
        "notice": NOTICE,
        "labels": list(task.labels),
        "data": describe_data(cohort, provenance),
        "algorithm": {"name": estimator.algorithm, "settings": asdict(recipe), "seed": seed},
        "features": describe_features(task, profile),
        "threshold": threshold,
        "performance": performance,
        "importances": {
            "kind": estimator.importance_kind,
            "values": dict(zip(task.names, importances, strict=True)),
        },
        "examples": {
            title: {name: patient.get(name) for name in task.names}
            for title, patient in _examples(task, cohort).items()
        },
    }


def describe_data(cohort: Cohort, provenance: Provenance | None) -> Data:
    name = cohort.data.name
    provenance = provenance or Provenance(
        f"The file {name}." if name else "Rows given from Python."
    )
    return {
        "origin": provenance.origin,
        "credit": provenance.credit,
        "simulated": provenance.simulated,
        "sha256": cohort.sha256,
        "rows_sha256": cohort.rows_sha256,
        "rows": len(cohort.y),
        "positive_rows": int(cohort.y.sum()),
        "repeated_rows": len(cohort.y) - int(group_repeats(cohort.X).max()) - 1,
        "skipped_rows": len(cohort.skipped),
        "ignored_columns": cohort.ignored_columns,
    }


def describe_features(task: Task, profile: Profile) -> list[FeatureCard]:
    described = []
    for at, (feature, seen) in enumerate(zip(task.features, profile.ranges.tolist(), strict=True)):
        card: FeatureCard = {
            "name": feature.name,
            "title": feature.label,
            "meaning": feature.meaning,
            "unit": feature.unit,
            "whole": feature.whole,
            "optional": feature.optional,
            "grid": list(feature.grid) if feature.grid else None,
            "accepted_range": [feature.low, feature.high],
            "training_range": None if math.isnan(seen[0]) else seen,
            "levels": list(feature.levels),
        }
        if profile.histograms:
            edges, counts = profile.histograms[at].edges, profile.histograms[at].counts
            card["distribution"] = {"edges": edges[:-1].tolist(), "counts": counts.tolist()}
        described.append(card)
    return described


def _examples(task: Task, cohort: Cohort) -> Mapping[str, Mapping[str, float | str | None]]:
    """The task's own, or else two invented patients: each feature's typical value in each class."""
    if task.examples:
        return task.examples
    examples = {}
    for title, label in (("Higher risk", 1), ("Lower risk", 0)):
        pairs = zip(task.features, cohort.X[cohort.y == label].T, strict=True)
        examples[title] = task.decode(np.array([_typical(*pair) for pair in pairs]))
    return examples


def _typical(feature: Feature, values: Floats) -> float:
    known = values[~np.isnan(values)]
    if not len(known):
        return math.nan if feature.optional else feature.low
    if feature.levels:
        return float(np.bincount(known.astype(np.intp)).argmax())
    median = float(np.quantile(known, 0.5, method="lower"))
    return min(max(median if feature.whole else float(f"{median:.3g}"), known.min()), known.max())
