"""The figures of a sample, each with its interval, and their differences between two samples."""

import math
from collections.abc import Sequence
from typing import NotRequired, cast

import numpy as np
from typing_extensions import TypedDict

from medpredict.ml.arrays import Bools, Floats
from medpredict.stats import regression
from medpredict.stats.intervals import UNKNOWN, Figure, Interval, Z, normal, wilson
from medpredict.stats.sample import Mean, Sample, once_per_sample

_REVERSED_AUC = 0.4
# How much of `_unsampled_variance` is added. Simulation gives 95% coverage here, and over 99% at 1.
_UNSAMPLED_SHARE = 0.15


class Scorecard(TypedDict):
    """The measures of performance. Those that need a threshold are at the model's own.

    A score in points has only the AUC, accuracy, sensitivity, specificity, PPV and NPV. A card of
    format 1 has only the first seven.
    """

    accuracy: Figure
    sensitivity: Figure
    specificity: Figure
    accuracy_at_half: NotRequired[Figure]
    auc: Figure
    log_loss: NotRequired[Figure]
    brier: NotRequired[Figure]
    ppv: NotRequired[Figure]
    npv: NotRequired[Figure]
    calibration_intercept: NotRequired[Figure]
    calibration_slope: NotRequired[Figure]
    observed_expected: NotRequired[Figure]
    scaled_brier: NotRequired[Figure]
    net_benefit: NotRequired[Figure]


def figures_of(runs: Sequence[Sample], threshold: float) -> Scorecard:
    """The figures of one sample, or their means over several runs of a cross-validation.

    Runs reuse the same rows, so the intervals are averaged too: they do not narrow with more runs.
    """
    found = [_intervals(sample, threshold) for sample in runs]
    figures = {}
    for name in found[0]:
        means = np.mean([run[name] for run in found], axis=0)
        figures[name] = Interval(*means).as_figure()
    return cast(Scorecard, figures)


def _intervals(sample: Sample, threshold: float) -> dict[str, Interval]:
    flagged, is_case = sample.risk >= threshold, sample.is_case
    of_ranking = {
        "accuracy": accuracy(sample, flagged),
        "sensitivity": proportion(sample, flagged, among=is_case),
        "specificity": proportion(sample, ~flagged, among=~is_case),
        "ppv": proportion(sample, is_case, among=flagged),
        "npv": proportion(sample, ~is_case, among=~flagged),
        "auc": auc(sample),
    }
    if sample.in_points:
        return of_ranking
    return of_ranking | {
        "net_benefit": sample.interval(sample.mean(benefits(sample, flagged, threshold))),
        "accuracy_at_half": accuracy(sample, sample.risk >= 0.5),
        "log_loss": sample.interval(sample.mean(log_losses(sample)), low=0),
        "brier": brier(sample),
        "scaled_brier": scaled_brier(sample),
        "observed_expected": observed_expected(sample),
        "calibration_intercept": regression.intercept(sample),
        "calibration_slope": regression.line(sample)[1],
    }


def proportion(sample: Sample, hits: Bools, among: Bools | None = None) -> Interval:
    """The share of hits, with Wilson's interval at the effective sample size."""
    counted = sample.is_known if among is None else sample.is_known & among
    if not counted.any():
        return UNKNOWN
    if sample.is_simple:
        return wilson(sample.average(hits, among), int(np.count_nonzero(counted)))
    share, influence = sample.mean(hits, among)
    variance = sample.variance(influence)
    if variance > 1e-20:
        effective_size = share * (1 - share) / variance
        return wilson(share, max(effective_size, 1))
    return wilson(min(share, 1), sample.count_patients(counted))


def accuracy(sample: Sample, flagged: Bools) -> Interval:
    """In a case-control study, it combines the classes' intervals (MOVER; Zou and Donner, 2008)."""
    hits = flagged == sample.is_case
    if not (sample.case_control and sample.has_both_classes):
        return proportion(sample, hits)
    classes = ~sample.is_case, sample.is_case
    parts = [np.multiply(sample.average(rows), proportion(sample, hits, rows)) for rows in classes]
    values, lows, highs = np.transpose(parts)
    value = values.sum()
    return Interval(value, value - math.hypot(*values - lows), value + math.hypot(*highs - values))


@once_per_sample
def auc(sample: Sample) -> Interval:
    """The area under the ROC curve, with DeLong's interval (DeLong et al., 1988)."""
    if not sample.has_both_classes:
        return UNKNOWN
    return sample.interval(concordance(sample), 0, 1)


def concordance(sample: Sample) -> Mean:
    """The AUC with its influence values: how often a case outranks a non-case. A tie is half."""
    _, rank = sample.ranking
    below = sample.weight_below / sample.weight_below[:, -1:]
    controls_below, cases_below = (below[:, :-1] + below[:, 1:]) / 2
    of_cases = sample.mean(controls_below[rank], among=sample.is_case)
    of_controls = sample.mean(1 - cases_below[rank], among=~sample.is_case)
    return Mean(of_cases.value, of_cases.influence + of_controls.influence)


def log_losses(sample: Sample) -> Floats:
    of_outcome = np.where(sample.is_case, sample.risk, 1 - sample.risk)
    return -np.log(np.maximum(of_outcome, 1e-15))


