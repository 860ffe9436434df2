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

_FEWEST_OF_A_CLASS = 20  # to train on, or to show outcome leakage
_FEWEST_MISSING = 5  # rows that lack a value, and rows that have it, to learn what its lack means

# A feature that reaches such an AUC by itself is taken for outcome leakage. The best real
# measurements, such as the size of a tumour's nuclei, reach about 0.97.
_NUMBER_AUC = 0.99
_CATEGORY_AUC = 0.96
_ONE_SIDED_AUC = 0.9  # for a binary feature, if one of its values occurs in one class only
_MOST_GRADES = 5  # A number with up to this many values is held to a category's limit.
_MOST_CODES = 10  # With up to this many, the order of its values may mean nothing.

# The targets of Riley's criteria for the sample size.
_SHRINKAGE = 0.9
_OPTIMISM = 0.05  # in Nagelkerke's R²
_MARGIN = 0.05  # of error in the overall risk
_LEAST_R2 = 0.05  # Nagelkerke's R² is taken to be at least this.


def require_enough(task: Task, cohort: Cohort) -> None:
    for name, patients in zip(task.labels, _patients_by_class(cohort), strict=True):
        if patients < _FEWEST_OF_A_CLASS:
            raise InputError(
                f"Too few rows: {patients} distinct patients are labelled {name}, and training "
                f"needs {_FEWEST_OF_A_CLASS} of each class."
            )
    for feature, values in zip(task.features, cohort.X.T, strict=True):
        if np.isnan(values).all() and not feature.optional:
            raise InputError(
                f"{feature.name} is required, but fewer than {FEWEST_PATIENTS} patients have it."
            )


def refuse_reversed_labels(task: Task, cohort: Cohort, risk: Floats) -> None:
    if not looks_reversed(cautious_auc(Sample.of(risk, cohort.y, cohort.patients))):
        return
    problems, negative = [], cohort.coding["negative"][0]
    if may_be_positive(task, negative):
        advice = f"If {negative} means {task.labels[1]}, say so with"
        problems.append(Problem((), advice, "labels_reversed", {"positive_label": negative}))
    raise _refusal(
        "labels_reversed",
        f"The labels look reversed: the rows labelled {task.labels[1]} are the ones with the "
        "healthier measurements.",
        *problems,
    )


def refuse_wrong_labels(task: Task, cohort: Cohort) -> None:
    """Before any fit, refuse labels that look reversed or that a feature gives away."""
    if (risk := _prior_risk(task, cohort.X)) is not None:
        refuse_reversed_labels(task, cohort, risk)
    if task.name in BUNDLED:  # Their features are known to be measured before the outcome.
        return
    for feature, values in zip(task.features, cohort.X.T, strict=True):
        if feature.diagnostic_from is None and _leaks(values, cohort.y, bool(feature.levels)):
            raise _refusal(
                "leak",
                f"The feature {feature.name} gives the label away, which suggests outcome leakage: "
                "it is probably known only after the outcome. Delete it from the task, and every "
                "other feature that is known only later, since most of those cannot be detected.",
            )


def refuse_many_excluded(task: Task, cohort: Cohort) -> None:
    if reason := too_many_excluded(cohort, task.labels):
        advice = "Correct those rows. Only if the model is not meant for them, skip them with"
        raise InputError(
            [
                Problem((), "Nothing was saved. " + reason, "rows_excluded"),
                Problem((), advice, "rows_excluded", {"skip_bad_rows": True}),
            ]
        )


def refuse_useless(auc: Figure) -> None:
    if (auc["low"] or 0) < USELESS_AUC:
        raise _refusal(
            "no_discrimination",
            f"The model may be little or no better than chance: its AUC is {auc['value']:.2f} "
            f"({auc['low']:.2f} to {auc['high']:.2f}), and cannot be shown to be above "
            f"{USELESS_AUC}. Check that each label belongs to its row. If so, the rows are too few "
            "or the features too weak.",
        )


def refuse_few_events(sample: Sample) -> None:
    rarer = min(sample.patients_by_class)
    if rarer < FEWEST_EVENTS:
        reason = f"The rarer class has {rarer} patients, and needs {FEWEST_EVENTS}."
        raise _refusal("few_events", reason)


def refuse_unclear_horizon(cohort: Cohort, sample: Sample, own: Horizon | None) -> None:
    if doubt := question_the_horizon(cohort, sample, own):
        raise _refusal("horizon_unclear", doubt)


