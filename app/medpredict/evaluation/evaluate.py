"""An external validation: one path from any source of risks to a verdict and its figures."""

import datetime
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NotRequired, Unpack

import numpy as np
from typing_extensions import TypedDict

from medpredict.cohort.audit_join import Join
from medpredict.cohort.comparison import (
    ColumnComparison,
    Overlap,
    compare_with_column,
    compare_with_model,
    compare_with_shadow,
)
from medpredict.cohort.doubts import Exclusion, exclusions
from medpredict.cohort.follow_up import FollowUpCounts
from medpredict.cohort.labels import LabelCoding
from medpredict.cohort.risks import RiskColumn, read_risks
from medpredict.errors import (
    InputError,
    Options,
    Problem,
    Spelling,
    VerdictError,
    as_keywords,
    sentences,
    spelt,
)
from medpredict.evaluation import groups
from medpredict.evaluation.advice import Advice
from medpredict.evaluation.groups import Characteristic, CheckedGroup, Subgroup
from medpredict.evaluation.sources import DiagnosticRows, Source, read_source
from medpredict.evaluation.verdict import Conclusion, Finding, Study, advise, conclude
from medpredict.model.card import ModelComparison, ShadowComparison
from medpredict.model.shifts import Shift
from medpredict.model.store import Model, as_predictor, load
from medpredict.options import EvaluateOptions, Scale, check_options, listing_options
from medpredict.stats.curves import (
    CurvePoint,
    DecisionPoint,
    RiskBin,
    RocPoint,
    ThresholdRow,
    assess,
    threshold_that_flags,
)
from medpredict.stats.figures import Scorecard
from medpredict.stats.sample import Sample
from medpredict.tables.dates import split_period
from medpredict.tables.sheet import LeftOut
from medpredict.task.frames import Frame, aligned, as_array

# The arguments of `evaluate_risks` that take values where `evaluate` takes a column's name.
_ARRAYS = {"time_column": "times", "against_column": "against", "group_column": "patients"}


class SkippedRow(TypedDict):
    row: int
    error: str


class Evaluation(TypedDict):
    """Plain data. A score in points lacks the keys that need probabilities."""

    conclusion: Conclusion
    verdict: str
    findings: list[Finding]  # the most severe first
    method: str
    figures: Scorecard
    threshold: float
    rows: int
    patients: int
    positive_rows: int
    observed_rate: float  # weighted to the prevalence, if one is given
    confusion_matrix: dict[str, int]
    thresholds: list[ThresholdRow]
    roc: list[RocPoint]
    certain_rows: NotRequired[int]  # with a risk of exactly 0 or 1, which has no log-odds
    mean_probability: NotRequired[float]
    calibration: NotRequired[list[RiskBin]]
    calibration_curve: NotRequired[list[CurvePoint]]
    decision_curve: NotRequired[list[DecisionPoint]]
    threshold_is_default: bool  # neither the caller nor a model gave one
    checked_groups: list[CheckedGroup]
    subgroups: NotRequired[list[Subgroup]]
    advice: str
    next_command: str | None
    model: str | None  # null for a column of risks
    model_version: str | None
    risk_column: NotRequired[RiskColumn]
    audit: NotRequired[Join]
    follow_up: NotRequired[FollowUpCounts]
    title: str
    labels: list[str]
    date: str
    cohort: str | None  # the file's name
    outcome: LabelCoding
    patient_column: str | None
    converted_units: dict[str, str]  # the file's unit, for each feature that was converted
    prevalence: float | None  # as it was given
    exclusions: list[Exclusion]
    diagnostic: DiagnosticRows
    characteristics: list[Characteristic]
    is_training_data: bool | None  # null for a column of risks, where it cannot be known
    overlap: list[Overlap]
    reference: str | None  # the rows that `shifted` and `characteristics` compare with
    shifted: list[Shift] | None  # null if the model stores no distribution
    against: NotRequired[ModelComparison | ShadowComparison | ColumnComparison]
    skipped: list[SkippedRow]
    left_out: list[LeftOut]


