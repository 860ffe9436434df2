"""`score --url` with proxies, secrets and a service that falters."""

import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import httpx
import pytest

from medpredict.cli import remote
from scripts.launch import free_port
from tests.helpers import HEADER, LINE, command, from_csv

DROP = 0


@pytest.fixture
def score(tmp_path, capfd, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    (data := tmp_path / "in.csv").write_text(f"{HEADER}\n{LINE}\n")
    return lambda url, *options: command(capfd, "score", "diabetes", data, "--url", url, *options)


@pytest.fixture
def relay(client):
    """It passes requests on to the app, after answering each of its `faults` to a POST."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            relay.paths.append(self.path)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if body and relay.faults:
                status, content = relay.faults.pop(), b"trouble"
            else:
                headers = {"Content-Type": "application/json"}
                reply = client.request(self.command, self.path, content=body, headers=headers)
                status, content = reply.status_code, reply.content
            if status != DROP:
                self.send_response_only(status)
                self.send_header("Retry-After", "0")
                self.end_headers()
                self.wfile.write(content)

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as relay:
        relay.paths, relay.faults, relay.url = [], [], f"http://127.0.0.1:{relay.server_port}"
        Thread(target=relay.serve_forever, args=[0.01], daemon=True).start()
        yield relay
        relay.shutdown()


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "127.1"])
def test_a_loopback_request_never_goes_to_a_proxy(server, relay, score, monkeypatch, host):
    monkeypatch.setenv("http_proxy", relay.url)
    assert (score(f"http://{host}:{server.port}")[0], relay.paths) == (0, [])


def test_another_host_goes_by_the_proxy_unless_no_proxy_lists_it(relay, score, monkeypatch):
    monkeypatch.setenv("http_proxy", relay.url)
    monkeypatch.setenv("no_proxy", "::1,[::1],fd00::/8,near.invalid")
    assert score("http://far.invalid")[0] == 0
    assert relay.paths[0] == "http://far.invalid/models/diabetes"
    assert remote._proxy_for(httpx.URL("http://near.invalid:8000")) is None


def test_a_socks_proxy_gives_no_traceback(relay, score, monkeypatch):
    monkeypatch.setenv("all_proxy", f"socks5://me:hunter2@127.0.0.1:{free_port()}")
    assert score(relay.url)[0] == 0
    status, _, error = score("http://far.invalid")
    assert (status, "hunter2" in error) == (2, False)


def test_no_secret_is_printed(relay, score):
    closed, there = f"127.0.0.1:{free_port()}", relay.url.removeprefix("http://")
    for arguments in (
        [f"http://{closed}", "--api-key", "hunter2\n"],
        [relay.url, "--api-key", "hunter2\nmore"],
        [f"http://me:hunter2@{closed}"],
        [f"http://me:hunter2@{there}/elsewhere"],
        [f"ftp://me:hunter2@{closed}"],
        [f"http://localhost:hunter2/x@{closed}"],
    ):
        status, out, error = score(*arguments)
        assert (status, "hunter2" in out + error) == (2, False)
    assert score(relay.url, "--api-key", "hunter2\n")[0] == 0


@pytest.mark.parametrize("fault", [429, 502, 503, 504, DROP])
def test_a_passing_fault_is_retried(relay, score, fault):
    relay.faults.append(fault)
    status, out, _ = score(relay.url)
    assert (status, relay.faults, from_csv(out)[0]["prediction"]) == (0, [], "diabetes")


@pytest.mark.parametrize(("fault", "attempts"), [(502, 6), (400, 1)])
def test_a_lasting_fault_is_reported(relay, score, fault, attempts):
    relay.faults += [fault] * 10
    status, _, error = score(relay.url)
    assert (status, str(fault) in error, len(relay.faults)) == (2, True, 10 - attempts)
