"""No connection can harm the others. These talk to a real server, mostly on bare sockets."""

import json
import os
import re
import select
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

import httpx
import psutil
import pytest

from medpredict.server.workers import _listen
from medpredict.settings import Settings
from scripts.fuzz import fuzz_http
from scripts.launch import MEDPREDICT, medpredict
from tests.helpers import HEADER, LINE, PATIENT, eventually, metric

ONE, FILE = "/predict/diabetes", "/predict/diabetes/file"
HEALTH = b"GET /health HTTP/1.1\r\nHost: x\r\n\r\n"
LAST = HEALTH[:-2] + b"Connection: close\r\n\r\n"


def connect(server, data=b""):
    peer = socket.create_connection(("127.0.0.1", server.port), timeout=10)
    peer.sendall(data)
    return peer


def post(path, body, length=None, headers=b""):
    length = length or len(body)
    return b"POST %s HTTP/1.1\r\nHost: x\r\n%sContent-Length: %d\r\n\r\n%s" % (
        path.encode(),
        headers,
        length,
        body,
    )


def until_closed(peer):
    received = b""
    with suppress(ConnectionError):
        while part := peer.recv(1 << 20):
            received += part
    return received


def statuses(replies):
    return list(map(int, re.findall(rb"HTTP/1.1 (\d+)", replies)))


def chunked(path, body, headers=b"", trailers=b""):
    head = b"POST %s HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n" % path.encode()
    chunks = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in (body[:9], body[9:]))
    return head + headers + b"\r\n" + chunks + b"0\r\n" + trailers + b"\r\n"


@pytest.mark.parametrize("frame", [post, chunked])
@pytest.mark.parametrize("step", [1, 7, 150, 10_000])
def test_offers_of_h2c_are_answered_however_the_bytes_are_split(server, frame, step):
    offer = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"
    patients = [PATIENT, PATIENT | {"glucose": 90}]
    data = b"".join(frame(ONE, json.dumps(each).encode(), headers=offer) for each in patients)
    data += LAST
    with connect(server) as peer:
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for start in range(0, len(data), step):
            peer.sendall(data[start : start + step])
            time.sleep(0.0005)
        replies = until_closed(peer)
    assert statuses(replies) == [200, 200, 200]
    answers = re.findall(rb'{"model".*?}', replies)
    assert answers == [server.client.post(ONE, json=each).content for each in patients]
    assert "upgrade" not in server.log.lower()


def with_headers(*values):
    return LAST[:-2] + b"".join(b"A: %s\r\n" % value for value in values) + b"\r\n"


def head_of(size):
    long = [b"b" * 16_000] * 4
    return with_headers(*long, b"b" * (size - len(with_headers(*long, b""))))


@pytest.mark.parametrize(
    ("data", "status"),
    [
        pytest.param(head_of(65_536), 200, id="64 KiB"),
        pytest.param(head_of(65_537), 400, id="a byte more"),
        pytest.param(with_headers(*[b"b"] * 98), 200, id="100 headers"),
        pytest.param(with_headers(*[b"b"] * 99), 400, id="101 headers"),
        pytest.param(with_headers(b"b" * 17_000), 400, id="a long header"),
        pytest.param(LAST.replace(b"health", b"health?" + b"b" * 17_000), 400, id="a long URL"),
        pytest.param(LAST.replace(b"Host: x\r\n", b""), 400, id="no host"),
        pytest.param(LAST.replace(b"GET /health", b"HEAD /"), 200, id="a reply with no body"),
        pytest.param(LAST.replace(b"GET", b"CONNECT"), 400, id="connect"),
        pytest.param(LAST.replace(b"/health", b"http://x/health"), 200, id="an absolute URL"),
    ],
)
def test_the_limits_on_a_head(server, data, status):
    with connect(server, data) as peer:
        assert statuses(until_closed(peer)) == [status]


