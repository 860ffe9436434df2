"""Note the answers that a request is about to get, for the access log and the audit log."""

from collections.abc import Iterable, Mapping
from typing import Any

from starlette.requests import Request

from medpredict.api.http.context import RequestContext
from medpredict.api.state import AppState
from medpredict.model.results import Predictions


def record(
    request: Request,
    state: AppState,
    predictions: Predictions,
    rows: int,
    patients: Iterable[tuple[int, Mapping[str, Any]]],
) -> None:
    """`patients` are as `AuditLog.record` takes them, and are read only if there is that log."""
    context = RequestContext.of(request.scope)
    context.model_version = predictions.model_version
    context.rows += rows
    if state.audit:
        state.audit.record(
            {"request_id": context.id, "caller": context.caller}, predictions, patients
        )
