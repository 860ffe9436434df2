"""Refuse to save a model whose labels or features look wrong, and note the reasons to doubt one."""

import math
from collections.abc import Iterator

import numpy as np

from medpredict.bundled import BUNDLED
from medpredict.cohort.doubts import (
    contradicted_diagnostics,
    question_the_horizon,
    too_many_excluded,
)
from medpredict.cohort.labels import may_be_positive
from medpredict.cohort.rows import Cohort
from medpredict.errors import InputError, Problem, quoted
from medpredict.ml.arrays import Floats, Ints
from medpredict.model.card import Horizon
from medpredict.model.predictor import Predictor
from medpredict.model.store import load
from medpredict.stats.curves import Performance
from medpredict.stats.evidence import ENOUGH_EVENTS, FEWEST_EVENTS, USELESS_AUC
from medpredict.stats.figures import cautious_auc, concordance, looks_reversed
from medpredict.stats.intervals import Figure, Z
from medpredict.stats.privacy import FEWEST_PATIENTS
from medpredict.stats.sample import Sample
from medpredict.task.definition import Task

_MIN_ROWS_OF_A_CLASS = 20
_FEWEST_GAPS = 5
_FORCE = Problem((), "To go on anyway, use", "force", {"force": True})

# The best real measurements reach about 0.97, as the size of a tumour's nuclei does.
_NUMBER_AUC, _CATEGORY_AUC = 0.99, 0.96
_ONE_SIDED_AUC = 0.9  # where one of the column's values is found in one class only
_MOST_GRADES = 5  # A number with so few values counts as a category.
_MOST_CODES = 10  # With up to so many, its order may mean nothing.
_FEWEST_ROWS = 20  # of each class

_SHRINKAGE = 0.9
_OPTIMISM = 0.05  # in Nagelkerke's R²
_MARGIN = 0.05  # of the overall risk
_LEAST_R2 = 0.05  # Nagelkerke's, for a model that shows even less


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
            raise InputError(
                f"{feature.name} is required, but fewer than {FEWEST_PATIENTS} patients have it."
            )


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
    if risk is None or not looks_reversed(cautious_auc(Sample.of(risk, cohort.y, cohort.patients))):
        return
    message = (
        f"Nothing was saved, because the labels look reversed: the rows labelled {task.labels[1]} "
        "are the ones with the healthier measurements."
    )
    problems = [Problem((), message, "labels_reversed")]
    negative = cohort.coding["negative"][0]
    if may_be_positive(task, negative):
        advice = f"If {negative} means {task.labels[1]}, say so with"
        problems.append(Problem((), advice, "labels_reversed", {"positive_label": negative}))
    raise InputError([*problems, _FORCE])


def refuse_leaks(task: Task, cohort: Cohort) -> None:
    if task.name in BUNDLED:  # Their features are known to be measured beforehand.
        return
    for feature, values in zip(task.features, cohort.X.T, strict=True):
        if feature.diagnostic_from is None and gives_label_away(
            values, bool(feature.levels), cohort.y
        ):
            message = (
                f"Nothing was saved, because {feature.name} gives the label away, so it is "
                "probably known only afterwards. Delete that feature from the task."
            )
            raise InputError([Problem((), message, "leak"), _FORCE])


def refuse_many_excluded(task: Task, cohort: Cohort) -> None:
    if reason := too_many_excluded(cohort, task.labels):
        advice = "Correct those rows. Only if the model is not meant for them, skip them with"
        raise InputError(
            [
                Problem((), "Nothing was saved. " + reason, "rows_excluded"),
                Problem((), advice, "rows_excluded", {"skip_bad_rows": True}),
            ]
        )


def keep_agreed_diagnostics(task: Task, cohort: Cohort) -> tuple[Task, list[str]]:
    """The task without the diagnostic rules that the labels contradict, and a note on each."""
    contradicted = contradicted_diagnostics(task, cohort)
    for name in contradicted:
        task = task.with_feature(name, diagnostic_from=None)
    return task, [
        f"Dropped the rule for {task.titles[name]}. {why}" for name, why in contradicted.items()
    ]


