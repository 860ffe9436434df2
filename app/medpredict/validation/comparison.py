"""Two sets of risks for the same rows."""

from collections.abc import Sequence
from typing import NotRequired

import numpy as np
from typing_extensions import TypedDict

from medpredict.ml.arrays import Bools, Floats
from medpredict.validation import figures
from medpredict.validation.intervals import Figure
from medpredict.validation.sample import Mean, Sample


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
    def mean(differences: Floats, among: Bools | None = None) -> Figure:
        return figures.mean(ours, differences, among).as_figure()

    def by_label(rows: Bools) -> dict[str, int]:
        counts = np.bincount(ours.outcome[rows & ours.is_known], minlength=2)
        return dict(zip(labels, counts.tolist(), strict=True))

    our_auc, their_auc = figures.concordance(ours), figures.concordance(theirs)
    auc_gain = Mean(our_auc.value - their_auc.value, our_auc.influence - their_auc.influence)
    we_flag, they_flag = ours.risk >= threshold, theirs.risk >= their_threshold
    gained = we_flag.astype(np.float64) - they_flag
    result: Comparison = {
        "rows": len(ours),
        "auc_difference": ours.interval(auc_gain, -1, 1).as_figure(),
        "sensitivity_difference": mean(gained, among=ours.is_case),
        "specificity_difference": mean(-gained, among=~ours.is_case),
        "changed_decisions": int((we_flag != they_flag).sum()),
        "newly_positive": by_label(we_flag & ~they_flag),
        "newly_negative": by_label(~we_flag & they_flag),
    }
    if ours.in_points or theirs.in_points:
        return result
    our_benefits = figures.benefits(ours, we_flag, threshold)
    their_benefits = figures.benefits(theirs, theirs.risk >= threshold, threshold)
    result["brier_difference"] = mean(figures.squared_errors(ours) - figures.squared_errors(theirs))
    result["log_loss_difference"] = mean(figures.log_losses(ours) - figures.log_losses(theirs))
    result["net_benefit_difference"] = mean(our_benefits - their_benefits)
    return result