@listing_options
def evaluate(
    model: Model | None = None, data: Any = None, **options: Unpack[EvaluateOptions]
) -> Evaluation:
    """Measure a model on labelled rows: a file's path, a frame, a list of dicts or a 2-D array.

    In place of a model, `risk_column` names a column that holds the risks. `by` names columns to
    make subgroups of. `against` is another model, or a folder that has one of the same name, and
    `against_column` is a column of other risks. `prevalence` is the population's, for a
    case-control sample. With `strict`, any conclusion but `fits` raises a `VerdictError`.

    With `audit`, which is one log or several, the risks are those that were served, and the rows
    need only ids and labels. With `time_column` and `horizon`, the label says how follow-up ended.
    """
    return evaluate_for(as_keywords, model, data, options)


def evaluate_for(
    spelling: Spelling, model: Model | None, data: Any, given: Options, with_commands: bool = True
) -> Evaluation:
    """`evaluate` for any interface. `spelling` writes the options that its sentences name."""
    options: EvaluateOptions = check_options(EvaluateOptions, given)
    source = read_source(model, data, options)
    result: Evaluation = spelt(_judge(source, with_commands), spelling)
    if options["strict"] and result["conclusion"] != "fits":
        raise VerdictError(result)
    return result


def _judge(source: Source, with_commands: bool) -> dict[str, Any]:
    cohort, sample, by = source.cohort, source.sample, source.options["by"] or ()
    asked, unasked = [], []
    for name in by:
        column, _ = split_period(name)
        asked += groups.asked_groups(name, cohort.extras[column], sample, _levels(source, column))
    if source.predictor:
        unasked = groups.unasked_groups(source.predictor.task, cohort.X, sample, asked)
    threshold = _default_threshold(sample) if source.threshold is None else source.threshold
    study = Study(sample, threshold, asked, unasked, source)

    result: dict[str, Any] = {}
    if cohort.follow_up:
        result["follow_up"] = cohort.follow_up.counts(cohort.y)
    result |= conclude(study.findings(), result.get("follow_up"), len(sample))
    result |= assess(sample, threshold, sentences(*_method(sample), source.caveat))
    result["threshold_is_default"] = source.threshold is None
    result["checked_groups"] = groups.describe_unasked(unasked, sample)
    if by:
        result["subgroups"] = groups.describe_asked(asked, sample, threshold)
    advice = advise(source, study, result)
    if not with_commands:
        advice = Advice(advice.text)
    result["advice"] = sentences(advice.text, advice.on_command)
    result["next_command"] = advice.command
    result |= _describe(source)
    if comparison := _compare(source, threshold):
        result["against"] = comparison
    return result


def _levels(source: Source, column: str) -> tuple[str, ...]:
    """The levels of the model's categorical feature in this column, if it holds one."""
    if not source.predictor:
        return ()
    task = source.predictor.task
    match = task.name_table.find(column)
    return task.features[match.feature].levels if match else ()


def _describe(source: Source) -> dict[str, Any]:
    """The keys that describe the source. Those that only some sources know have defaults here."""
    cohort = source.cohort
    return {
        "model": None,
        "model_version": None,
        "title": "",
        "labels": list(source.labels),
        "date": datetime.date.today().isoformat(),
        "cohort": cohort.data.name,
        "outcome": cohort.coding,
        "patient_column": cohort.patient_column,
        "converted_units": cohort.converted_units,
        "prevalence": source.options["prevalence"],
        "exclusions": exclusions(cohort),
        "diagnostic": {"rows": 0, "positive_rows": 0},
        "is_training_data": None,
        "overlap": [],
        "reference": None,
        "shifted": None,
        "characteristics": [],
        "skipped": [{"row": row, "error": error} for row, error in cohort.skipped.items()],
        "left_out": cohort.left_out,
    } | source.keys