def keep_learnable_gaps(task: Task, cohort: Cohort) -> tuple[Task, list[str]]:
    """The task without `missing_is_informative` where gaps are too few, and a note on each."""
    notes = []
    for feature, gaps in zip(task.features, np.isnan(cohort.X).sum(axis=0), strict=True):
        if feature.missing_is_informative and min(gaps, len(cohort.y) - gaps) < _FEWEST_GAPS:
            task = task.with_feature(feature.name, missing_is_informative=False)
            notes.append(
                f"A gap in {feature.label} is neutral: these rows cannot show its meaning."
            )
    return task, notes


def refuse_useless(auc: Figure) -> None:
    value, low, high = auc["value"], auc["low"], auc["high"]
    if (low or 0) < USELESS_AUC:
        message = (
            "Nothing was saved, because the model may be no better than chance: its AUC is "
            f"{value:.2f} ({low:.2f} to {high:.2f}). Check that each label belongs to its row, or "
            "add rows."
        )
        raise InputError([Problem((), message, "no_discrimination"), _FORCE])


def refuse_few_events(sample: Sample) -> None:
    rarer = min(sample.patients_by_class)
    if rarer < FEWEST_EVENTS:
        message = (
            f"Nothing was saved: the rarer class has {rarer} patients, and needs {FEWEST_EVENTS}."
        )
        raise InputError([Problem((), message, "few_events"), _FORCE])


def refuse_unclear_horizon(cohort: Cohort, sample: Sample, own: Horizon | None) -> None:
    if doubt := question_the_horizon(cohort, sample, own):
        raise InputError([Problem((), f"Nothing was saved. {doubt}", "horizon_unclear"), _FORCE])


def refuse_worse(new: Predictor, old: Predictor) -> None:
    """`new` has been compared with `old`, which it would overwrite."""
    comparison = new.history.get("replaces")
    if comparison is None:
        return
    paired = comparison["log_loss_difference"]
    loss, low, high = paired["value"], paired["low"], paired["high"]
    if comparison["has_seen_rows"]:  # They flatter the old model, so its own card must speak.
        is_same_cohort = _rows_hash(old) == _rows_hash(new)
        loss = _log_loss(new) - _log_loss(old) if is_same_cohort else None
    if loss is not None and low is not None and high is not None and loss > (high - low) / 2:
        message = (
            f"Nothing was saved, because the {old.name} model in that folder is surely better on "
            f"these rows: its log loss is lower by {loss:.3f}. Keep it, or save to another folder."
        )
        raise InputError([Problem((), message, "worse_model"), _FORCE])


def _rows_hash(predictor: Predictor) -> str | None:
    return predictor.history["data"]["rows_sha256"] if "data" in predictor.history else None


def _log_loss(predictor: Predictor) -> float:
    return predictor.history["performance"]["figures"]["log_loss"]["value"] or 0


def count_parameters(task: Task, cohort: Cohort) -> int:
    """One for each number, each further level and each informative gap. Bends are not counted."""
    parameters = 0
    for feature, values in zip(task.features, cohort.X.T, strict=True):
        seen = len(np.unique(values[~np.isnan(values)]))
        parameters += max(seen - 1, 0) if feature.levels else seen > 1
        parameters += feature.missing_is_informative
    return parameters


def doubts(cohort: Cohort, parameters: int, performance: Performance) -> Iterator[str]:
    """Notes on the size of the sample."""
    controls, cases = (len(np.unique(cohort.groups[cohort.y == label])) for label in (0, 1))
    log_loss = performance["figures"]["log_loss"]["value"] or 0
    distinct = len(np.unique(cohort.groups))  # A patient's visits can be in both classes.
    if note := sample_size_note(parameters, distinct, (controls, cases), log_loss):
        yield note
    patients, column = len(np.unique(cohort.patients)), cohort.patient_column
    if patients < len(cohort.y):
        how = f"by the column {quoted(column)}" if column else "as copies"
        yield f"The rows are of {patients:,} patients, {how}. Each one's rows stayed in one fold."
    elif column:
        yield f"Each row is another patient's, by the column {quoted(column)}."


