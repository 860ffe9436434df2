"""Join the predictions in audit logs to a file of patients' ids and their outcomes.

The logs are read as a stream, and only a few numbers are kept of each line.
"""

import bz2
import gzip
import json
import lzma
import zlib
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson
from typing_extensions import TypedDict

from medpredict.cohort.rows import Cohort, read_cohort
from medpredict.errors import InputError, Options, listed, mention, percent, sentences
from medpredict.ml.arrays import Bools, Floats, Ints
from medpredict.options import Pick
from medpredict.stats.evidence import sure_among
from medpredict.stats.privacy import FEWEST_PATIENTS
from medpredict.tables.dates import as_periods
from medpredict.tables.layout import KeyColumn
from medpredict.tables.values import is_missing
from medpredict.task.columns import same_name
from medpredict.task.definition import Outcome

_MOST_SLIPS = 0.02  # of the rarer class
_USUAL_NAMES = "id", "patient id", "patient", "patient number", "subject id", "subject", "mrn"


_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_CALLER_LEFT = 499
_NO_ID = -(2**63)
_TIME_BYTES = 24  # up to the milliseconds


_MOST_NEAR_MISSES = 0.05  # of the predictions
_MOST_LACKING = 0.1  # patients without an outcome, for each one expected in the rarer class
_FALSE_ALARMS = 0.005
_ALIKE = 1.1  # a factor on the mean risk


def read_outcomes(
    outcome: Outcome, data: Any, options: Options, extra_columns: Sequence[str]
) -> tuple[Cohort, list[str]]:
    """One row for each patient, and their ids."""
    if options["group_column"] == "":
        raise InputError(
            "A log is joined by the patients' ids. Name their column with", group_column="NAME"
        )
    column = options["group_column"] or outcome.group_column
    key = KeyColumn.named(column) if column else KeyColumn(_USUAL_NAMES, _find_ids)
    options = {**options, "group_column": ""}
    cohort = read_cohort(outcome, data, options, extra_columns=extra_columns, key=key)
    name = key.names[0]

    ids = [cell.strip() for cell in cohort.extras[name]]
    first_row: dict[str, int] = {}
    first = np.array([first_row.setdefault(id, at) for at, id in enumerate(ids)])
    differs = cohort.y != cohort.y[first]
    if cohort.follow_up:
        differs |= cohort.follow_up.time != cohort.follow_up.time[first]
    differs &= ~np.array(list(map(is_missing, ids)))
    conflicts = np.flatnonzero(np.isin(first, first[differs])).tolist()
    patients, rarer = len(np.unique(first[differs])), np.bincount(cohort.y).min()
    if patients > max(_MOST_SLIPS * rarer, 2):  # They are mostly cases, so none can be dropped.
        raise InputError(
            f"{patients:,} patients have several rows, which differ in the outcome or the "
            "follow-up. Give one row for each patient, with what followed the prediction."
        )
    errors = dict.fromkeys(conflicts, "Another row has the same id and another outcome.")
    errors |= {at: "The id is empty." for at, id in enumerate(ids) if is_missing(id)}
    is_first = np.delete(first == np.arange(len(ids)), list(errors))
    cohort = cohort.skipping(errors).where(is_first)
    cohort = replace(cohort, patient_column=cohort.extra_headers[name])
    return cohort, [cell.strip() for cell in cohort.extras[name]]


def _find_ids(header: Sequence[str]) -> int:
    found = [
        c for c, name in enumerate(header) if any(same_name(name, usual) for usual in _USUAL_NAMES)
    ]
    if len(found) != 1:
        raise InputError("Say which column has the patients' ids with", group_column="NAME")
    return found[0]


class Logged:
    """A model's predictions, as columns of plain numbers."""

    def __init__(self) -> None:
        self.patient = array("q")  # a row of the outcomes, or for a stranger a negative hash
        self.version = array("I")
        self.request = array("q")  # a hash of its id, which a caller may have repeated
        self.reply = array("I")  # a number that the lines of one reply share
        self.is_shadow = array("b")  # A shadow's answer follows the live one of its line.
        self.risk = array("d")
        self.time = bytearray()

    @property
    def times(self) -> np.ndarray:
        return np.frombuffer(self.time, f"S{_TIME_BYTES}")


class Dropped(NamedTuple):
    request: int
    time: bytes
    rows: int | None  # that the reply answered; a log of release 0.3.0 does not say


