"""Errors as replies: always JSON, short, and without the caller's values."""

from collections.abc import Mapping

import orjson
from starlette.exceptions import HTTPException
from starlette.responses import Response

from app.errors import InputError, LimitError, Problem

_BY_STATUS = {
    404: ("not_found", "There is nothing at this address. /docs lists the routes."),
    405: ("method_not_allowed", "This address takes another method: see the Allow header."),
}


class HttpError(Exception):
    """A refusal that is about the exchange, not about the content."""

    def __init__(
        self, status: int, type: str, message: str, headers: Mapping[str, str] | None = None
    ) -> None:
        self.status, self.problem, self.headers = status, Problem((), message, type), headers


class ClientGone(Exception):
    """The caller hung up or stopped reading, so there is no one to answer."""


def error_response(error: InputError | HttpError | HTTPException, path: str) -> Response:
    is_v2 = path == "/v2" or path.startswith("/v2/")
    if isinstance(error, HTTPException):
        described = _BY_STATUS.get(error.status_code, ("http_error", error.detail))
        error = HttpError(error.status_code, *described, error.headers)
    if isinstance(error, HttpError):
        status, problems, headers = error.status, [error.problem], error.headers
    else:
        status = 413 if isinstance(error, LimitError) else 400 if is_v2 else 422
        problems, headers = error.problems, None
    content = (
        {"error": " ".join(problem.msg for problem in problems)}
        if is_v2
        else {"detail": [problem._asdict() for problem in problems]}
    )
    return Response(orjson.dumps(content), status, headers, "application/json")