def gives_label_away(values: Floats, is_category: bool, y: Ints) -> bool:
    """By its values, or by which rows lack it."""
    is_gap = np.isnan(values)
    if _codes_give_away(is_gap.astype(np.intp), y):
        return True
    values, y = values[~is_gap], y[~is_gap]
    if np.bincount(y, minlength=2).min() < _FEWEST_ROWS or is_gap.mean() > 0.5:
        return False
    distinct, codes = np.unique(values, return_inverse=True)
    if is_category:
        return _codes_give_away(codes, y)
    least_auc = _CATEGORY_AUC if len(distinct) <= _MOST_GRADES else _NUMBER_AUC
    if len(distinct) <= _MOST_CODES and _codes_give_away(codes, y, least_auc):
        return True
    return (auc_alone(values, False, y) or 0) >= _NUMBER_AUC


def _codes_give_away(codes: Ints, y: Ints, least_auc: float = _CATEGORY_AUC) -> bool:
    rows, cases = np.bincount(codes), np.bincount(codes, y)
    if np.count_nonzero(rows) < 2 or np.bincount(y, minlength=2).min() < _FEWEST_ROWS:
        return False
    value = auc_alone(codes.astype(np.float64), True, y) or 0
    is_one_sided = ((rows >= _FEWEST_ROWS) & ((cases == rows) | (cases == 0))).any()
    return value >= (_ONE_SIDED_AUC if is_one_sided and len(rows) == 2 else least_auc)


def auc_alone(values: Floats, is_category: bool, y: Ints) -> float | None:
    """The AUC of one feature with no missing values, whichever way it points."""
    if y.all() or not y.any():
        return None
    if not is_category or values.max() < 2:
        return 0.5 + abs(concordance(Sample.of(values, y)).value - 0.5)
    # Each row is judged by the other half of the rows, so that rare levels do not flatter it.
    codes, half = values.astype(np.intp), np.arange(len(y)) % 2
    cells = 2 * (codes.max() + 1)
    seen, ill = np.bincount(2 * codes + half, None, cells), np.bincount(2 * codes + half, y, cells)
    other_half = 2 * codes + 1 - half
    risk = (ill[other_half] + y.mean()) / (seen[other_half] + 1)
    return max(concordance(Sample.of(risk, y)).value, 0.5)


def patients_needed(parameters: int, prevalence: float, log_loss: float) -> int:
    """By the criteria of Riley and others (2020).

    `log_loss` is cross-validated, and stands for the fit that can be expected.
    """
    null_loss = -prevalence * math.log(prevalence) - (1 - prevalence) * math.log(1 - prevalence)
    most_r2 = 1 - math.exp(-2 * null_loss)
    r2 = max(1 - math.exp(-2 * (null_loss - log_loss)), _LEAST_R2 * most_r2)  # Cox and Snell's
    shrinkage = max(_SHRINKAGE, r2 / (r2 + _OPTIMISM * most_r2))
    against_overfitting = parameters / ((shrinkage - 1) * math.log(1 - r2 / shrinkage))
    for_overall_risk = (Z / _MARGIN) ** 2 * prevalence * (1 - prevalence)
    return math.ceil(max(against_overfitting, for_overall_risk))


def sample_size_note(
    parameters: int, patients: int, by_class: tuple[int, int], log_loss: float
) -> str | None:
    rarer = min(by_class)
    needed = patients_needed(parameters, rarer / sum(by_class), log_loss)
    if patients < needed:
        return (
            f"There are few events: for {parameters:,} parameters, Riley's criteria advise "
            f"{needed:,} patients, and there are {patients:,}. Expect the risks to be unstable."
        )
    if rarer < ENOUGH_EVENTS:
        return f"There are few events: the rarer class has {rarer} patients, so read the intervals."
    return None
