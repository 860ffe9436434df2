"""Refuse labels that look wrong, and note the reasons to doubt a model."""

from collections.abc import Iterator

import numpy as np

from medpredict.bundled import BUNDLED
from medpredict.errors import InputError, Problem
from medpredict.files.cohort import Cohort
from medpredict.files.values import is_number
from medpredict.ml.arrays import Floats
from medpredict.model.store import load
from medpredict.task.definition import Task
from medpredict.validation.figures import Scorecard, auc
from medpredict.validation.findings import ENOUGH_EVENTS, USELESS_AUC, looks_reversed
from medpredict.validation.sample import Sample

_MIN_ROWS_OF_A_CLASS = 20
_EVENTS_A_FEATURE = 10
_FORCE = Problem((), "To go on anyway, use", "force", {"force": True})


def require_enough(task: Task, cohort: Cohort) -> None:
    for label, name in enumerate(task.labels):
        distinct = len(np.unique(cohort.groups[cohort.y == label]))
        if distinct < _MIN_ROWS_OF_A_CLASS:
            raise InputError(
                f"Too few rows: {distinct} distinct patients are labelled {name}, and training "
                f"needs {_MIN_ROWS_OF_A_CLASS} of each class."
            )
    for feature, column in zip(task.features, cohort.X.T, strict=True):
        if np.isnan(column).all() and not feature.optional:
            raise InputError(f"{feature.name} is required, but is empty in every row.")


def expected_risk(task: Task, X: Floats) -> Floats | None:
    """A score that should be higher in cases, from what is known before any label is seen."""
    if task.name in BUNDLED:
        bundled = load(task.name)
        if bundled.task.columns == task.columns and bundled.task.names == task.names:
            return bundled.estimator.predict(X)
    directions = np.array([column.direction for column in task.columns])
    if not directions.any():
        return None
    ranks = np.where(np.isnan(X), 0, _centred_ranks(X))
    return np.asarray(ranks @ directions)


def _centred_ranks(X: Floats) -> Floats:
    """Each value's rank among its column's known values, from -0.5 to 0.5."""
    ranks = []
    for values in X.T:
        known = np.sort(values[~np.isnan(values)])
        twice = known.searchsorted(values, "left") + known.searchsorted(values, "right")
        ranks.append(twice / (2 * max(len(known), 1)) - 0.5)
    return np.array(ranks).T


def refuse_reversed_labels(task: Task, cohort: Cohort, risk: Floats | None) -> None:
    if risk is None or not looks_reversed(auc(Sample.of(risk, cohort.y)).as_figure()):
        return
    message = (
        f"Nothing was saved, because the labels look reversed: the rows labelled {task.labels[1]} "
        "are the ones with the healthier measurements."
    )
    problems = [Problem((), message, "labels_reversed")]
    if is_number(cohort.negative_label):
        advice = f"If {cohort.negative_label} means {task.labels[1]}, say so with"
        problems.append(
            Problem((), advice, "labels_reversed", {"positive_label": cohort.negative_label})
        )
    raise InputError([*problems, _FORCE])


def refuse_useless(figures: Scorecard) -> None:
    value, low, high = (figures["auc"]["value"], figures["auc"]["low"], figures["auc"]["high"])
    if (low or 0) < USELESS_AUC:
        message = (
            "Nothing was saved, because the model may be no better than chance: its AUC is "
            f"{value:.2f} ({low:.2f} to {high:.2f}). Check that each label belongs to its row, or "
            "add rows."
        )
        raise InputError([Problem((), message, "no_discrimination"), _FORCE])


def refuse_few_events(cohort: Cohort, least: int) -> None:
    rarer = min(int(cohort.y.sum()), int((cohort.y == 0).sum()))
    if rarer < least:
        message = f"Nothing was saved: the rarer class has {rarer} rows, and this needs {least}."
        raise InputError([Problem((), message, "few_events"), _FORCE])


def doubts(cohort: Cohort, features: int) -> Iterator[str]:
    """Notes on the rows, for a model that fits so many features."""
    rarer = min(len(np.unique(cohort.groups[cohort.y == label])) for label in (0, 1))
    wanted = max(ENOUGH_EVENTS, _EVENTS_A_FEATURE * features)
    if rarer < wanted:
        yield (
            f"There are few events: the rarer class has {rarer:,} patients, where {wanted:,} are "
            "advised. Expect the risks to be unstable."
        )
    patients = len(np.unique(cohort.patients))
    if patients < len(cohort.y):
        yield f"The rows come from {patients:,} patients, and each one's rows stayed in one fold."
