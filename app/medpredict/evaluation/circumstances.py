"""The findings that risks and outcomes cannot show alone: they need the model or the file."""

import numpy as np

from medpredict.cohort.rows import Cohort
from medpredict.evaluation.checks import Checks
from medpredict.evaluation.comparison import Overlap
from medpredict.evaluation.verdict import Code, conclude
from medpredict.ml.arrays import Ints
from medpredict.model.card import Horizon, describe_horizon
from medpredict.model.shifts import Shift
from medpredict.stats.evidence import SURE, gap
from medpredict.stats.privacy import FEWEST_PATIENTS
from medpredict.stats.sample import Sample
from medpredict.task.definition import Task

_WRONG_LABELS = 0.05  # the share of rows at a diagnostic level that may be put down to slips
_MOST_CONTROLS_A_CASE = 5
_MOST_SHIFTS_NAMED = 3
_FAR_TOO_FEW = 3  # a factor on the cases


def contradicted_diagnostics(task: Task, cohort: Cohort) -> dict[str, str]:
    """By feature, each diagnostic rule that the labels surely contradict, and how."""
    labels = cohort.sample(np.full(len(cohort.y), 1 - _WRONG_LABELS), None)
    found = {}
    for index, rows in zip(task.diagnostics, task.at_diagnostic_levels(cohort.X).T, strict=True):
        feature, part = task.features[index], labels.where(rows)
        if part.patients >= FEWEST_PATIENTS and gap(part).z < -SURE:
            healthy = int((part.is_known & ~part.is_case).sum())
            found[feature.name] = (
                f"The rule is that {feature.name} of {feature.diagnostic_from:g} or more is "
                f"diagnostic, but {healthy:,} of the {len(part):,} such rows "
                f"are labelled {task.labels[0]}."
            )
    return found


def describe_overlap(overlap: list[Overlap]) -> str:
    shares = [f"{each['use']} on about {each['share']['value']:.0%}" for each in overlap]
    sentence = f"The model was {' and '.join(shares)} of these rows, so its figures are too good."
    return sentence if overlap else ""


def describe_shifts(shifts: list[Shift]) -> str:
    messages = [shift["message"] for shift in shifts]
    if len(messages) > _MOST_SHIFTS_NAMED:
        messages[_MOST_SHIFTS_NAMED:] = [f"In all, {len(messages)} features have shifted."]
    return " ".join(messages)


def question_the_horizon(cohort: Cohort, sample: Sample, own: Horizon | None = None) -> str | None:
    """`own` is the horizon that the model was recalibrated to.

    A horizon in a longer unit than the column's finds far too few of the events.
    """
    follow_up = cohort.follow_up
    if sample.in_points or not (follow_up or own):
        return None
    observed, expected, z = gap(sample)
    if own and abs(z) > SURE and not (follow_up and follow_up.horizon == own["horizon"]):
        here = f"by {follow_up.horizon:g}" if follow_up else "at any time"
        return f"{describe_horizon(own)} Here, an event counts {here}."
    if not follow_up:
        return None
    later = float((follow_up.time[follow_up.has_ended] > follow_up.horizon).mean())
    if z > -SURE or observed > expected / _FAR_TOO_FEW or later < 1 - 1 / _FAR_TOO_FEW:
        return None
    return (
        f"Only {1 - later:.0%} of the events come{follow_up.describe_horizon()}. A horizon in "
        "another unit than that column's would look like this."
    )


def question_the_design(found: dict[Code, str], checks: Checks, outcomes: Ints) -> dict[Code, str]:
    """For rows with no stated prevalence: too many of the rarer outcome may have been picked.

    An exact ratio of controls to cases makes that so likely that the mean risk is not judged. It
    can make right risks look wrong, and risks that are too high look right.
    """
    if "labels_reversed" in found:
        return found
    observed, expected, _ = checks.mean
    is_enriched = checks.mean_is_off and (observed > expected) == (expected < 0.5)
    rarer, commoner = sorted(np.bincount(outcomes).tolist())
    ratio, remainder = divmod(commoner, rarer)
    is_exact = not remainder and ratio <= _MOST_CONTROLS_A_CASE
    would_mislead = is_enriched or conclude(found)["conclusion"] == "fits"
    if is_exact and would_mislead and not checks.slope_is_wrong:
        void = "miscalibrated", "slightly_miscalibrated", "no_net_benefit", "imprecise"
        message = (
            f"The two outcomes are in a ratio of exactly {ratio} to 1, as in a case-control study. "
            "Without --prevalence, such rows cannot show whether the mean risk is right."
        )
        return {code: found[code] for code in found if code not in void} | {
            "design_unclear": message
        }
    if is_enriched and checks.mean_is_wrong and ratio <= 2 * _MOST_CONTROLS_A_CASE:
        message = (
            "Rows that were picked by their outcome would look like this without --prevalence."
        )
        return found | {"design_unclear": message}
    return found
