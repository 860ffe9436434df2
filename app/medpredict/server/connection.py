"""uvicorn's HTTP protocol, with limits on what one connection can take from the others.

The parser itself cuts off long headers. The limits on a body are in `api/http/transfers.py`.
"""

import asyncio
import math
from time import monotonic
from typing import Any

from uvicorn.protocols.http.zttp_impl import ZttpProtocol

from medpredict.api.http.body import HAS_ARRIVED
from medpredict.settings import Settings

_PIPELINED_BYTES = 64 << 10
_SPARE_DESCRIPTORS = 100  # for model files, logs, pipes and replies that wait in files
_CHECK_SECONDS = 0.5
_LIVELY_BYTES = 4096  # a read this big shows that an upload is no trickle


def connection_limit(settings: Settings) -> int:
    try:
        import resource
    except ImportError:  # Windows
        return settings.max_connections
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if descriptors == resource.RLIM_INFINITY:
        return settings.max_connections
    return min(settings.max_connections, max(descriptors - _SPARE_DESCRIPTORS, descriptors // 2))


class _HeadWithBody:
    """uvicorn writes a reply's head and body apart. One write saves a system call and a packet."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._head: bytes | None = None
        self.close, self.is_closing = transport.close, transport.is_closing

    def write(self, data: bytes) -> None:
        if self._head is None:
            self._head = data
        elif self._head or data:
            self._transport.write(self._head + data)
            self._head = b""


class LimitedProtocol(ZttpProtocol):
    def __init__(self, *args: Any, settings: Settings, limit: int, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._settings, self._limit = settings, limit
        self._active_at = monotonic()
        self._headers_by = self._active_at + settings.header_timeout
        self._written_by = math.inf
        self._pipelined = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._timer = self.loop.call_later(_CHECK_SECONDS, self._check_deadlines)
        if len(self.connections) > self._limit:
            # Close the one that has kept us waiting longest. If none has, that is this one.
            waiting: list[Any] = [c for c in self.connections if not c._awaits_reply]  # type: ignore[union-attr]
            stalest = min(waiting, key=lambda connection: connection._active_at)
            self.connections.discard(stalest)
            stalest.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        cycle = self.cycle
        if cycle is None or cycle.response_complete:
            if self._headers_by == math.inf:
                self._active_at = monotonic()
                self._headers_by = self._active_at + self._settings.header_timeout
        elif cycle.more_body:
            if len(data) >= _LIVELY_BYTES:
                self._active_at = monotonic()
        else:
            self._pipelined += len(data)
            if self._pipelined > _PIPELINED_BYTES:
                cycle.keep_alive = False  # this reply is the last, and the rest are not read
                return
        is_discarding = cycle is not None and cycle.response_complete and cycle.more_body
        super().data_received(data)
        if self.cycle is not cycle:
            self._headers_by = math.inf
            if not self.cycle.more_body:
                self.cycle.scope[HAS_ARRIVED] = True  # type: ignore[literal-required]
                self.cycle.transport = _HeadWithBody(self.transport)  # type: ignore[assignment]
        elif is_discarding and not cycle.more_body:
            # The body of a request that was refused early has ended, so the connection is idle.
            self._headers_by = math.inf
            idle_for, close = self.timeout_keep_alive, self.timeout_keep_alive_handler
            self.timeout_keep_alive_task = self.loop.call_later(idle_for, close)

    def on_response_complete(self) -> None:
        answered = self.cycle
        super().on_response_complete()
        if self.cycle is answered:  # no other request was waiting behind it
            self._pipelined = 0

    def resume_writing(self) -> None:
        self._written_by = math.inf
        super().resume_writing()

    def _should_upgrade(self) -> bool:
        """An offer of HTTP/2 is declined by answering it, and is no cause for a warning."""
        return False

    @property
    def _awaits_reply(self) -> bool:
        """Whether it is our turn: the request is whole, and the caller is reading what we write."""
        cycle = self.cycle
        is_whole = cycle is not None and not cycle.more_body and not cycle.response_complete
        return is_whole and not self.flow.write_paused

    def _check_deadlines(self) -> None:
        now = monotonic()
        if self.transport.get_write_buffer_size():
            self._written_by = min(self._written_by, now + self._settings.body_timeout)
        else:
            self._written_by = math.inf
        if now > min(self._headers_by, self._written_by):
            self.transport.abort()
        else:
            self._timer = self.loop.call_later(_CHECK_SECONDS, self._check_deadlines)