def _compare(source: Source, threshold: float) -> ModelComparison | ColumnComparison | None:
    cohort, sample, options = source.cohort, source.sample, source.options
    if column := options["against_column"]:
        risks = read_risks(cohort, column, options["against_scale"], "against_scale")
        return compare_with_column(
            sample, threshold, risks, options["against_threshold"], source.labels
        )
    if options["against_shadow"]:
        return compare_with_shadow(sample, threshold, source.shadow, source.labels)
    if (other := options["against"]) is None:
        return None
    if isinstance(other, str | os.PathLike) and Path(other).is_dir():
        other = load(source.keys["model"], other)
    return compare_with_model(cohort, sample, threshold, as_predictor(other), options)


def _default_threshold(sample: Sample) -> float:
    """The observed rate, or for a score in points, the score that flags about that share."""
    rate = sample.observed_rate
    if sample.in_points:
        return threshold_that_flags(sample, rate)
    return float(np.format_float_positional(rate, precision=3, fractional=False))


def _method(sample: Sample) -> Iterator[str]:
    yield f"Measured on {sample.describe()}, with 95% intervals."
    if sample.case_control:
        yield f"The rows are weighted to a prevalence of {100 * sample.observed_rate:g}%."
    if sample.censoring:
        yield "Rows are weighted by the inverse probability of being uncensored (IPCW)."
        if sample.censoring.stratum.any():
            yield "Censoring depends on the risk, so the weights are estimated in strata of risk."


def evaluate_risks(
    risks: Any,
    labels: Any,
    threshold: float | None = None,
    *,
    risk_scale: Scale | None = None,
    by: Any = None,
    patients: Any = None,
    prevalence: float | None = None,
    times: Any = None,
    horizon: float | None = None,
    competing_label: object = None,
    against: Any = None,
    against_scale: Scale | None = None,
    against_threshold: float | None = None,
    positive_label: object = None,
    negative_label: object = None,
    strict: bool = False,
) -> Evaluation:
    """Measure risks from any source against labels, with no model.

    `labels`, the ids in `patients`, the `times` of follow-up and the other risks in `against` have
    one value for each risk. `by` is one such column, or a dict or a frame of them. The other
    arguments are as in `evaluate`.
    """
    shape = as_array(risks).shape
    if not shape or shape[1:] not in ((), (1,)):
        raise InputError("risks must hold one number for each row: the risk of the outcome.")
    rows = shape[0]
    header, arrays = list[str](), []

    def add(values: Any, keyword: str, name: str | None = None) -> str:
        """Add a column, and give its header. A Series keeps its name, which may say `percent`."""
        name = name or str(getattr(values, "name", None) or keyword)
        header.append(f"{name} ({keyword})" if name in header else name)
        arrays.append(aligned(values, risks, rows, keyword))
        return header[-1]

    risk_column = add(risks, "risks")
    against_column = None if against is None else add(against, "against")
    group_column = "" if patients is None else add(patients, "patients")
    time_column = None if times is None else add(times, "times")
    by_columns = [add(values, "by", name) for name, values in _columns_of(by)]
    options = {
        "labels": aligned(labels, risks, rows, "labels"),
        "threshold": threshold,
        "risk_column": risk_column,
        "risk_scale": risk_scale,
        "by": by_columns,
        "group_column": group_column,
        "prevalence": prevalence,
        "against_column": against_column,
        "against_scale": against_scale,
        "against_threshold": against_threshold,
        "positive_label": positive_label,
        "negative_label": negative_label,
        "time_column": time_column,
        "horizon": horizon,
        "competing_label": competing_label,
        "strict": strict,
    }
    try:
        return evaluate_for(_as_arrays, None, Frame(header, arrays, rows, len(header)), options)
    except InputError as error:
        problems = [Problem(p.loc, p.message(_as_arrays), p.type) for p in error.problems]
        raise InputError(problems) from None


def _as_arrays(options: Options) -> str:
    return as_keywords({_ARRAYS.get(name, name): value for name, value in options.items()})


def _columns_of(by: Any) -> list[tuple[str | None, Any]]:
    if isinstance(by, Mapping) or hasattr(by, "columns"):
        return [(str(name), by[name]) for name in getattr(by, "columns", by)]
    return [] if by is None else [(None, by)]
