import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Event

import kubernetes_validate
import pytest
import yaml

from scripts.launch import free_port, launch, medpredict
from tests.helpers import PATIENT, ROOT, program

FOLDER = ROOT / "deploy" / "kubernetes"
MANIFESTS = {path.name: yaml.safe_load(path.read_text()) for path in FOLDER.glob("*.yaml")}
KUSTOMIZATION = MANIFESTS.pop("kustomization.yaml")
POD = MANIFESTS["deployment.yaml"]["spec"]["template"]["spec"]
SETTINGS = {
    e["name"].removeprefix("MEDPREDICT_").lower(): e["value"] for e in POD["containers"][0]["env"]
}

NGINX = """
daemon off; pid {folder}/nginx.pid; error_log stderr;
events {{}}
http {{
  access_log off;
  client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
  uwsgi_temp_path {folder}; scgi_temp_path {folder};
  upstream replicas {{ {servers} keepalive 8; }}
  server {{
    listen 127.0.0.1:{port};
    location / {{
      proxy_pass http://replicas; proxy_http_version 1.1; proxy_set_header Connection "";
      proxy_next_upstream off;  # a retry would hide a failure
    }}
  }}
}}
"""


@pytest.mark.parametrize("name", MANIFESTS)
def test_manifests_fit_their_schemas(name):
    assert name in KUSTOMIZATION["resources"]
    assert kubernetes_validate.validate(MANIFESTS[name], "1.33", strict=True)


def test_the_grace_period_covers_the_drain():
    assert (
        int(SETTINGS["drain_delay"]) + int(SETTINGS["shutdown_timeout"])
        < POD["terminationGracePeriodSeconds"]
    )


def test_no_request_fails_while_two_replicas_restart_behind_nginx(tmp_path):
    nginx, config, port = program("nginx"), tmp_path / "nginx.conf", free_port()
    command, done = [nginx, "-e", "stderr", "-c", config], Event()

    def route_to(replicas, *, reload=True):
        servers = "".join(f"server 127.0.0.1:{replica.port};" for replica in replicas)
        config.write_text(NGINX.format(folder=tmp_path, servers=servers, port=port))
        if reload:
            subprocess.run([*command, "-s", "reload"], check=True, capture_output=True)

    def keep_asking(client):
        statuses, deadline = Counter(), time.monotonic() + 60
        while not done.is_set() and time.monotonic() < deadline:
            # nginx drops its own idle client connections when it reloads, so keep none.
            statuses[
                client.post(
                    "/predict/diabetes", json=PATIENT, headers={"Connection": "close"}
                ).status_code
            ] += 1
        return statuses

    with ExitStack() as stack:
        replicas = [stack.enter_context(medpredict(**SETTINGS)) for _ in range(2)]
        route_to(replicas, reload=False)
        proxy = stack.enter_context(launch(command, port=port))
        pool = stack.enter_context(ThreadPoolExecutor())
        stack.callback(done.set)
        callers = [pool.submit(keep_asking, proxy.client) for _ in range(4)]
        for _ in range(2):
            old = replicas.pop(0)
            old.process.terminate()
            time.sleep(1.5)  # as in Kubernetes, the proxy hears of it only after the signal
            route_to(replicas)
            assert old.process.wait(30) == 0
            replicas.append(stack.enter_context(medpredict(port=old.port, **SETTINGS)))
            route_to(replicas)
            time.sleep(0.5)
        done.set()
        statuses = sum((caller.result() for caller in callers), Counter())
    assert list(statuses) == [200]
