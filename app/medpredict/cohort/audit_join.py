"""Join the predictions in audit logs to a file of patients' ids and their outcomes.

The logs are read as a stream, and only a few numbers are kept of each line.
"""

import bz2
import gzip
import json
import lzma
import struct
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson
from typing_extensions import TypedDict

from medpredict.cohort.patients import first_rows
from medpredict.cohort.rows import Cohort, read_cohort
from medpredict.errors import InputError, Options, listed, mention, percent, sentences
from medpredict.ml.arrays import Bools, Floats, Ints
from medpredict.options import Pick
from medpredict.stats.evidence import bonferroni_z
from medpredict.stats.privacy import FEWEST_PATIENTS
from medpredict.tables.dates import as_periods
from medpredict.tables.layout import KeyColumn
from medpredict.tables.values import is_missing
from medpredict.task.columns import same_name
from medpredict.task.definition import Outcome

_USUAL_NAMES = "id", "patient id", "patient", "patient number", "subject id", "subject", "mrn"
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_CALLER_LEFT = 499  # the status of a reply that the caller dropped
_NO_ID = -(2**63)
_TIME_BYTES = 24  # of an ISO 8601 time, up to the milliseconds

# What is kept of a prediction, packed, since there may be millions.
_PACKING = struct.Struct(f"=qIqI?d{_TIME_BYTES}s")
_PREDICTION = np.dtype(
    [
        ("patient", "i8"),  # an index into the outcomes, or else a negative hash of the id
        ("version", "u4"),
        ("request", "i8"),  # a hash of its id, which a caller may have repeated
        ("reply", "u4"),  # a number that the lines of one reply share
        ("is_shadow", "?"),  # A shadow's answer follows the live one of its line.
        ("risk", "f8"),
        ("time", f"S{_TIME_BYTES}"),
    ]
)

# Patients whose rows disagree are mostly cases, so only this share of the rarer class may be lost.
_MOST_CONFLICTS = 0.02
_MOST_NEAR_MISSES = 0.05  # of the predictions that have an id

# Patients without an outcome bias the result if they are many and their mean risk differs.
_MOST_LACKING = 0.1  # They are many from this share of the expected size of the rarer class.
_MOST_RISK_RATIO = 1.1
_FALSE_ALARMS = 0.005  # the error rate of the test, over all periods


def read_outcomes(
    outcome: Outcome, data: Any, options: Options, extra_columns: Sequence[str]
) -> tuple[Cohort, list[str]]:
    """Read a file of outcomes as a cohort with one row for each patient, and their ids."""
    if options["group_column"] == "":
        raise InputError(
            "A log is joined by the patients' ids. Name their column with", group_column="NAME"
        )
    column = options["group_column"] or outcome.group_column
    key = KeyColumn.named(column) if column else KeyColumn(_USUAL_NAMES, _find_ids)
    options = {**options, "group_column": ""}
    cohort = read_cohort(outcome, data, options, extra_columns=extra_columns, key=key)
    name = key.names[0]

    ids = cohort.extras[name].tolist()
    first = first_rows(ids)
    differs = cohort.y != cohort.y[first]
    if cohort.follow_up:
        differs |= cohort.follow_up.time != cohort.follow_up.time[first]
    conflicting = np.unique(first[differs])
    patients, rarer = len(conflicting), np.bincount(cohort.y).min()
    if patients > max(_MOST_CONFLICTS * rarer, 2):
        raise InputError(
            f"{patients:,} patients have several rows, which differ in the outcome or the "
            "follow-up. Give one row for each patient, with what followed the prediction."
        )
    conflicts = np.flatnonzero(np.isin(first, conflicting)).tolist()
    errors = dict.fromkeys(conflicts, "Another row has the same id and another outcome.")
    errors |= {at: "The id is empty." for at, id in enumerate(ids) if is_missing(id)}
    is_first = np.delete(first == np.arange(len(ids)), list(errors))
    cohort = cohort.skipping(errors).where(is_first)
    cohort = replace(cohort, patient_column=cohort.extra_headers[name])
    return cohort, [cell.strip() for cell in cohort.extras[name]]


def _find_ids(header: Sequence[str]) -> int:
    found = []
    for column, name in enumerate(header):
        if any(same_name(name, usual) for usual in _USUAL_NAMES):
            found.append(column)
    if len(found) != 1:
        raise InputError("Say which column has the patients' ids with", group_column="NAME")
    return found[0]


class Dropped(NamedTuple):
    """A line which says that a caller left before it had the whole reply."""

    request: int
    time: bytes
    rows: int | None  # that the reply answered; a log of release 0.3.0 does not say


