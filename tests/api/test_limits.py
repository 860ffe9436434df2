import http.client
import json
import socket
from contextlib import ExitStack, closing

import pytest

from scripts.launch import medpredict
from tests.helpers import HEADER, LINE, PATIENT, ROW

ROUTES = [
    "/predict/diabetes",
    "/predict/diabetes/batch",
    "/predict/diabetes/file",
    "/v2/models/diabetes/infer",
]


def begin(server, path, length):
    """Send the headers of a request and none of its body."""
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=20)
    connection.request("POST", path, headers={"Content-Length": str(length)})
    return closing(connection)


@pytest.mark.parametrize("path", ROUTES)
def test_a_200_mb_body_is_refused_in_json_with_flat_memory(server, path):
    with begin(server, path, 200_000_000) as declared:
        reply = declared.getresponse()
        assert (reply.status, reply.headers["Content-Type"]) == (413, "application/json")
    before = server.megabytes()
    chunked = server.client.post(path, content=(bytes(1_000_000) for _ in range(200)))
    assert (chunked.status_code, chunked.headers["Content-Type"]) == (413, "application/json")
    assert server.megabytes() < before + 80


def test_each_limit_on_rows_is_exact():
    with medpredict(max_batch_rows=4, max_file_rows=5, max_explain_rows=3) as server:

        def statuses(n, query=""):
            tensor = {"name": "x", "shape": [n, 8], "datatype": "FP64", "data": ROW * n}
            bodies = (
                json.dumps({"instances": [ROW] * n}),
                "\n".join([HEADER, *[LINE] * n]),
                json.dumps({"inputs": [tensor]}),
            )
            return [
                server.client.post(path + query, content=body).status_code
                for path, body in zip(ROUTES[1:], bodies, strict=True)
            ]

        assert [statuses(n) for n in (4, 5, 6)] == [
            [200, 200, 200],
            [413, 200, 413],
            [413, 413, 413],
        ]
        assert [statuses(n, "?explain=true")[:2] for n in (3, 4)] == [[200, 200], [413, 413]]


def test_a_body_that_stalls_gets_408():
    with medpredict(body_timeout=0.2) as server:
        for path in ROUTES:
            with begin(server, path, 50_000) as stalled:
                assert stalled.getresponse().status == 408


def test_a_sender_that_has_sent_nothing_holds_no_slot():
    with medpredict(max_big_requests=2, queue_timeout=0.1) as server:

        def upload():
            return server.client.post(ROUTES[2], content=LINE)

        with ExitStack() as holding:
            for _ in range(2):
                holding.enter_context(begin(server, ROUTES[2], 50_000_000))
            assert upload().is_success
            assert server.client.get("/health").is_success
            assert server.client.post(ROUTES[0], json=PATIENT).is_success


def test_a_caller_that_never_reads_its_reply_loses_its_place():
    body = "\n".join([f"{HEADER},note", *[f"{LINE},{'x' * 3000}"] * 10_000]).encode()
    with (
        medpredict(max_big_requests=1, body_timeout=0.5) as server,
        socket.create_connection(("127.0.0.1", server.port)) as deaf,
    ):
        deaf.sendall(
            b"POST %s HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%s"
            % (ROUTES[2].encode(), len(body), body)
        )
        assert server.client.post(ROUTES[2], content=LINE).is_success


@pytest.mark.parametrize("path", ROUTES[1:])
def test_refused_bodies_are_freed_at_once(server, path):
    bodies = [
        b"x" * 15_000_000,
        json.dumps({"instances": [[-1] * 8], "inputs": 1}).encode().ljust(15_000_000),
    ]
    bodies.append(json.dumps({"instances": [[-1] * 8]}).encode().ljust(15_000_000))
    before = server.megabytes()
    for body in bodies * 12:
        assert server.client.post(path, content=body).is_client_error
    assert server.megabytes() < before + 100


def test_multipart_uploads_are_freed_at_once(server):
    before = server.megabytes()
    for field in ("file", "other") * 12:
        assert server.client.post(ROUTES[2], files={field: b"x" * 15_000_000}).is_client_error
    assert server.megabytes() < before + 100