@pytest.mark.parametrize("waits", [False, True])
def test_a_caller_that_expects_100_continue_gets_it_and_then_the_answer(server, waits):
    body = json.dumps(PATIENT).encode()
    head = post(ONE, b"", len(body), headers=b"Expect: 100-continue\r\n")
    with connect(server, head if waits else head + body) as peer:
        assert peer.recv(12) == b"HTTP/1.1 100"
        peer.sendall(body + LAST if waits else LAST)
        assert statuses(until_closed(peer)) == [200, 200]


def test_a_trailer_is_not_taken_for_a_header(server):
    request = chunked(ONE, json.dumps(PATIENT).encode(), trailers=b"Content-Encoding: br\r\n")
    with connect(server, request + LAST) as peer:
        assert statuses(until_closed(peer)) == [200, 200]


def test_pipelined_requests_within_the_limit_are_answered_in_order(server):
    pair = HEALTH + HEALTH.replace(b"health", b"absent")
    with connect(server, pair * 900 + LAST) as peer:
        assert statuses(until_closed(peer)) == [200, 404] * 900 + [200]


def test_a_malformed_request_does_not_take_the_answer_of_the_one_before_it(server):
    with connect(server, HEALTH + b"\0\r\n\r\n") as peer:
        assert statuses(until_closed(peer)) == [200]