class AuditLogs:
    """What some log files say about one model."""

    def __init__(self, logs: Sequence[str], model: str, ids: Sequence[str]) -> None:
        """`ids` are those of the patients whose outcomes are known, each once."""
        self.versions: dict[str, int] = {}  # the number that stands for each version in `lines`
        self.thresholds = defaultdict[str, Counter[float]](Counter)
        self.near_misses = 0  # ids that a spreadsheet's changes would turn into a known one
        self.unreadable = 0
        self._model = model
        self._row_of = {id: row for row, id in enumerate(ids)}
        self._loose_ids = {hash(_loose(id)) for id in ids if _loose(id) != id}
        self._packed = bytearray()
        self._dropped: list[Dropped] = []
        self._replies = self._last_request = self._last_row = 0
        for path in dict.fromkeys(map(Path, logs)):
            self._read(path)
        self.lines = np.frombuffer(self._packed, _PREDICTION)

    def were_received(self) -> Bools:
        """For each prediction, whether its caller received it.

        Callers may repeat a request id, so a dropped reply is taken to be the latest one before
        the `Dropped` line that has the same request id and the same number of rows.
        """
        lines = self.lines
        is_suspect = np.isin(lines["request"], [dropped.request for dropped in self._dropped])
        suspects = lines[is_suspect & ~lines["is_shadow"]]
        replies, starts, sizes = np.unique(suspects["reply"], return_index=True, return_counts=True)
        requests, times = suspects["request"][starts], suspects["time"][starts]
        is_dropped = np.zeros(len(replies), np.bool_)
        for dropped in self._dropped:
            fits = (requests == dropped.request) & (times <= dropped.time) & ~is_dropped
            if dropped.rows is not None:
                fits &= sizes == dropped.rows
            by_time = np.flatnonzero(fits)[times[fits].argsort(kind="stable")]
            is_dropped[by_time[-1:]] = True
        return ~np.isin(lines["reply"], replies[is_dropped])

    def usual_threshold(self, version: str) -> float:
        [(threshold, _)] = self.thresholds[version].most_common(1)
        return threshold

    def _read(self, path: Path) -> None:
        readable = unreadable = 0
        for text in _lines_of(path):
            try:
                self._add(_parse(text))
                readable += 1
            except (ValueError, LookupError, TypeError, AttributeError):
                unreadable += bool(text.strip())
        if unreadable > max(readable, 1):  # One torn line may be all that a new log has.
            raise InputError(
                f"{path} is not an audit log. If it is compressed, unpack it, or have its name end "
                "in .gz, .bz2 or .xz, as its format is."
            )
        self.unreadable += unreadable

    def _add(self, line: dict[str, Any]) -> None:
        if line["model"] != self._model:
            return
        date.fromisoformat(line["time"][:10])  # it raises if the line is damaged
        time = line["time"].encode()[:_TIME_BYTES]
        request = hash(line["request_id"])
        if "probability" not in line:
            if line["status"] == _CALLER_LEFT:
                self._dropped.append(Dropped(request, time, line.get("rows")))
            return
        row = int(line.get("row", 0))
        # A reply's lines are written together, in the order of their rows.
        if request != self._last_request or row <= self._last_row:
            self._replies += 1
        self._last_request, self._last_row = request, row
        patient = self._patient_of(line)
        has_shadow = "probability" in line.get("shadow", ())
        for answer in (line, line["shadow"]) if has_shadow else (line,):
            risk, threshold = float(answer["probability"]), float(answer["threshold"])
            version, is_shadow = str(answer["model_version"]), answer is not line
            number = self.versions.setdefault(version, len(self.versions))
            self.thresholds[version][threshold] += 1
            self._packed += _PACKING.pack(
                patient, number, request, self._replies, is_shadow, risk, time
            )

    def _patient_of(self, line: dict[str, Any]) -> int:
        id = "" if line.get("id") is None else str(line["id"]).strip()
        if not id or "id_is_shared" in line:
            return _NO_ID
        if id in self._row_of:
            return self._row_of[id]
        self.near_misses += _loose(id) in self._row_of or hash(_loose(id)) in self._loose_ids
        return -1 - (hash(id) & (2**62 - 1))


def _parse(text: bytes) -> Any:
    """orjson reads an integer of over 64 bits as a float, which would lose an id's last digits."""
    line = orjson.loads(text)
    return json.loads(text) if type(line.get("id")) is float else line


def _loose(id: str) -> str:
    """An id without the differences that a spreadsheet can introduce."""
    return id.lstrip("0").removesuffix(".0").upper()


def _lines_of(path: Path) -> Iterator[bytes]:
    with _OPENERS.get(path.suffix, open)(path, "rb") as file:
        try:
            yield from file
        except (EOFError, OSError, zlib.error, lzma.LZMAError):
            raise InputError(f"The log {path} is damaged or cut short.") from None


