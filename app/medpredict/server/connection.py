"""uvicorn's httptools protocol, with limits on what one connection can take from the others.

httptools has no limits of its own. The limits on a body are in `api/traffic.py`.
"""

import asyncio
import math
import re
from time import monotonic
from typing import Any

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from medpredict.api.middleware import context_of
from medpredict.settings import Settings

_MAX_HEAD_BYTES = 64 << 10
_MAX_LINE_BYTES = 16 << 10
_MAX_HEADERS = 100
_MAX_PIPELINED_BYTES = 64 << 10
_PIECE_BYTES = 4096  # parsed at a time, which bounds the pipelined requests that uvicorn queues
_ACTIVE_BYTES = 4096  # an upload counts as active when one read brings this much
_CHECK_SECONDS = 0.5
_SPARE_DESCRIPTORS = 100  # for model files, logs, pipes and replies that wait in files
_EMPTY_PATH = re.compile(rb"^\w+://[^/?]+(?=\?|$)")  # an absolute URL such as http://host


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


class LimitedProtocol(HttpToolsProtocol):
    def __init__(self, *args: Any, settings: Settings, limit: int, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._settings, self._limit = settings, limit
        self._active_at = monotonic()
        self._read_deadline = self._active_at + settings.header_timeout
        self._write_deadline = math.inf
        self._is_idle = False
        self._unparsed = bytearray()
        self._head_bytes = 0  # of the head so far, or of a chunk's size line or the trailers
        self._body_bytes_left = 0  # by the request's Content-Length
        # The request being answered. uvicorn's `cycle` is the last one parsed.
        self._current: RequestResponseCycle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._timer = self.loop.call_later(_CHECK_SECONDS, self._check_deadlines)
        if len(self.connections) > self._limit:
            self._close_stalest()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        if self._current:
            self.cycle = self._current  # uvicorn tells only `cycle` that the caller has left
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if len(data) >= _ACTIVE_BYTES:
            self._active_at = monotonic()
        if len(self._unparsed) <= _MAX_PIPELINED_BYTES:
            self._unparsed += data
            self._parse()

    def on_response_complete(self) -> None:
        """As in uvicorn, but without its timer for each reply, which is slow."""
        if self.transport.is_closing():
            return
        self.flow.resume_reading()
        if self.pipeline:
            self._start_asgi_task(*self.pipeline.pop())
        else:
            self._become_idle()
        if self._unparsed:
            self._parse()

    def resume_writing(self) -> None:
        self._write_deadline = math.inf
        super().resume_writing()

    def on_headers_complete(self) -> None:
        self._check_head()
        self._head_bytes = 0
        if not self.url.startswith(b"/"):
            self.url = _EMPTY_PATH.sub(rb"\g<0>/", self.url)  # uvicorn needs a path
        if not self.parser.should_upgrade():
            self._is_idle = False
            self._read_deadline = math.inf
            super().on_headers_complete()
            self.headers = []  # so that trailers are not added to the request's headers
            self._context = context_of(self.scope)  # type: ignore[arg-type]
            self._context.requests = self.tasks
            self._body_bytes_left = self._context.length or 0

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        self._body_bytes_left -= len(body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        if self.parser.should_upgrade():
            return
        super().on_message_complete()
        self._context.has_arrived = True
        if self.cycle.response_complete:  # it was refused before its body ended
            self._become_idle()
        elif self.scope["method"] == "POST" and not self.cycle.response_started:
            self.cycle.transport = _HeadWithBody(self.transport)  # type: ignore[assignment]

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._current = cycle
        super()._start_asgi_task(cycle, app)

    def _become_idle(self) -> None:
        self._is_idle = True
        self._read_deadline = monotonic() + self._settings.keep_alive

    def _parse(self) -> None:
        """Parse what has arrived. Pipelined requests wait until the current one is answered."""
        while self._unparsed and not self._is_answering and not self.transport.is_closing():
            if self._is_idle:
                self._is_idle = False
                self._active_at = monotonic()
                self._read_deadline = self._active_at + self._settings.header_timeout
            try:
                self._parse_piece()
            except HttpParserError:
                self._refuse()
        if len(self._unparsed) > _MAX_PIPELINED_BYTES and self._current:
            self._current.keep_alive = False

    def _parse_piece(self) -> None:
        size = max(_PIECE_BYTES, self._body_bytes_left)  # a body holds no further request
        piece = self._unparsed[: min(size, _MAX_HEAD_BYTES - self._head_bytes)]
        self._head_bytes += len(piece)
        try:
            self.parser.feed_data(piece)
        except HttpParserUpgrade as upgrade:
            # Java and `curl --http2` offer an upgrade to HTTP/2, and httptools then skips the body.
            # We decline by parsing the request again without the offer.
            head_end = upgrade.args[0]
            self._unparsed[:head_end] = self._head_without_upgrade()
            self.parser = HttpRequestParser(self)
        else:
            del self._unparsed[: len(piece)]
        if self._head_bytes == _MAX_HEAD_BYTES:
            raise HttpParserError("head too long")

    def _check_head(self) -> None:
        headers = self.headers
        if len(headers) > _MAX_HEADERS:
            raise HttpParserError("too many headers")
        if self._head_bytes + _PIECE_BYTES > _MAX_LINE_BYTES:  # A shorter head has no long line.
            lengths = [len(self.url), *(len(name) + len(value) for name, value in headers)]
            if max(lengths) > _MAX_LINE_BYTES:
                raise HttpParserError("too long a line")
        if self.parser.get_method() == b"CONNECT":  # httptools always takes it for an upgrade
            raise HttpParserError("not a proxy")
        hosts = 0
        for name, _ in headers:
            hosts += name == b"host"
        if hosts != 1 and self.parser.get_http_version() == "1.1":
            raise HttpParserError("HTTP/1.1 requires one Host header")

    def _head_without_upgrade(self) -> bytes:
        version = self.parser.get_http_version().encode()
        request_line = b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, version)
        headers = [name + b":" + value for name, value in self.headers if name != b"upgrade"]
        return b"\r\n".join([request_line, *headers]) + b"\r\n\r\n"

    def _refuse(self) -> None:
        """Close the connection: with a 400, or after the answer that an earlier request is owed."""
        message = "Invalid HTTP request received."
        self.logger.warning(message)
        if self._current and self._is_answering:
            self._current.keep_alive = False
        else:
            self.send_400_response(message)

    @property
    def _is_answering(self) -> bool:
        """Whether a request has arrived whole, and its reply is not finished."""
        current = self._current
        return current is not None and not current.more_body and not current.response_complete

    def _close_stalest(self) -> None:
        """Close the connection that has kept us waiting longest, which may be this new one."""
        connections: set[Any] = self.connections
        waiting = [c for c in connections if c.flow.write_paused or not c._is_answering]
        stalest = min(waiting, key=lambda connection: connection._active_at)
        connections.discard(stalest)
        stalest.transport.abort()

    def _check_deadlines(self) -> None:
        self._timer = self.loop.call_later(_CHECK_SECONDS, self._check_deadlines)
        now = monotonic()
        if self.transport.get_write_buffer_size():
            self._write_deadline = min(self._write_deadline, now + self._settings.body_timeout)
        else:
            self._write_deadline = math.inf
        if now > self._write_deadline:
            self.transport.abort()
        elif now > self._read_deadline:
            self.transport.close()
