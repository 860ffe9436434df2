"""The lines of the audit log: one of JSON for each prediction and each refusal."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

import orjson

from medpredict.model.results import Predictions

Fields = Mapping[str, Any]
# A patient's index in the predictions, or None if the row was refused, and its id and row.
Patient = tuple[int | None, Fields]


def prediction_lines(
    origin: Fields, predictions: Predictions, patients: Iterable[Patient], with_inputs: bool
) -> Iterator[bytes]:
    task = predictions.task
    shared = {
        "time": _now(),
        **origin,
        "model": task.name,
        "model_version": predictions.model_version,
    }
    for index, identity in patients:
        if index is None:
            yield _encode({**shared, **identity, "status": 422, "reasons": ["bad_row"]})
            continue
        answer = predictions.records[index]
        line = {
            **shared,
            "threshold": predictions.threshold,
            **identity,
            "prediction": answer["prediction"],
            "probability": answer["probability"],
            "missing": answer["missing"],
            "warnings": [f"{each.code}:{each.feature}" for each in answer["warnings"]],
        }
        if with_inputs:
            line["inputs"] = task.decode(predictions.X[index])
        yield _encode(line)


def refusal_line(origin: Fields, model: str, status: int, reasons: Iterable[str]) -> bytes:
    """`reasons` are the codes of the problems. Their messages could quote the request."""
    fields = {"model": model, "status": status, "reasons": sorted(set(reasons))}
    return _encode({"time": _now(), **origin, **fields})


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def _encode(line: Fields) -> bytes:
    return orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE)
