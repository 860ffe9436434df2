"""Join an audit log to the patients whose outcomes are known. The log is read as a stream."""

import bz2
import gzip
import lzma
import os
import zlib
from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import orjson
from typing_extensions import TypedDict

from medpredict.errors import InputError, listed, percent
from medpredict.ml.arrays import Floats, Ints

Pick = Literal["first", "last", "all"]
Logs = Sequence[str | os.PathLike[str]]

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_MOST_UNMATCHED = 0.05  # of the patients, however unlike the others they are
_ALIKE = 1.1  # a factor on the mean risk


class Join(TypedDict):
    """What was found on each side. All but `versions` is of the version that was judged."""

    pick: Pick
    versions: dict[str, int]  # the model's predictions in the logs
    matched_patients: int
    patients_without_outcome: int
    outcomes_without_prediction: int
    predictions_without_id: int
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


class _Logged:
    """One version's predictions, as columns of plain numbers."""

    def __init__(self) -> None:
        self.patient = array("q")  # a row of the outcomes, or for a stranger a negative hash
        self.risk = array("d")
        self.time = bytearray()
        self.thresholds = Counter[float]()
        self.without_id = self.near_misses = 0


def read_served(
    logs: Logs, model: str, own_version: str, version: str | None, pick: Pick, ids: Sequence[str]
) -> Served:
    """`ids` are those of the outcomes, each once. With no `version`, a lone or the own one."""
    by_version, unreadable = _collect(logs, model, ids)
    counts = {name: len(lines.risk) + lines.without_id for name, lines in by_version.items()}
    found = listed(f"{name} ({count:,})" for name, count in counts.items())
    if not counts:
        raise InputError(f"The audit log has no prediction of the model {model}.")
    version = version or (own_version if len(counts) > 1 else next(iter(counts)))
    if version not in counts:
        message = f"The log's predictions are of the versions {found}. Choose one with"
        raise InputError(message, audit_version="VERSION")

    lines = by_version[version]
    patient, risk = np.asarray(lines.patient), np.asarray(lines.risk)
    time = np.frombuffer(lines.time, "S24")
    order = np.lexsort((time, patient))
    starts = np.flatnonzero(np.diff(patient[order], prepend=patient.min(initial=0) - 1))
    picked = {"first": order[starts], "last": order[np.roll(starts, -1) - 1], "all": order}[pick]
    matched = picked[patient[picked] >= 0]
    patients = int((patient[order[starts]] >= 0).sum())
    _require_matches(patients, lines)

    strangers, unserved = len(starts) - patients, len(ids) - patients
    which = (
        "Every prediction was taken" if pick == "all" else f"Each one's {pick} prediction was taken"
    )
    sentences = [
        f"The risks are those that version {version} served. {patients:,} patients have both a "
        f"prediction and an outcome; {strangers:,} have no outcome, and {unserved:,} no "
        f"prediction. {which} (--audit-pick)."
    ]
    if len(counts) > 1:
        sentences.append(f"The log has the versions {found}; judge another with --audit-version.")
    if lines.without_id or unreadable:
        sentences.append(
            f"{lines.without_id:,} lines have no id, and {unreadable:,} cannot be read."
        )
    join: Join = {
        "pick": pick,
        "versions": counts,
        "matched_patients": patients,
        "patients_without_outcome": strangers,
        "outcomes_without_prediction": unserved,
        "predictions_without_id": lines.without_id,
        "unreadable_lines": unreadable,
        "note": " ".join(sentences),
    }
    first = order[starts]
    bias = _bias(risk[first[patient[first] >= 0]], risk[first[patient[first] < 0]])
    day_names, day = np.unique(time[matched].astype("S10"), return_inverse=True)
    days = day_names.astype(str).astype(object)[day].tolist()
    [(threshold, _)] = lines.thresholds.most_common(1)
    return Served(patient[matched], risk[matched], days, version, threshold, join, bias)


def _collect(logs: Logs, model: str, ids: Sequence[str]) -> tuple[dict[str, _Logged], int]:
    row_of = {id: row for row, id in enumerate(ids)}
    loosely = {hash(_loose(id)) for id in ids if _loose(id) != id}
    by_version: dict[str, _Logged] = {}
    unreadable = 0
    for text in _stream(logs):
        try:
            line = orjson.loads(text)
            if line.get("model") != model or "probability" not in line:
                continue
            risk, threshold = float(line["probability"]), float(line["threshold"])
            version, time = str(line["model_version"]), line["time"].encode()[:24].ljust(24)
        except (ValueError, LookupError, TypeError, AttributeError):
            unreadable += bool(text.strip())
            continue
        lines = by_version.get(version) or by_version.setdefault(version, _Logged())
        if line.get("id") is None:
            lines.without_id += 1
            continue
        id = str(line["id"]).strip()
        if (row := row_of.get(id)) is None:
            row = -1 - (hash(id) & (2**62 - 1))
            lines.near_misses += _loose(id) in row_of or hash(_loose(id)) in loosely
        lines.patient.append(row)
        lines.risk.append(risk)
        lines.time += time
        lines.thresholds[threshold] += 1
    return by_version, unreadable


def _loose(id: str) -> str:
    return id.lstrip("0").removesuffix(".0").upper()


def _stream(logs: Logs) -> Iterator[bytes]:
    for path in dict.fromkeys(map(Path, logs)):
        with _OPENERS.get(path.suffix, open)(path, "rb") as file:
            try:
                yield from file
            except (EOFError, OSError, zlib.error, lzma.LZMAError):
                raise InputError(f"The log {path} is damaged or cut short.") from None


def _require_matches(patients: int, lines: _Logged) -> None:
    if lines.near_misses > _MOST_UNMATCHED * len(lines.risk):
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


def _bias(matched: Floats, others: Floats) -> str | None:
    """Outcomes that have yet to arrive do no harm, unless their patients' risks are different."""
    share = len(others) / (len(others) + len(matched))
    if share <= _MOST_UNMATCHED:
        return None
    ours, theirs = float(matched.mean()), float(others.mean())
    everyone = share * theirs + (1 - share) * ours
    error = np.sqrt(np.concatenate([matched, others]).var() * (1 / len(matched) + 1 / len(others)))
    if abs(ours - theirs) <= 3 * error or 1 / _ALIKE <= theirs / (everyone or 1) <= _ALIKE:
        return None
    return (
        f"{percent(share)} of the patients have no outcome, and they are unlike the rest: their "
        f"mean risk was {percent(theirs)}, against {percent(ours)}."
    )
