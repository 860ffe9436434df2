"""Judge risks against outcomes. It needs no model and no file, so any risks can come this way."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from medpredict.cohort.rows import Cells
from medpredict.errors import listed
from medpredict.evaluation import groups as grouping
from medpredict.evaluation.checks import Checks, Group
from medpredict.evaluation.circumstances import question_the_design
from medpredict.evaluation.schema import Appraisal
from medpredict.evaluation.verdict import Code, conclude
from medpredict.ml.arrays import Floats, Ints
from medpredict.stats.curves import assess
from medpredict.stats.sample import Sample
from medpredict.task.definition import Task


class TaskMatrix(NamedTuple):
    task: Task
    X: Floats


def judge(
    sample: Sample,
    threshold: float | None,
    *,
    caveat: str = "",
    by: Mapping[str, Cells] | None = None,
    features: TaskMatrix | None = None,
    known: Mapping[Code, str | None] | None = None,
    all_outcomes: Ints | None = None,
) -> tuple[Appraisal, Checks]:
    """The verdict and the figures, and the checks that advice can draw on.

    With no `threshold`, a default gives the figures, and is not checked for harm. `caveat` ends the
    account of the method. `by` has the cells to make subgroups of, and the groups of `features` are
    checked unasked. `known` are findings that the sample cannot show. `all_outcomes` are those of
    the whole study, if the sample is only a part of it.
    """
    by = by or {}
    asked = [g for name, cells in by.items() for g in grouping.asked_groups(name, cells, sample)]
    unasked = grouping.unasked_groups(*features, sample, asked) if features else []
    checks = Checks(sample, threshold, [*asked, *unasked])
    found = checks.findings()
    if sample.censoring:
        caveat = f"{_on_censoring(sample)} {caveat}"
        if brief := [f"{g.column} {g.name}" for g in asked if not _can_be_judged(g, sample)]:
            doubt = f"Too few were followed to the horizon to show a fit for {listed(brief)}."
            found["subgroup_doubtful"] = f"{found.get('subgroup_doubtful', '')} {doubt}".strip()
        asked, unasked = (
            [g for g in each if _can_be_judged(g, sample)] for each in (asked, unasked)
        )
    if not (sample.quotas or sample.in_points or sample.censoring):
        outcomes = sample.outcome if all_outcomes is None else all_outcomes
        found = question_the_design(found, checks, outcomes)
    found |= {code: message for code, message in (known or {}).items() if message}

    cutoff = _default_threshold(sample) if threshold is None else threshold
    result: Appraisal = {
        **conclude(found),
        **assess(sample, cutoff, f"{_method(sample)} {caveat}".strip()),  # type: ignore[typeddict-item]
        "threshold_is_default": threshold is None,
        "checked_groups": grouping.describe_unasked(unasked, sample),
    }
    if by:
        result["subgroups"] = grouping.describe_asked(asked, sample, cutoff)
    return result, checks


def _can_be_judged(group: Group, sample: Sample) -> bool:
    return sample.where(group.rows).can_be_judged


def _on_censoring(sample: Sample) -> str:
    sentence = "Patients who stayed are weighted to stand in for those who left."
    if sample.censoring and sample.censoring.stratum.any():
        sentence += " Leaving depends on the risk, so they stand in for those of a like risk."
    return sentence


def _default_threshold(sample: Sample) -> float:
    rate = sample.average(sample.outcome)
    if sample.in_points:
        return grouping.threshold_that_flags(sample, rate)
    return float(np.format_float_positional(rate, precision=3, fractional=False))


def _method(sample: Sample) -> str:
    method = f"Measured on {sample.describe()}, with 95% intervals."
    if sample.quotas:
        prevalence = sample.average(sample.outcome)
        method += f" The rows are weighted to a prevalence of {100 * prevalence:g}%."
    return method
