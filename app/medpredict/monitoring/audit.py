"""The audit log: a line of JSON for each prediction, written before the answer leaves."""

import logging
import os
import stat
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import orjson

from medpredict.errors import MedpredictError, UnavailableError
from medpredict.model.results import Predictions

log = logging.getLogger(__name__)

_PRIVATE = 0o600


class AuditLog:
    def __init__(self, path: Path, with_inputs: bool) -> None:
        self._path, self._with_inputs = path, with_inputs
        try:
            self._append(b"")
        except OSError as error:
            raise MedpredictError(f"Cannot write the audit log {path}: {error.strerror}.") from None

    def record(
        self,
        request: Mapping[str, Any],
        predictions: Predictions,
        patients: Iterable[tuple[int, Mapping[str, Any]]],
    ) -> None:
        """Each of `patients` is an index into the predictions, and that patient's id and row."""
        task = predictions.task
        shared = {
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            **request,
            "model": task.name,
            "model_version": predictions.model_version,
            "threshold": predictions.threshold,
        }
        lines = []
        for index, identity in patients:
            answer = predictions.records[index]
            line = {**shared, **identity}
            line["prediction"] = answer["prediction"]
            line["probability"] = answer["probability"]
            if self._with_inputs:
                line["inputs"] = task.decode(predictions.X[index])
            lines.append(orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE))
        try:
            self._append(b"".join(lines))
        except OSError as error:
            log.error("audit log failed", extra={"error": error.strerror})
            message = "The audit log cannot be written, and no answer is given without it."
            raise UnavailableError(message, "audit_failed") from None

    def _append(self, lines: bytes) -> None:
        """Write all the lines or none. The file is opened each time, so it can be rotated."""
        import fcntl  # imported here, so that Windows can serve without an audit log

        with open(self._path, "ab", buffering=0, opener=_open_private) as file:
            fcntl.flock(file, fcntl.LOCK_EX)  # one worker or thread writes at a time
            before = os.fstat(file.fileno())
            is_regular = stat.S_ISREG(before.st_mode)
            if is_regular and stat.S_IMODE(before.st_mode) != _PRIVATE:
                os.fchmod(file.fileno(), _PRIVATE)  # logrotate may have created it as readable
            rest = memoryview(lines)
            try:
                while rest:
                    rest = rest[file.write(rest) :]
            except OSError:
                if is_regular:
                    file.truncate(before.st_size)
                raise


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, _PRIVATE)