class Join(TypedDict):
    """What was found on each side. All but `versions` is of the version that was judged."""

    pick: Pick
    versions: dict[str, int]  # the model's predictions in the logs
    matched_patients: int
    patients_without_outcome: int
    outcomes_without_prediction: int
    patients_of_another_version: int  # which scored them first
    predictions_without_id: int
    predictions_not_received: int  # since the caller dropped the reply
    unreadable_lines: int
    note: str  # the same in words


class Shadowed(NamedTuple):
    """The log's latest shadow, beside the predictions that were picked."""

    version: str
    threshold: float
    risk: Floats  # NaN where that shadow gave none


class Served(NamedTuple):
    """The logged predictions that were picked for the patients who have an outcome."""

    rows: Ints  # of the outcomes, one for each prediction that was picked
    risk: Floats
    days: list[str]  # the date of each patient's first prediction
    version: str
    threshold: float
    join: Join
    bias: str | None  # why the matched patients may be unlike the others
    shadow: Shadowed | None


def read_served(
    logs: Sequence[str],
    model: str,
    own_version: str,
    version: str | None,
    pick: Pick,
    ids: Sequence[str],
) -> Served:
    """Pick the predictions of one version for the patients with these `ids`, which are distinct.

    With no `version`, it is the log's only one, or else `own_version`.
    """
    log = AuditLogs(logs, model, ids)
    counts = {name: thresholds.total() for name, thresholds in log.thresholds.items()}
    if not counts:
        raise InputError(f"The audit log has no prediction of the model {model}.")
    version = version or (own_version if len(counts) > 1 else next(iter(counts)))
    if version not in counts:
        message = f"The log's predictions are of the versions {_counted(counts)}. Choose one with"
        raise InputError(message, audit_version="VERSION")

    lines = log.lines
    patient, risk, time = lines["patient"], lines["risk"], lines["time"]
    is_own, has_id = lines["version"] == log.versions[version], patient != _NO_ID
    is_received = log.were_received()
    order, scored_later = _own_predictions(patient, time, is_own, has_id & is_received)
    _, starts = np.unique(patient[order], return_index=True)
    ends = np.roll(starts, -1) - 1
    first = order[starts]
    picked = {"first": first, "last": order[ends], "all": order}[pick]
    matched = picked[patient[picked] >= 0]

    has_outcome = patient[first] >= 0
    patients, without_id = int(has_outcome.sum()), int((is_own & ~has_id).sum())
    _require_matches(log, patients, len(scored_later), counts[version], without_id)
    join: Join = {
        "pick": pick,
        "versions": counts,
        "matched_patients": patients,
        "patients_without_outcome": len(first) - patients,
        "outcomes_without_prediction": len(ids) - patients - int((scored_later >= 0).sum()),
        "patients_of_another_version": len(scored_later),
        "predictions_without_id": without_id,
        "predictions_not_received": int((is_own & has_id & ~is_received).sum()),
        "unreadable_lines": log.unreadable,
        "note": "",
    }
    join["note"] = _describe(join, version)
    if lines["is_shadow"][matched].any():
        join["note"] += " That version was a shadow, so some or all of its risks reached no caller."

    # Only survivors are scored again, so a later date than the first would depend on the outcome.
    first_days = time[first].astype("S10")
    day_names, day_of_patient = np.unique(first_days, return_inverse=True)
    day = day_of_patient[patient[first].searchsorted(patient[matched])]
    days = day_names.astype(str).astype(object)[day].tolist()
    bias = _verification_bias(risk[first], has_outcome, months=first_days.astype("S7"))
    threshold, shadow = log.usual_threshold(version), _shadow_of(log, matched)
    return Served(patient[matched], risk[matched], days, version, threshold, join, bias, shadow)


def _own_predictions(
    patient: Ints, time: np.ndarray, is_own: Bools, is_usable: Bools
) -> tuple[Ints, Ints]:
    """One version's predictions in order of patient and time, and the patients who are left out.

    Those are the ones whom another version scored first. Whoever is scored again has survived so
    far, so keeping them would be survivorship bias.
    """
    order = np.lexsort((~is_own, time, patient))
    order = order[is_usable[order]]
    everyone, starts = np.unique(patient[order], return_index=True)
    of_other_versions = everyone[~is_own[order[starts]]]
    order = order[is_own[order]]
    is_left_out = np.isin(patient[order], of_other_versions)
    return order[~is_left_out], np.unique(patient[order[is_left_out]])


def _shadow_of(log: AuditLogs, picked: Ints) -> Shadowed | None:
    lines, following = log.lines, picked + 1
    is_shadow, versions = lines["is_shadow"], lines["version"]
    if not is_shadow.any():
        return None
    latest = versions[is_shadow][lines["time"][is_shadow].argmax()]
    has_answer = np.append(is_shadow & (versions == latest), False)[following]
    risk = np.full(len(picked), np.nan)
    risk[has_answer] = lines["risk"][following[has_answer]]
    version = list(log.versions)[latest]
    return Shadowed(version, log.usual_threshold(version), risk)