def _squared_errors(sample: Sample) -> Floats:
    return np.square(sample.risk - sample.outcome)


def brier(sample: Sample) -> Interval:
    value, influence = sample.mean(_squared_errors(sample))
    return normal(value, sample.variance(influence) + _unsampled_variance(sample), 0, 1)


def _unsampled_variance(sample: Sample) -> float:
    """The part of the Brier score's variance that a case-control sample may fail to show.

    With a rare outcome, much of the variance comes from high-risk controls, and a study may happen
    to sample none. The risks of all its rows show how many such controls to expect.
    """
    if not sample.case_control:
        return 0
    errors = sample.risk**2 * sample.case_control.weights[0] / sample.weight.sum()
    expected = 1 - sample.as_drawn().risk
    unsampled_controls = expected - ~sample.is_case
    variance = float(errors**2 @ unsampled_controls)
    return _UNSAMPLED_SHARE * max(variance, 0)


def scaled_brier(sample: Sample) -> Interval:
    """The Brier skill score: the relative gain over always predicting the prevalence."""
    if not sample.has_both_classes:
        return UNKNOWN
    errors = _squared_errors(sample)
    null_errors = np.square(sample.outcome - sample.observed_rate)
    null_brier = sample.average(null_errors)
    ratio = sample.average(errors) / null_brier
    influence = sample.mean((errors - ratio * null_errors) / null_brier).influence
    variance = sample.variance(influence) + _unsampled_variance(sample) / null_brier**2
    return normal(1 - ratio, variance, high=1)


@once_per_sample
def observed_expected(sample: Sample) -> Interval:
    """The O/E ratio of cases, with an interval by the delta method on the log scale."""
    observed, expected = sample.observed_rate, sample.mean_risk
    if not (observed and expected):
        return UNKNOWN
    of_observed = sample.mean(sample.outcome / observed).influence
    of_expected = sample.at_entry.mean(sample.risk / expected).influence
    log_ratio = Mean(math.log(observed / expected), of_observed - of_expected)
    return Interval(*np.exp(sample.interval(log_ratio)).tolist())


def benefits(sample: Sample, flagged: Bools, threshold: float) -> Floats:
    """Each row's net benefit: 1 for a true positive, minus the threshold's odds for a false one."""
    harm = threshold / (1 - threshold) if threshold < 1 else math.nan
    return np.where(sample.is_case, 1.0, -harm) * flagged


class Comparison(TypedDict):
    """These risks minus the comparator's, paired by row. Net benefit uses one threshold for both.

    If either is a score in points, the differences that need probabilities are absent.
    """

    rows: int
    auc_difference: Figure
    brier_difference: NotRequired[Figure]
    log_loss_difference: NotRequired[Figure]
    sensitivity_difference: Figure
    specificity_difference: Figure
    net_benefit_difference: NotRequired[Figure]
    changed_decisions: int
    newly_positive: dict[str, int]  # the rows that only these risks flag, by their true label
    newly_negative: dict[str, int]


def compare(
    ours: Sample, threshold: float, theirs: Sample, their_threshold: float, labels: Sequence[str]
) -> Comparison:
    def gain(differences: Floats, among: Bools | None = None) -> Figure:
        return ours.interval(ours.mean(differences, among)).as_figure()

    def by_label(rows: Bools) -> dict[str, int]:
        counts = np.bincount(ours.outcome[rows & ours.is_known], minlength=2)
        return dict(zip(labels, counts.tolist(), strict=True))

    our_auc, their_auc = concordance(ours), concordance(theirs)
    auc_gain = Mean(our_auc.value - their_auc.value, our_auc.influence - their_auc.influence)
    we_flag, they_flag = ours.risk >= threshold, theirs.risk >= their_threshold
    gained = we_flag.astype(np.float64) - they_flag
    result: Comparison = {
        "rows": len(ours),
        "auc_difference": ours.interval(auc_gain, -1, 1).as_figure(),
        "sensitivity_difference": gain(gained, among=ours.is_case),
        "specificity_difference": gain(-gained, among=~ours.is_case),
        "changed_decisions": int((we_flag != they_flag).sum()),
        "newly_positive": by_label(we_flag & ~they_flag),
        "newly_negative": by_label(~we_flag & they_flag),
    }
    if ours.in_points or theirs.in_points:
        return result
    our_benefits = benefits(ours, we_flag, threshold)
    their_benefits = benefits(theirs, theirs.risk >= threshold, threshold)
    result["brier_difference"] = gain(_squared_errors(ours) - _squared_errors(theirs))
    result["log_loss_difference"] = gain(log_losses(ours) - log_losses(theirs))
    result["net_benefit_difference"] = gain(our_benefits - their_benefits)
    return result


def cautious_auc(sample: Sample) -> Interval:
    """The AUC, with an interval no narrower than that of the Mann-Whitney test's null.

    DeLong's interval alone is too narrow with a handful of cases.
    """
    value, low, high = auc(sample)
    controls, cases = (max(count, 1) for count in sample.patients_by_class)
    null_variance = (controls + cases + 1) / (12 * controls * cases)
    half = Z * math.sqrt(null_variance)
    return Interval(value, min(low, value - half), max(high, value + half))


def looks_reversed(auc: Interval) -> bool:
    return auc.high < 0.5 and auc.value < _REVERSED_AUC
