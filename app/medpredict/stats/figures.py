"""The figures of a sample, each with its interval, and their differences between two samples."""

import math
from collections.abc import Sequence
from typing import NotRequired, cast

import numpy as np
from typing_extensions import TypedDict

from medpredict.ml.arrays import Bools, Floats
from medpredict.stats import regression
from medpredict.stats.intervals import UNKNOWN, Figure, Interval, Z, normal, wilson
from medpredict.stats.sample import Mean, Sample

_REVERSED_AUC = 0.4
_UNSEEN_SHARE = 0.15  # Set by simulation for a coverage of 95%. All of it would give over 99%.


class Scorecard(TypedDict):
    """Those that depend on a threshold are at the model's. A card of format 1 has the first 7.

    A score in points has only the AUC and the shares of its decisions.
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
    means = {name: np.mean([run[name] for run in found], axis=0) for name in found[0]}
    return cast(Scorecard, {name: Interval(*each).as_figure() for name, each in means.items()})


def _intervals(sample: Sample, threshold: float) -> dict[str, Interval]:
    flagged = sample.risk >= threshold
    shares = decision_shares(sample, flagged)
    of_ranking = {
        "accuracy": accuracy(sample, flagged),
        **{name: proportion(sample, *rows) for name, rows in shares.items()},
        "auc": auc(sample),
    }
    if sample.in_points:
        return of_ranking
    return of_ranking | {
        "net_benefit": mean(sample, benefits(sample, flagged, threshold)),
        "accuracy_at_half": accuracy(sample, sample.risk >= 0.5),
        "log_loss": mean(sample, log_losses(sample), low=0),
        "brier": brier(sample),
        "scaled_brier": scaled_brier(sample),
        "observed_expected": observed_expected(sample),
        "calibration_intercept": regression.intercept(sample),
        "calibration_slope": regression.line(sample)[1],
    }


def decision_shares(sample: Sample, flagged: Bools) -> dict[str, tuple[Bools, Bools]]:
    """For each figure that is a share: the rows that count, and the rows that it is a share of."""
    return {
        "sensitivity": (flagged, sample.is_case),
        "specificity": (~flagged, ~sample.is_case),
        "ppv": (sample.is_case, flagged),
        "npv": (~sample.is_case, ~flagged),
    }


def mean(
    sample: Sample,
    values: Floats,
    among: Bools | None = None,
    low: float = -math.inf,
    high: float = math.inf,
) -> Interval:
    return sample.interval(sample.mean(values, among), low, high)


def proportion(sample: Sample, hits: Bools, among: Bools | None = None) -> Interval:
    """Wilson's interval, for as many independent rows as would be as precise as these."""
    rows = int(np.count_nonzero(sample.is_known if among is None else sample.is_known & among))
    if not rows:
        return UNKNOWN
    if sample.is_simple:
        return wilson(sample.average(hits, among), rows)
    share, influence = sample.mean(hits, among)
    variance = sample.variance(influence)
    if variance > 1e-20:
        return wilson(share, max(share * (1 - share) / variance, 1))
    counted = sample.is_known if among is None else sample.is_known & among
    return wilson(min(share, 1), sample.count_patients(counted))


def accuracy(sample: Sample, flagged: Bools) -> Interval:
    """If the classes' sizes were fixed, it joins the interval of each (Zou and Donner, 2008)."""
    hits = flagged == sample.is_case
    if not (sample.quotas and sample.has_both_classes):
        return proportion(sample, hits)
    classes = ~sample.is_case, sample.is_case
    parts = [np.multiply(sample.average(rows), proportion(sample, hits, rows)) for rows in classes]
    values, lows, highs = np.transpose(parts)
    value = values.sum()
    return Interval(value, value - math.hypot(*values - lows), value + math.hypot(*highs - values))


def auc(sample: Sample) -> Interval:
    """The chance that a case has a higher risk than a non-case, with DeLong's interval."""
    if not sample.has_both_classes:
        return UNKNOWN
    return sample.interval(concordance(sample), 0, 1)


