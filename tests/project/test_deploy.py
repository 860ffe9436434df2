import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from threading import Event

import kubernetes_validate
import pytest
import yaml

from medpredict import Settings, __version__
from scripts.launch import free_port, launch, medpredict
from tests.clients.nginx import MAIN, behind_nginx
from tests.helpers import PATIENT, ROOT, program

FOLDER = ROOT / "deploy" / "kubernetes"
MANIFESTS = {path.name: yaml.safe_load(path.read_text()) for path in FOLDER.glob("*.yaml")}
KUSTOMIZATION = MANIFESTS.pop("kustomization.yaml")
POD = MANIFESTS["deployment.yaml"]["spec"]["template"]["spec"]
SETTINGS = {
    e["name"].removeprefix("MEDPREDICT_").lower(): e["value"]
    for e in POD["containers"][0]["env"]
    if "value" in e
}
KSERVE_FILE = ROOT / "deploy" / "kserve" / "inference-service.yaml"
KSERVE = yaml.safe_load(KSERVE_FILE.read_text())["spec"]["predictor"]

REPLICAS = """
  upstream replicas {{ {servers} keepalive 8; }}
  server {{
    listen 127.0.0.1:{port};
    location / {{
      proxy_pass http://replicas; proxy_http_version 1.1; proxy_set_header Connection "";
      proxy_next_upstream off;  # a retry would hide a failure
    }}
  }}
"""


@pytest.mark.parametrize("name", MANIFESTS)
def test_manifests_fit_their_schemas(name):
    assert name in KUSTOMIZATION["resources"]
    assert kubernetes_validate.validate(MANIFESTS[name], "1.33", strict=True)


@pytest.mark.parametrize("pod", [POD, KSERVE], ids=["kubernetes", "kserve"])
def test_a_pod_needs_its_keys_from_the_documented_secret(pod):
    source = {"secretKeyRef": {"name": "medpredict", "key": "api-keys"}}
    assert {"name": "MEDPREDICT_API_KEYS", "valueFrom": source} in pod["containers"][0]["env"]
    command = "kubectl create secret generic medpredict --from-literal=api-keys="
    assert command in (ROOT / "docs/deployment.md").read_text()


def test_the_grace_period_covers_the_drain():
    assert (
        int(SETTINGS["drain_delay"]) + int(SETTINGS["shutdown_timeout"])
        < POD["terminationGracePeriodSeconds"]
    )


def test_compose_passes_on_the_key_and_the_origins():
    service = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]["medpredict"]
    passed_on = {name for name, value in service["environment"].items() if value is None}
    assert {"MEDPREDICT_API_KEY", "MEDPREDICT_API_KEYS", "MEDPREDICT_CORS_ORIGINS"} <= passed_on


def test_the_kserve_manifest_keeps_the_rules_of_knative():
    assert "terminationGracePeriodSeconds" not in KSERVE
    assert KSERVE["minReplicas"] < KSERVE["maxReplicas"]
    for name in ("readinessProbe", "livenessProbe"):
        probe = KSERVE["containers"][0][name]
        assert probe["periodSeconds"] > probe["timeoutSeconds"] > 0


def test_the_image_tags_are_this_version():
    assert KUSTOMIZATION["images"][0]["newTag"] == __version__
    assert KSERVE["containers"][0]["image"].endswith(f":{__version__}")


def test_the_nginx_example_has_a_prefix_and_the_body_limit_of_the_service(server, tmp_path):
    with behind_nginx(server, tmp_path) as proxy:
        assert proxy.client.post("/risk/predict/diabetes", json=PATIENT).status_code == 200
        assert proxy.client.get("/risk").headers["location"] == "/risk/"
        assert proxy.client.get("/health").status_code == 404
        with closing(HTTPConnection("127.0.0.1", proxy.port, timeout=10)) as connection:
            too_long = {"Content-Length": Settings().max_file_bytes + 1}
            connection.request("POST", "/risk/predict/diabetes/file", headers=too_long)
            refusal = connection.getresponse()
            assert (refusal.status, b"nginx" in refusal.read()) == (413, True)


def test_no_request_fails_while_two_replicas_restart_behind_nginx(tmp_path):
    nginx, config, port = program("nginx"), tmp_path / "nginx.conf", free_port()
    command, done = [nginx, "-e", "stderr", "-c", config], Event()

    def route_to(replicas, *, reload=True):
        servers = "".join(f"server 127.0.0.1:{replica.port};" for replica in replicas)
        example = REPLICAS.format(servers=servers, port=port)
        config.write_text(MAIN.format(folder=tmp_path, example=example))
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
