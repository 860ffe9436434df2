"""`evaluate_risks`: arrays become a table with a column of risks, which `evaluate` then reads."""

from collections.abc import Mapping
from typing import Any

from medpredict.errors import InputError
from medpredict.files.in_memory import aligned
from medpredict.files.risks import Scale
from medpredict.study.evaluate import evaluate
from medpredict.study.schema import Evaluation
from medpredict.task.frames import Frame, as_array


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
    one value for each risk. So has `by`, or else it is a dict or a frame of such columns.
    The rest is as in `evaluate`.
    """
    shape = as_array(risks).shape
    if not shape or shape[1:] not in ((), (1,)):
        raise InputError("risks must hold one number for each row: the risk of the outcome.")
    rows = shape[0]
    header, arrays = list[str](), []

    def add(values: Any, keyword: str, name: str | None = None) -> str:
        """A Series keeps its name, which may say that it holds percentages."""
        name = name or str(getattr(values, "name", None) or keyword)
        header.append(f"{name} ({keyword})" if name in header else name)
        arrays.append(aligned(values, risks, rows, keyword))
        return header[-1]

    risk_column = add(risks, "risks")
    against_column = None if against is None else add(against, "against")
    group_column = "" if patients is None else add(patients, "patients")
    time_column = None if times is None else add(times, "times")
    by_columns = [add(values, "by", name) for name, values in _columns_of(by)]
    return evaluate(
        data=Frame(header, arrays, rows, len(header)),
        labels=aligned(labels, risks, rows, "labels"),
        threshold=threshold,
        risk_column=risk_column,
        risk_scale=risk_scale,
        by=by_columns,
        group_column=group_column,
        prevalence=prevalence,
        against_column=against_column,
        against_scale=against_scale,
        against_threshold=against_threshold,
        positive_label=positive_label,
        negative_label=negative_label,
        time_column=time_column,
        horizon=horizon,
        competing_label=competing_label,
        strict=strict,
    )


def _columns_of(by: Any) -> list[tuple[str | None, Any]]:
    if isinstance(by, Mapping):
        return [(str(name), values) for name, values in by.items()]
    if hasattr(by, "columns"):
        return [(str(name), by[name]) for name in by.columns]
    return [] if by is None else [(None, by)]