def _describe(join: Join, version: str) -> str:
    which = "Every" if join["pick"] == "all" else f"Each one's {join['pick']}"
    notes = [
        f"The risks are those that version {version} served.",
        f"Patients with both a prediction and an outcome: {join['matched_patients']:,}.",
        f"With no outcome: {join['patients_without_outcome']:,}.",
        f"With no prediction: {join['outcomes_without_prediction']:,}.",
        f"{which} prediction was taken (" + mention("audit_pick") + ").",
    ]
    if join["pick"] != "first":
        notes.append(
            "Only a patient who was still there got a later prediction, perhaps after the "
            "outcome, and that can make correct risks look wrong."
        )
    if len(join["versions"]) > 1:
        versions = f"The log has the versions {_counted(join['versions'])};"
        notes += [versions, "judge another with " + mention("audit_version") + "."]
    if others := join["patients_of_another_version"]:
        notes.append(f"Patients whom another version scored first are left out: {others:,}.")
    left_out = {
        "have no patient's id": join["predictions_without_id"],
        "are of replies that the caller dropped": join["predictions_not_received"],
        "cannot be read": join["unreadable_lines"],
    }
    if reasons := [f"{lines:,} that {why}" for why, lines in left_out.items() if lines]:
        notes.append(f"Lines left out: {listed(reasons)}.")
    return sentences(*notes)


def _counted(versions: dict[str, int]) -> str:
    return listed(f"{name} ({count:,})" for name, count in versions.items())


def _require_matches(
    log: AuditLogs, patients: int, of_others: int, lines: int, without_id: int
) -> None:
    if log.near_misses > _MOST_NEAR_MISSES * np.sum(log.lines["patient"] != _NO_ID):
        raise InputError(
            f"In {log.near_misses:,} predictions, the id differs from an outcome's only in "
            "leading zeros, letter case or a final .0, as after a spreadsheet has saved it. Write "
            "the ids as the callers sent them."
        )
    if of_others and not patients:
        raise InputError(
            "Another version scored all these patients first, so this one needs new patients. The "
            f"log has {listed(log.versions)}. Judge the earliest with",
            audit_version="VERSION",
        )
    if not patients:
        raise InputError(
            f"No id of the outcomes is in the log, where {lines - without_id:,} predictions have "
            f"an id and {without_id:,} have none. If another column has the ids, name it with",
            group_column="NAME",
        )


def _verification_bias(risk: Floats, has_outcome: Bools, months: np.ndarray) -> str | None:
    """Say so if the patients with an outcome differ in mean risk from those without one.

    Outcomes often arrive first for the sick. This is a z-test, stratified by month, over the whole
    log and then within each year and quarter. A month with no outcome yet does no harm.
    """
    names, month = np.unique(months, return_inverse=True)
    periods = {"": np.ones(len(names), np.bool_)}
    for length in ("year", "quarter"):
        period_of_month = np.array(as_periods("time", names.astype(str).tolist(), length))
        periods |= {f" in {each}": period_of_month == each for each in np.unique(period_of_month)}
    critical_z = bonferroni_z(len(periods), _FALSE_ALARMS)

    # These tables have a row for each month, and columns for patients without and with an outcome.
    cell, size = 2 * month + has_outcome, 2 * len(names)
    counts = np.bincount(cell, minlength=size).reshape(-1, 2)
    sums = np.bincount(cell, risk, size).reshape(-1, 2).astype(float)
    squares = np.bincount(month, risk**2)
    for when, is_in_period in periods.items():
        used = is_in_period & (counts[:, 1] > 0)
        patients, lacking, cases = counts[used].sum(), counts[used, 0].sum(), sums[used].sum()
        if lacking < max(_MOST_LACKING * min(cases, patients - cases), FEWEST_PATIENTS):
            continue
        (without, known), weight = _stratified_means(counts[used], sums[used])
        variance = squares[used].sum() / patients - (cases / patients) ** 2
        is_significant = weight * (known - without) ** 2 > critical_z**2 * variance
        if is_significant and max(known, without) > _MOST_RISK_RATIO * min(known, without):
            return (
                f"{percent(lacking / patients)} of the patients{when} have no outcome, and they "
                f"are unlike the rest: their mean risk was {percent(without)}, against "
                f"{percent(known)}."
            )
    return None


def _stratified_means(counts: Ints, sums: Floats) -> tuple[Floats, float]:
    """Two groups' means over the strata with Cochran's weights, and the sum of those weights."""
    weights = counts.prod(axis=1) / counts.sum(axis=1)
    means = sums / np.maximum(counts, 1)
    return np.average(means, axis=0, weights=weights), weights.sum()