def concordance(sample: Sample) -> Mean:
    """The AUC with its influence values. A tie counts half."""
    _, rank = np.unique(sample.risk, return_inverse=True)

    def share_below(rows: Bools) -> Floats:
        at_rank = np.bincount(rank, sample.weight * rows)
        return np.take((at_rank.cumsum() - at_rank / 2) / at_rank.sum(), rank)

    of_cases = sample.mean(share_below(~sample.is_case), among=sample.is_case)
    of_others = sample.mean(1 - share_below(sample.is_case), among=~sample.is_case)
    return Mean(of_cases.value, of_cases.influence + of_others.influence)


def log_losses(sample: Sample) -> Floats:
    of_outcome = np.where(sample.is_case, sample.risk, 1 - sample.risk)
    return -np.log(np.maximum(of_outcome, 1e-15))


def squared_errors(sample: Sample) -> Floats:
    return np.square(sample.risk - sample.outcome)


def brier(sample: Sample) -> Interval:
    value, influence = sample.mean(squared_errors(sample))
    return normal(value, sample.variance(influence) + _unseen_controls(sample), 0, 1)


def _unseen_controls(sample: Sample) -> float:
    """The variance of the Brier score that a study's controls have not shown.

    If the outcome is rare, it comes from high-risk controls, of whom a study may happen to draw
    none. The cases show which risks there are, and so how many such controls to expect.
    """
    if not sample.quotas:
        return 0
    errors = sample.risk**2 * sample.quotas.weights[0] / sample.weight.sum()
    expected = 1 - sample.as_drawn().risk
    return _UNSEEN_SHARE * max(float(errors**2 @ (expected - ~sample.is_case)), 0)


def scaled_brier(sample: Sample) -> Interval:
    """The share that the risks remove of the Brier score of always predicting the prevalence."""
    if not sample.has_both_classes:
        return UNKNOWN
    errors = squared_errors(sample)
    null_errors = np.square(sample.outcome - sample.average(sample.outcome))
    null_brier = sample.average(null_errors)
    ratio = sample.average(errors) / null_brier
    influence = sample.mean((errors - ratio * null_errors) / null_brier).influence
    variance = sample.variance(influence) + _unseen_controls(sample) / null_brier**2
    return normal(1 - ratio, variance, high=1)


def observed_expected(sample: Sample) -> Interval:
    """The cases found, over the cases predicted. Its interval is normal on the log scale."""
    observed, expected = sample.average(sample.outcome), sample.mean_risk
    if not (observed and expected):
        return UNKNOWN
    ratio = observed / expected
    influence = sample.mean(sample.outcome / observed).influence
    influence = influence - sample.at_entry.mean(sample.risk / expected).influence
    return Interval(*np.exp(sample.interval(Mean(math.log(ratio), influence))).tolist())


def benefits(sample: Sample, flagged: Bools, threshold: float) -> Floats:
    """Each row's net benefit: 1 for a true positive, and minus the threshold's odds for a false."""
    harm = threshold / (1 - threshold) if threshold < 1 else math.nan
    return np.where(sample.is_case, 1.0, -harm) * flagged


class Comparison(TypedDict):
    """These risks less the others, paired by row. Net benefit is at one threshold for both.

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
        return mean(ours, differences, among).as_figure()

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
    result["brier_difference"] = gain(squared_errors(ours) - squared_errors(theirs))
    result["log_loss_difference"] = gain(log_losses(ours) - log_losses(theirs))
    result["net_benefit_difference"] = gain(our_benefits - their_benefits)
    return result


def cautious_auc(sample: Sample) -> Interval:
    """DeLong's interval is too narrow with a handful of cases, so it is at least that of chance."""
    value, low, high = auc(sample)
    others, cases = (max(count, 1) for count in sample.patients_by_class)
    half = Z * math.sqrt((others + cases + 1) / (12 * others * cases))
    return Interval(value, min(low, value - half), max(high, value + half))


def looks_reversed(auc: Interval) -> bool:
    return auc.high < 0.5 and auc.value < _REVERSED_AUC