@pytest.mark.parametrize(
    ("start", "flood"),
    [
        pytest.param(HEALTH[:-2], b"A: " + b"b" * 1000 + b"\r\n", id="headers"),
        pytest.param(HEALTH[:-2] + b"A: ", b"b", id="one header"),
        pytest.param(chunked(ONE, b"1" * 20)[:-2] + b"A: ", b"b", id="one trailer"),
        pytest.param(b"", HEALTH, id="pipeline"),
    ],
)
def test_a_flood_on_one_connection_is_cut_off(server, start, flood):
    before = server.megabytes()
    with connect(server, start) as peer, pytest.raises(ConnectionError):
        peer.sendall(flood * (60_000_000 // len(flood)))
    assert server.megabytes() < before + 30


def test_an_idle_connection_is_closed_after_the_keep_alive():
    with medpredict(keep_alive=1) as server, connect(server, HEALTH) as peer:
        started = time.monotonic()
        assert statuses(until_closed(peer)) == [200]
        assert 0.9 < time.monotonic() - started < 5


def test_silent_connections_half_headers_and_stalled_readers_are_closed():
    with medpredict(header_timeout=0.3, body_timeout=0.3) as server:
        for data in (b"", HEALTH[:-4]):
            with connect(server, data) as peer:
                assert until_closed(peer) == b""
        with connect(server, HEALTH) as peer:
            time.sleep(1)  # idle between requests is allowed
            peer.sendall(HEALTH.replace(b"Host", b"Connection: close\r\nHost"))
            assert until_closed(peer).count(b"200 OK") == 2
            peer.sendall(b"GET /")
            until_closed(peer)
        with connect(
            server, b"GET /swagger/swagger-ui-bundle.js HTTP/1.1\r\nHost: x\r\n\r\n" * 30
        ) as deaf:
            port, process = deaf.getsockname()[1], psutil.Process(server.process.pid)

            def is_open():
                return any(c.raddr and c.raddr.port == port for c in process.net_connections())

            eventually(is_open)
            eventually(lambda: not is_open())


def test_a_connection_stays_usable_after_a_refusal_that_came_before_its_body():
    with medpredict(header_timeout=0.3) as server, connect(server, post(ONE, b"", 70_000)) as peer:
        assert b"413" in peer.recv(1000)
        peer.sendall(bytes(70_000))
        time.sleep(1.2)
        peer.sendall(LAST)
        assert b"200 OK" in until_closed(peer)


def test_a_body_below_the_least_rate_gets_408_though_it_never_pauses():
    with medpredict(body_timeout=0.5, min_body_rate=1000) as server:
        with connect(server, post(FILE, b"", length=50_000)) as slow:
            for _ in range(10):
                with suppress(ConnectionError):
                    slow.sendall(b"1")
                time.sleep(0.1)
            slow.settimeout(0.01)
            assert slow.recv(12).endswith(b"408")
        lines = [f"{LINE}\n".encode() * 10] * 10
        steady = (time.sleep(0.1) or part for part in lines)
        assert server.client.post(FILE, content=steady).headers["X-Rows-Scored"] == "100"


def test_at_the_limit_on_connections_the_stalest_one_makes_way():
    with medpredict(max_connections=20) as server, ExitStack() as stack:
        stalled = (b"", HEALTH[:9], post(FILE, b"1", length=999))
        peers = [stack.enter_context(connect(server, data)) for data in stalled * 20]
        # On a new connection, because the one that `server.client` keeps is the stalest of all.
        assert httpx.post(server.url + FILE, content=LINE).is_success
        assert [until_closed(peer) for peer in peers[:30]] == [b""] * 30


def test_stalled_uploads_that_fill_the_memory_for_bodies_make_way():
    limits = {"max_big_requests": 4, "max_file_bytes": 1_000_000, "max_batch_bytes": 1}
    with medpredict(**limits) as server, ExitStack() as stack:
        request = post(FILE, b"1" * 950_000, length=999_999)
        stalled = [stack.enter_context(connect(server, request)) for _ in range(2)]
        time.sleep(3.3)
        assert server.client.post(FILE, content=f"{LINE}\n" * 20_000).is_success
        [dropped, *_], _, _ = select.select(stalled, [], [], 5)
        assert b"503" in dropped.recv(12)


@pytest.mark.parametrize("event", ["the caller leaves", "SIGTERM"])
def test_a_long_job_stops_at_its_next_block(event):
    rows, big = 250_000, f"{LINE}\n" * 45_000  # too big for a trial beside the queue
    request = post(f"{FILE}?explain=true", f"{LINE}\n".encode() * rows)
    with medpredict(
        max_explain_rows=rows, shutdown_timeout=1, max_big_requests=1, queue_timeout=0.1
    ) as server:
        before = server.processor_seconds()
        with connect(server, request + HEALTH) as peer:  # a pipelined request changes nothing
            # An earlier probe could take the only slot, and so have the long job refused.
            eventually(lambda: server.processor_seconds() > before + 0.5)
            refused = server.client.post(FILE, content=big)
            assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
            if event == "SIGTERM":
                server.process.terminate()
                assert b"503" in peer.recv(12)
                assert server.process.wait(3) == 0
                return
        eventually(lambda: metric(server.client, "requests_total", route=FILE, status="499"))
        # The queue has one thread, which the whole job would keep for over ten seconds.
        assert server.client.post(FILE, content=big, timeout=3).is_success
        assert metric(server.client, "predictions_total") < rows * 0.8
        assert '"error"' not in server.log


def test_connections_send_without_delay_on_any_event_loop():
    listener, _ = _listen(Settings(port=0))
    with listener, socket.create_connection(listener.getsockname()), listener.accept()[0] as ours:
        assert ours.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_damaged_requests_never_get_a_500():
    counts = fuzz_http(seed=0, cases=300)
    assert min(counts["200"], counts["400"]) > 20


@pytest.mark.parametrize("target", [b"/health", b"/health?a=/", b"", b"?a=/"])
def test_the_target_may_be_an_absolute_url(server, target):
    url = server.url.encode() + target
    with connect(server, LAST.replace(b"/health", url)) as peer:
        assert statuses(until_closed(peer)) == [200]


def test_score_streams_cells_that_are_padded_with_spaces(tmp_path):
    (tmp_path / "padded.csv").write_text(f"{HEADER},note\n" + f"{LINE},{' ' * 90_000}\n" * 2000)
    command = [MEDPREDICT, "score", "diabetes", tmp_path / "padded.csv", "-o", os.devnull]
    measure = "import resource as r, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
    measure += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    kilobytes = subprocess.check_output([sys.executable, "-c", measure, *command])
    assert int(kilobytes) < 120_000
