"""Join an audit log to the patients whose outcomes are known."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from typing_extensions import TypedDict

from medpredict.errors import InputError, listed, percent
from medpredict.files.audit_log import AuditLogs, Logged, Logs
from medpredict.files.dates import as_periods
from medpredict.ml.arrays import Bools, Floats, Ints
from medpredict.validation.evidence import sure_among
from medpredict.validation.privacy import FEWEST_PATIENTS

Pick = Literal["first", "last", "all"]

_MOST_NEAR_MISSES = 0.05  # of the predictions
_MOST_LACKING = 0.1  # patients without an outcome, for each one expected in the rarer class
_FALSE_ALARMS = 0.005
_ALIKE = 1.1  # a factor on the mean risk


class Join(TypedDict):
    """What was found on each side. All but `versions` is of the version that was judged."""

    pick: Pick
    versions: dict[str, int]  # the model's predictions in the logs
    matched_patients: int
    patients_without_outcome: int
    outcomes_without_prediction: int
    predictions_without_id: int
    predictions_not_received: int  # since the caller dropped the reply
    unreadable_lines: int
    note: str  # the same in words


class Served(NamedTuple):
    rows: Ints  # of the outcomes, one for each prediction that was picked
    risk: Floats
    days: list[str]
    version: str
    threshold: float
    join: Join
    bias: str | None  # why the matched patients may be unlike the others


def read_served(
    logs: Logs, model: str, own_version: str, version: str | None, pick: Pick, ids: Sequence[str]
) -> Served:
    """`ids` are those of the outcomes, each once. With no `version`, a lone or the own one."""
    log = AuditLogs(logs, model, ids)
    counts = {name: len(lines.risk) + lines.without_id for name, lines in log.by_version.items()}
    if not counts:
        raise InputError(f"The audit log has no prediction of the model {model}.")
    version = version or (own_version if len(counts) > 1 else next(iter(counts)))
    if version not in counts:
        message = f"The log's predictions are of the versions {_counted(counts)}. Choose one with"
        raise InputError(message, audit_version="VERSION")

    lines = log.by_version[version]
    patient, risk, time = np.asarray(lines.patient), np.asarray(lines.risk), lines.times
    order = np.lexsort((time, patient))
    order = order[log.were_received(lines)[order]]
    starts = np.flatnonzero(np.diff(patient[order], prepend=patient.min(initial=0) - 1))
    first = order[starts]
    has_outcome = patient[first] >= 0
    patients = int(has_outcome.sum())
    _require_matches(patients, lines)
    picked = {"first": first, "last": order[np.roll(starts, -1) - 1], "all": order}[pick]
    matched = picked[patient[picked] >= 0]

    join: Join = {
        "pick": pick,
        "versions": counts,
        "matched_patients": patients,
        "patients_without_outcome": len(first) - patients,
        "outcomes_without_prediction": len(ids) - patients,
        "predictions_without_id": lines.without_id,
        "predictions_not_received": len(risk) - len(order),
        "unreadable_lines": log.unreadable,
        "note": "",
    }
    join["note"] = _in_words(join, version)
    first_days = time[first].astype("S10")
    bias = _bias(risk[first], has_outcome, first_days.astype("S7"))
    # Only those who survive are scored again, so a later date would sort patients by their outcome.
    day_names, day = np.unique(first_days, return_inverse=True)
    day = day[patient[first].searchsorted(patient[matched])]
    days = day_names.astype(str).astype(object)[day].tolist()
    [(threshold, _)] = lines.thresholds.most_common(1)
    return Served(patient[matched], risk[matched], days, version, threshold, join, bias)


def _in_words(join: Join, version: str) -> str:
    which = "Every" if join["pick"] == "all" else f"Each one's {join['pick']}"
    sentences = [
        f"The risks are those that version {version} served. {join['matched_patients']:,} patients "
        f"have both a prediction and an outcome; {join['patients_without_outcome']:,} have no "
        f"outcome, and {join['outcomes_without_prediction']:,} no prediction. {which} prediction "
        "was taken (--audit-pick)."
    ]
    if join["pick"] != "first":
        sentences.append(
            "Only a patient who was still there got a later prediction, perhaps after the "
            "outcome, and that can make right risks look wrong."
        )
    if len(join["versions"]) > 1:
        versions = _counted(join["versions"])
        sentences.append(
            f"The log has the versions {versions}; judge another with --audit-version."
        )
    left_out = {
        "have no patient's id": join["predictions_without_id"],
        "are of replies that the caller dropped": join["predictions_not_received"],
        "cannot be read": join["unreadable_lines"],
    }
    if reasons := [f"{lines:,} that {why}" for why, lines in left_out.items() if lines]:
        sentences.append(f"Lines left out: {listed(reasons)}.")
    return " ".join(sentences)


def _counted(versions: dict[str, int]) -> str:
    return listed(f"{name} ({count:,})" for name, count in versions.items())


def _require_matches(patients: int, lines: Logged) -> None:
    if lines.near_misses > _MOST_NEAR_MISSES * len(lines.risk):
        raise InputError(
            f"In {lines.near_misses:,} predictions, the id differs from an outcome's only in "
            "leading zeros, letter case or a final .0, as after a spreadsheet has saved it. Write "
            "the ids as the callers sent them."
        )
    if not patients:
        raise InputError(
            f"No id of the outcomes is in the log, where {len(lines.risk):,} predictions have an "
            f"id and {lines.without_id:,} have none. If another column has the ids, name it with",
            group_column="NAME",
        )


def _bias(risk: Floats, has_outcome: Bools, months: np.ndarray) -> str | None:
    """Why those with an outcome may be unlike the others: in all, or in some quarter or year."""
    names, month = np.unique(months, return_inverse=True)
    parts = {"": np.ones(len(names), np.bool_)}
    for period in ("year", "quarter"):
        periods = np.array(as_periods("time", names.astype(str).tolist(), period))
        parts |= {f" in {each}": periods == each for each in np.unique(periods)}
    sure = sure_among(len(parts), _FALSE_ALARMS)

    groups = 2 * month + has_outcome
    rows, sums = (np.bincount(groups, each, 2 * len(names)).reshape(-1, 2) for each in (None, risk))
    squares = np.bincount(month, risk**2)
    for when, part in parts.items():
        # A month with no outcome yet does no harm, so patients are compared within their month.
        part = part & (rows[:, 1] > 0)
        patients, cases, lacking = rows[part].sum(), sums[part].sum(), rows[part, 0].sum()
        if lacking < max(_MOST_LACKING * min(cases, patients - cases), FEWEST_PATIENTS):
            continue
        weight = rows[part].prod(axis=1) / rows[part].sum(axis=1)
        theirs, ours = weight @ (sums[part] / np.maximum(rows[part], 1)) / weight.sum()
        variance = squares[part].sum() / patients - (cases / patients) ** 2
        is_sure = (ours - theirs) ** 2 > sure**2 * variance / weight.sum()
        if is_sure and max(ours, theirs) > _ALIKE * min(ours, theirs):
            return (
                f"{percent(lacking / patients)} of the patients{when} have no outcome, and they "
                f"are unlike the rest: their mean risk was {percent(theirs)}, against "
                f"{percent(ours)}."
            )
    return None