def refuse_worse(new: Predictor, old: Predictor) -> None:
    """Refuse to overwrite `old` if the log loss of `new` is higher by over its margin of error."""
    comparison = new.history.get("replaces")
    if comparison is None:
        return
    paired = comparison["log_loss_difference"]
    excess, low, high = paired["value"], paired["low"], paired["high"]
    if comparison["has_seen_rows"]:
        # The old model's own training rows flatter it. Its cross-validated figure is fair, but can
        # be compared only if both models were trained on the same rows.
        old_rows = old.history.get("data")
        if not old_rows or old_rows["rows_sha256"] != new.history["data"]["rows_sha256"]:
            return
        excess = _log_loss(new.history["performance"]) - _log_loss(old.history["performance"])
    if excess is not None and low is not None and high is not None and excess > (high - low) / 2:
        raise _refusal(
            "worse_model",
            f"The {old.name} model in that folder is significantly better on these rows: its log "
            f"loss is lower by {excess:.3f}. Keep it, or save to another folder.",
        )


def _refusal(code: str, reason: str, *advice: Problem) -> InputError:
    """An error that the option `force` overrules."""
    force = Problem((), "To go on anyway, use", "force", {"force": True})
    return InputError([Problem((), f"Nothing was saved. {reason}", code), *advice, force])


def drop_contradicted_diagnostics(task: Task, cohort: Cohort) -> tuple[Task, list[str]]:
    """The task without the diagnostic rules that the labels contradict, and a note on each."""
    notes = []
    for name, why in contradicted_diagnostics(task, cohort).items():
        task = task.with_feature(name, diagnostic_from=None)
        notes.append(f"Dropped the rule for {task.titles[name]}. {why}")
    return task, notes


def drop_unlearnable_missingness(task: Task, cohort: Cohort) -> tuple[Task, list[str]]:
    """The task without `missing_is_informative` where the rows are too few, and a note on each."""
    notes = []
    for feature, values in zip(task.features, cohort.X.T, strict=True):
        smaller_group = np.bincount(np.isnan(values), minlength=2).min()
        if feature.missing_is_informative and smaller_group < _FEWEST_MISSING:
            task = task.with_feature(feature.name, missing_is_informative=False)
            notes.append(
                f"A missing value of {feature.label} is neutral: these rows cannot show what it "
                "means."
            )
    return task, notes


def _prior_risk(task: Task, X: Floats) -> Floats | None:
    """A score that should be higher in cases, and that owes nothing to these rows' labels.

    It is the bundled model's risk, or else the sum of the features' ranks in their directions.
    """
    if task.name in BUNDLED:
        bundled = load(task.name)
        if bundled.task.columns == task.columns and bundled.task.names == task.names:
            return bundled.estimator.predict(X)
    directions = [column.direction for column in task.columns]
    if not any(directions):
        return None
    return np.asarray(np.apply_along_axis(_centred_ranks, 0, X) @ directions)


def _centred_ranks(values: Floats) -> Floats:
    """Each value's midrank, scaled to lie from -0.5 to 0.5. A missing value gets 0."""
    known = np.sort(values[~np.isnan(values)])
    midranks = (known.searchsorted(values, "left") + known.searchsorted(values, "right")) / 2
    shares = midranks / max(len(known), 1)
    return np.where(np.isnan(values), 0, shares - 0.5)


def _leaks(values: Floats, y: Ints, is_category: bool) -> bool:
    """Whether a feature gives the label away, by its values or by which rows lack it."""
    is_missing = np.isnan(values)
    if _codes_leak(is_missing.astype(np.intp), y, _CATEGORY_AUC):
        return True
    values, y = values[~is_missing], y[~is_missing]
    if _has_small_class(y) or is_missing.mean() > 0.5:
        return False
    distinct, codes = np.unique(values, return_inverse=True)
    if is_category:
        return _codes_leak(codes, y, _CATEGORY_AUC)
    limit = _CATEGORY_AUC if len(distinct) <= _MOST_GRADES else _NUMBER_AUC
    if len(distinct) <= _MOST_CODES and _codes_leak(codes, y, limit):
        return True
    return (univariate_auc(values, y) or 0) >= _NUMBER_AUC


