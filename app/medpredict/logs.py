"""Log lines on standard error: JSON, or plain words on a terminal."""

import json
import logging
import sys
import traceback
from datetime import UTC, datetime

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "color_message"}


class Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        event = record.getMessage().strip()
        fields = {
            name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS
        }
        if record.exc_info and (error := record.exc_info[1]):
            # Log the type and traceback only, because the message could quote a patient's value.
            fields["exception"] = type(error).__name__
            frames = traceback.extract_tb(error.__traceback__)
            fields["traceback"] = [f"{f.filename}:{f.lineno} in {f.name}" for f in frames]
        if sys.stderr.isatty():
            details = "".join(f"  {name}={value}" for name, value in fields.items())
            return f"{time[11:19]} {record.levelname:<5} {event}{details}"
        line = {"time": time, "level": record.levelname.lower(), "event": event}
        return json.dumps({**line, "pid": record.process, **fields}, default=str)


def configure_logs() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.getLogger("medpredict").setLevel(logging.INFO)
    # Silence these loggers, which would quote query strings and bytes of uploads.
    for name in ("uvicorn.access", "python_multipart"):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [], False
        logger.setLevel(logging.CRITICAL)