class AuditLogs:
    def __init__(self, logs: Sequence[str], model: str, ids: Sequence[str]) -> None:
        """`ids` are those of the patients whose outcomes are known, each once."""
        self.lines = Logged()
        self.versions: dict[str, int] = {}  # the number of each
        self.thresholds = defaultdict[str, Counter[float]](Counter)
        self.near_misses = 0  # ids that a spreadsheet's changes would turn into a known one
        self.unreadable = 0
        self._model = model
        self._row_of = {id: row for row, id in enumerate(ids)}
        self._loose_ids = {hash(_loose(id)) for id in ids if _loose(id) != id}
        self._dropped: list[Dropped] = []
        self._replies, self._last = 0, (0, 0)  # with the request and the row of the last line
        for path in dict.fromkeys(map(Path, logs)):
            self._read(path)

    def were_received(self) -> Bools:
        """False for the reply that each caller dropped: the latest of that request id and size."""
        request, reply = np.asarray(self.lines.request), np.asarray(self.lines.reply)
        is_suspect = np.isin(request, [each.request for each in self._dropped])
        suspects = np.flatnonzero(is_suspect & np.equal(self.lines.is_shadow, 0))
        _, at, sizes = np.unique(reply[suspects], return_index=True, return_counts=True)
        first_lines, is_dropped = suspects[at], np.zeros(len(at), np.bool_)
        requests, times = request[first_lines], self.lines.times[first_lines]
        for each in self._dropped:
            fits = (requests == each.request) & (times <= each.time) & ~is_dropped
            found = np.flatnonzero(fits if each.rows is None else fits & (sizes == each.rows))
            is_dropped[found[times[found].argsort(kind="stable")[-1:]]] = True
        return ~np.isin(reply, reply[first_lines[is_dropped]])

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
        time = line["time"].encode()[:_TIME_BYTES].ljust(_TIME_BYTES)
        request = hash(line["request_id"])
        if "probability" not in line:
            if line["status"] == _CALLER_LEFT:
                self._dropped.append(Dropped(request, time, line.get("rows")))
            return
        row = int(line.get("row", 0))
        # A reply's lines are written together, in the order of their rows.
        self._replies += request != self._last[0] or row <= self._last[1]
        self._last = request, row
        patient = self._patient_of(line)
        self._append(line, patient, request, time, is_shadow=False)
        if "probability" in line.get("shadow", ()):
            self._append(line["shadow"], patient, request, time, is_shadow=True)

    def _append(
        self, answer: dict[str, Any], patient: int, request: int, time: bytes, is_shadow: bool
    ) -> None:
        risk, threshold = float(answer["probability"]), float(answer["threshold"])
        version, lines = str(answer["model_version"]), self.lines
        lines.patient.append(patient)
        lines.is_shadow.append(is_shadow)
        lines.version.append(self.versions.setdefault(version, len(self.versions)))
        lines.request.append(request)
        lines.reply.append(self._replies)
        lines.risk.append(risk)
        lines.time += time
        self.thresholds[version][threshold] += 1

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
    rows: Ints  # of the outcomes, one for each prediction that was picked
    risk: Floats
    days: list[str]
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
    """`ids` are those of the outcomes, each once. With no `version`, a lone or the own one."""
    log = AuditLogs(logs, model, ids)
    counts = {name: thresholds.total() for name, thresholds in log.thresholds.items()}
    if not counts:
        raise InputError(f"The audit log has no prediction of the model {model}.")
    version = version or (own_version if len(counts) > 1 else next(iter(counts)))
    if version not in counts:
        message = f"The log's predictions are of the versions {_counted(counts)}. Choose one with"
        raise InputError(message, audit_version="VERSION")

    lines = log.lines
    patient, risk, time = np.asarray(lines.patient), np.asarray(lines.risk), lines.times
    is_own, has_id = np.equal(lines.version, log.versions[version]), patient != _NO_ID
    is_received = log.were_received()
    order = np.lexsort((~is_own, time, patient))
    order = order[(has_id & is_received)[order]]
    # Whoever is scored again has survived so far, so only a patient's very first version counts.
    everyone, at = np.unique(patient[order], return_index=True)
    of_others = everyone[~is_own[order[at]]]
    order = order[is_own[order]]
    scored_later = np.intersect1d(patient[order], of_others)
    order = order[~np.isin(patient[order], of_others)]
    _, starts = np.unique(patient[order], return_index=True)
    first = order[starts]
    has_outcome = patient[first] >= 0
    patients = int(has_outcome.sum())
    without_id = int((is_own & ~has_id).sum())
    _require_matches(log, patients, len(scored_later), counts[version], without_id)
    picked = {"first": first, "last": order[np.roll(starts, -1) - 1], "all": order}[pick]
    matched = picked[patient[picked] >= 0]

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
    join["note"] = _in_words(join, version)
    first_days = time[first].astype("S10")
    bias = _bias(risk[first], has_outcome, first_days.astype("S7"))
    # Only those who survive are scored again, so a later date would sort patients by their outcome.
    day_names, day = np.unique(first_days, return_inverse=True)
    day = day[patient[first].searchsorted(patient[matched])]
    days = day_names.astype(str).astype(object)[day].tolist()
    [(threshold, _)] = log.thresholds[version].most_common(1)
    if np.asarray(lines.is_shadow)[matched].any():
        join["note"] += " That version was a shadow, so some or all of its risks reached no caller."
    shadow = _shadow_of(log, matched)
    return Served(patient[matched], risk[matched], days, version, threshold, join, bias, shadow)


def _shadow_of(log: AuditLogs, picked: Ints) -> Shadowed | None:
    lines, following = log.lines, picked + 1
    is_shadow, versions = np.equal(lines.is_shadow, 1), np.asarray(lines.version)
    if not is_shadow.any():
        return None
    latest = versions[is_shadow][lines.times[is_shadow].argmax()]
    has_answer = np.append(is_shadow & (versions == latest), False)[following]
    risk = np.full(len(picked), np.nan)
    risk[has_answer] = np.asarray(lines.risk)[following[has_answer]]
    version = list(log.versions)[latest]
    [(threshold, _)] = log.thresholds[version].most_common(1)
    return Shadowed(version, threshold, risk)


def _in_words(join: Join, version: str) -> str:
    which = "Every" if join["pick"] == "all" else f"Each one's {join['pick']}"
    notes = [
        f"The risks are those that version {version} served. {join['matched_patients']:,} patients "
        f"have both a prediction and an outcome; {join['patients_without_outcome']:,} have no "
        f"outcome, and {join['outcomes_without_prediction']:,} no prediction.",
        f"{which} prediction was taken (" + mention("audit_pick") + ").",
    ]
    if join["pick"] != "first":
        notes.append(
            "Only a patient who was still there got a later prediction, perhaps after the "
            "outcome, and that can make right risks look wrong."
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
    if log.near_misses > _MOST_NEAR_MISSES * np.not_equal(log.lines.patient, _NO_ID).sum():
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
