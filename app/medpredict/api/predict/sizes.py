"""Which requests for many patients are answered on the event loop, and which wait in a queue."""

from starlette.requests import Request

from medpredict.api.http.body import Body
from medpredict.api.http.middleware import context_of
from medpredict.task.definition import Task

_MOST_BYTES_TIMES_FEATURES = 1 << 19


def is_light(request: Request, body: Body, task: Task) -> bool:
    """A row of a few bytes becomes a value for every feature, so a short body can be heavy."""
    if not body.is_small:
        return False
    length = int(context_of(request.scope).headers[b"content-length"])
    return length * len(task.names) <= _MOST_BYTES_TIMES_FEATURES
