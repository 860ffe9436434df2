"""Compressed bodies, CORS and HEAD."""

import gzip
import json
import zlib

import pytest

from tests.helpers import HEADER, LINE, PATIENT, ROW, in_process

ONE, FILE = "/predict/diabetes", "/predict/diabetes/file"
HEALTH = b"GET /health HTTP/1.1\r\nHost: x\r\n\r\n"


def post(path, body, length=None, headers=b""):
    length = length or len(body)
    return b"POST %s HTTP/1.1\r\nHost: x\r\n%sContent-Length: %d\r\n\r\n%s" % (
        path.encode(),
        headers,
        length,
        body,
    )


def chunked(path, body, headers=b"", trailers=b""):
    head = b"POST %s HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n" % path.encode()
    chunks = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in (body[:9], body[9:]))
    return head + headers + b"\r\n" + chunks + b"0\r\n" + trailers + b"\r\n"


@pytest.mark.parametrize(
    ("coding", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress)]
)
def test_every_post_route_inflates_up_to_its_limit(client, coding, compress):
    headers = {"Content-Encoding": coding}
    bodies = {ONE: json.dumps(PATIENT), f"{ONE}/batch": json.dumps([ROW]), FILE: LINE}
    bomb = compress(b" " * 70_000_000)
    for path, body in bodies.items():
        reply = client.post(path, content=compress(body.encode()), headers=headers)
        assert reply.content == client.post(path, content=body).content
        assert client.post(path, content=bomb, headers=headers).status_code == 413
        assert (
            client.post(path, content=body, headers={"Content-Encoding": "br"}).status_code == 415
        )


def test_a_gzip_body_may_have_several_members_which_share_the_limit(client):
    def send(*members):
        return client.post(FILE, content=b"".join(members), headers={"Content-Encoding": "gzip"})

    parts = [f"{HEADER}\n".encode(), b"", f"{LINE}\n".encode() * 3000, LINE.encode()]
    members = [gzip.compress(part, compresslevel=0) for part in parts]
    assert send(*members).content == client.post(FILE, content=b"".join(parts)).content
    assert send(*members, b"stray bytes").status_code == 422
    assert send(*members, members[-1][:-1]).status_code == 422
    assert send(gzip.compress(b" " * 1_000_000) * 70).status_code == 413
    assert send(*members, gzip.compress(b"") * 70_000).status_code == 413


def test_cors_is_off_until_origins_are_set_and_then_covers_errors(client):
    ours, other = {"Origin": "https://a.example"}, {"Origin": "https://b.example"}
    allowed = "Access-Control-Allow-Origin"
    assert allowed not in client.post(ONE, json=PATIENT, headers=ours).headers
    with in_process(cors_origins="https://A.example/", api_keys="k") as open_to_one:
        asks = {
            "Access-Control-Request-Method": "POST",
            "Access-Control-Request-Headers": "x-api-key",
        }
        assert open_to_one.options(ONE, headers=ours | asks).status_code == 200
        for path, key, status in ((ONE, "k", 422), (ONE, "x", 401), ("/nowhere", "k", 404)):
            reply = open_to_one.post(path, headers=ours | {"X-API-Key": key})
            assert (reply.status_code, reply.headers[allowed]) == (status, ours["Origin"])
        assert allowed not in open_to_one.get("/health", headers=other).headers


def test_head_and_a_slash_after_docs(client):
    assert all(
        client.head(path).is_success for path in ("/", "/static/page.js", "/models/diabetes")
    )
    assert client.get("/docs/", follow_redirects=False).headers["Location"] == "../docs"
