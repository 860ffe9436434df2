"""Checks of a cohort for flaws that would bias any figure from it, in evaluation or in training.

Each returns a message that states the doubt, or nothing.
"""

from collections import Counter

import numpy as np
from typing_extensions import TypedDict

from medpredict.cohort.rows import Cohort
from medpredict.errors import in_words, mention, percent, sentences
from medpredict.ml.arrays import Ints
from medpredict.model.card import Horizon, describe_horizon
from medpredict.stats.evidence import CRITICAL_Z, TOLERANCE, GoodnessOfFit, mean_test
from medpredict.stats.privacy import FEWEST_PATIENTS
from medpredict.stats.sample import Sample
from medpredict.task.definition import Task

_MOST_EXCLUDED = 0.05  # of all rows
_MOST_EXCLUDED_OF_A_CLASS = 0.1
_MOST_REASONS = 6  # that are listed
_WRONG_LABELS = 0.05  # the share of rows at a diagnostic level that may simply be mislabelled
_MOST_CONTROLS_PER_CASE = 5
_FAR_TOO_FEW = 3  # A horizon is questioned if it catches under one in this many of the events.


class Exclusion(TypedDict):
    reason: str
    rows: int


def exclusions(cohort: Cohort) -> list[Exclusion]:
    """Why rows could not be used, the commonest reason first."""
    counts = Counter(cohort.skipped.values()).most_common()
    if len(counts) > _MOST_REASONS:
        rest = sum(rows for _, rows in counts[_MOST_REASONS - 1 :])
        counts[_MOST_REASONS - 1 :] = [("Other reasons.", rest)]
    return [{"reason": reason, "rows": rows} for reason, rows in counts]


def too_many_excluded(cohort: Cohort, labels: tuple[str, str]) -> str | None:
    """Whether so many rows cannot be used that the rest may be a biased selection."""
    skipped = len(cohort.skipped)
    everyone = skipped + len(cohort.y)
    detail = "" if skipped > _MOST_EXCLUDED * everyone else _loss_to_a_class(cohort, labels)
    if detail is None:
        return None
    reasons = [f"In {each['rows']:,} of them: " + each["reason"] for each in exclusions(cohort)[:3]]
    return sentences(
        f"{skipped:,} of the {everyone:,} rows ({percent(skipped / everyone)}) cannot be used"
        f"{detail}, so the rest may be unlike the whole.",
        *reasons,
    )


def _loss_to_a_class(cohort: Cohort, labels: tuple[str, str]) -> str | None:
    """If the bad rows may be much of one class, a clause about that, which may be empty."""
    kept_by_class = np.bincount(cohort.y).tolist()
    for label, lost, kept in zip(labels, cohort.skipped_by_class, kept_by_class, strict=True):
        share = lost / (lost + kept)
        if lost >= FEWEST_PATIENTS and share > _MOST_EXCLUDED_OF_A_CLASS:
            return f", and they hold {percent(share)} of those labelled {in_words(label)}"
    # The rows with no usable label could all belong to the rarer class.
    rarer = min(kept_by_class)
    if cohort.stray_labels > max(_MOST_EXCLUDED_OF_A_CLASS * rarer, 1):
        return ""
    if cohort.blank_labels >= max((TOLERANCE - 1) * rarer, FEWEST_PATIENTS):
        return f", beside only {rarer:,} of the rarer outcome"
    return None


def contradicted_diagnostics(task: Task, cohort: Cohort) -> dict[str, str]:
    """By feature, each diagnostic rule that the labels significantly contradict, and how."""
    # The labels are tested against a risk of nearly 1.
    labels = cohort.sample(np.full(len(cohort.y), 1 - _WRONG_LABELS), None)
    found = {}
    for index, rows in zip(task.diagnostics, task.at_diagnostic_levels(cohort.X).T, strict=True):
        feature, part = task.features[index], labels.where(rows)
        if part.patients >= FEWEST_PATIENTS and mean_test(part).z < -CRITICAL_Z:
            healthy = int((part.is_known & ~part.is_case).sum())
            found[feature.name] = (
                f"The rule is that {feature.label} of {feature.diagnostic_from:g} or more is "
                f"diagnostic, but {healthy:,} of the {len(part):,} such rows "
                f"are labelled {in_words(task.labels[0])}."
            )
    return found


def question_the_horizon(cohort: Cohort, sample: Sample, own: Horizon | None = None) -> str | None:
    """Whether the horizon may be the wrong one, or in the wrong unit.

    `own` is the horizon that the model was recalibrated to. A horizon in a longer unit than the
    column's, such as years against days, finds far too few of the events.
    """
    follow_up = cohort.follow_up
    if sample.in_points or not (follow_up or own):
        return None
    observed, expected, z = mean_test(sample)
    is_own_horizon = own and follow_up and follow_up.horizon == own["horizon"]
    if own and not is_own_horizon and abs(z) > CRITICAL_Z:
        here = f"by {follow_up.horizon:g}" if follow_up else "at any time"
        return f"{describe_horizon(own)} Here, an event counts {here}."
    if not follow_up:
        return None
    event_times = follow_up.time[follow_up.has_ended]
    share_in_time = np.mean(event_times <= follow_up.horizon)
    has_far_too_few = z <= -CRITICAL_Z and observed <= expected / _FAR_TOO_FEW
    if not has_far_too_few or share_in_time > 1 / _FAR_TOO_FEW:
        return None
    return (
        f"Only {share_in_time:.0%} of the events come{follow_up.describe_horizon()}. A horizon in "
        "another unit than that column's would look like this."
    )


def question_the_ratio(fit: GoodnessOfFit, outcomes: Ints) -> str | None:
    """Whether there is a whole number of controls for each case, as in a case-control study."""
    rarer, commoner = sorted(np.bincount(outcomes).tolist())
    ratio, remainder = divmod(commoner, rarer)
    if remainder or ratio > _MOST_CONTROLS_PER_CASE or fit.slope_is_wrong:
        return None
    return sentences(
        f"The two outcomes are in a ratio of exactly {ratio} to 1, as in a case-control study.",
        "Without",
        mention("prevalence") + ", such rows cannot show whether the mean risk is right.",
    )


def question_the_sampling(fit: GoodnessOfFit, outcomes: Ints) -> str | None:
    """Whether the rarer outcome is so much commoner than predicted that it looks oversampled."""
    rarer, commoner = sorted(np.bincount(outcomes).tolist())
    if fit.is_enriched and fit.mean_is_wrong and commoner // rarer <= 2 * _MOST_CONTROLS_PER_CASE:
        cause = "Case-control sampling (rows picked by outcome) would look like this without "
        return cause + mention("prevalence") + "."
    return None