def _codes_leak(codes: Ints, y: Ints, limit: float) -> bool:
    rows, cases = np.bincount(codes), np.bincount(codes, y)
    if np.count_nonzero(rows) < 2 or _has_small_class(y):
        return False
    has_one_class = (cases == rows) | (cases == 0)
    if len(rows) == 2 and has_one_class[rows >= _FEWEST_OF_A_CLASS].any():
        limit = _ONE_SIDED_AUC
    return (univariate_auc(codes.astype(np.float64), y, is_category=True) or 0) >= limit


def _has_small_class(y: Ints) -> bool:
    return bool(np.bincount(y, minlength=2).min() < _FEWEST_OF_A_CLASS)


def univariate_auc(values: Floats, y: Ints, is_category: bool = False) -> float | None:
    """The AUC of one feature with no missing values, in whichever direction it is over 0.5."""
    if y.all() or not y.any():
        return None
    if not is_category or values.max() < 2:
        auc = concordance(Sample.of(values, y)).value
        return 0.5 + abs(auc - 0.5)
    # Two-fold target encoding: a row's risk is its level's smoothed outcome rate in the other half
    # of the rows, so that rare levels do not flatter the feature.
    codes, half = values.astype(np.intp), np.arange(len(y)) % 2
    own_cell, other_cell = 2 * codes + half, 2 * codes + 1 - half
    cells = 2 * codes.max() + 2
    rows, cases = np.bincount(own_cell, None, cells), np.bincount(own_cell, y, cells)
    risk = (cases[other_cell] + y.mean()) / (rows[other_cell] + 1)
    return max(concordance(Sample.of(risk, y)).value, 0.5)


def count_parameters(task: Task, cohort: Cohort) -> int:
    """One for each number, each level after the first, and each informative missing value.

    Spline knots are not counted.
    """
    parameters = 0
    for feature, values in zip(task.features, cohort.X.T, strict=True):
        distinct = len(np.unique(values[~np.isnan(values)]))
        if distinct > 1:
            parameters += distinct - 1 if feature.levels else 1
        parameters += feature.missing_is_informative
    return parameters


def sample_notes(cohort: Cohort, parameters: int, performance: Performance) -> Iterator[str]:
    """Notes on whether the sample is large enough, and on how its patients were told apart."""
    by_class = _patients_by_class(cohort)
    rarer = min(by_class)
    needed = patients_needed(parameters, rarer / sum(by_class), _log_loss(performance))
    distinct = len(np.unique(cohort.groups))  # A patient's visits can be in both classes.
    if distinct < needed:
        yield (
            f"There are few events: for {parameters:,} parameters, Riley's criteria advise "
            f"{needed:,} patients, and there are {distinct:,}. Expect the risks to be unstable."
        )
    elif rarer < ENOUGH_EVENTS:
        yield f"There are few events: the rarer class has {rarer} patients, so read the intervals."

    patients, column = len(np.unique(cohort.patients)), cohort.patient_column
    if patients < len(cohort.y):
        grounds = [f"by the column {quoted(column)}"] if column else []
        if cohort.has_copies:
            grounds.append("by equal measurements")
        how = " and ".join(grounds)
        yield f"The rows count as {patients:,} patients, {how}. Each one's rows stayed in one fold."
    elif column:
        yield f"There is one row for each patient, by the column {quoted(column)}."


def patients_needed(parameters: int, prevalence: float, log_loss: float) -> int:
    """The minimum sample size for a prediction model (Riley and others, BMJ 2020;368:m441).

    The cross-validated `log_loss` gives the anticipated Cox-Snell R².
    """
    null_loss = -prevalence * math.log(prevalence) - (1 - prevalence) * math.log(1 - prevalence)
    max_r2 = 1 - math.exp(-2 * null_loss)
    r2 = 1 - math.exp(-2 * (null_loss - log_loss))
    r2 = max(r2, _LEAST_R2 * max_r2)
    shrinkage = max(_SHRINKAGE, r2 / (r2 + _OPTIMISM * max_r2))
    parameters_a_patient = (shrinkage - 1) * math.log(1 - r2 / shrinkage)
    against_overfitting = parameters / parameters_a_patient
    for_overall_risk = (Z / _MARGIN) ** 2 * prevalence * (1 - prevalence)
    return math.ceil(max(against_overfitting, for_overall_risk))


def _patients_by_class(cohort: Cohort) -> list[int]:
    return [len(np.unique(cohort.groups[cohort.y == label])) for label in (0, 1)]


def _log_loss(performance: Performance) -> float:
    return performance["figures"]["log_loss"]["value"] or 0
