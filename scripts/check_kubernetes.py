"""Check that a real API server admits both sets of manifests under the `restricted` policy.

    python -m scripts.check_kubernetes

It needs etcd, kube-apiserver, kubectl and openssl on the PATH. It starts its own cluster on
loopback, and does not read your kubeconfig. The cluster has no node, so no pod runs.
"""

import copy
import json
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from scripts.launch import free_port, launch

DEPLOY = Path(__file__).parents[1] / "deploy"
_START_SECONDS = 180


@dataclass
class Cluster:
    options: list[str]  # those that point kubectl at it

    def attempt(self, *arguments: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        command = ["kubectl", *self.options, *arguments]
        return subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)

    def kubectl(self, *arguments: str) -> str:
        result = self.attempt(*arguments)
        if result.returncode:
            sys.exit(result.stderr)
        return result.stdout

    def refusal(self, spec: dict[str, Any]) -> str:
        """Why a pod with this spec is not admitted, or nothing if it is."""
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "p-"}, "spec": spec}
        return self.attempt("create", "-f", "-", stdin=json.dumps(pod)).stderr


@contextmanager
def local_cluster(folder: Path) -> Iterator[Cluster]:
    token, port = secrets.token_hex(), free_port()
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    (folder / "kubeconfig").touch()
    subprocess.run(["openssl", "genrsa", "-out", "accounts.key", "2048"], cwd=folder, check=True)
    etcd = [
        "etcd",
        "--listen-client-urls=http://127.0.0.1:{port}",
        "--advertise-client-urls=http://127.0.0.1:{port}",
        f"--listen-peer-urls=http://127.0.0.1:{free_port()}",
    ]
    api_server = [
        "kube-apiserver",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",  # the default refuses a loopback address
        f"--secure-port={port}",
        "--cert-dir=.",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://127.0.0.1",
        "--service-account-key-file=accounts.key",
        "--service-account-signing-key-file=accounts.key",
        "--service-cluster-ip-range=10.0.0.0/24",
    ]
    options = [
        f"--kubeconfig={folder / 'kubeconfig'}",
        f"--cache-dir={folder / 'cache'}",
        f"--server=https://127.0.0.1:{port}",
        f"--certificate-authority={folder / 'apiserver.crt'}",
        f"--token={token}",
        "--namespace=clinic",
        "--warnings-as-errors",
    ]
    cluster, log_path = Cluster(options), folder / "api-server.log"
    with launch(etcd, ready="/health", cwd=folder) as store, log_path.open("w") as log:
        api_server.append(f"--etcd-servers={store.url}")
        with subprocess.Popen(api_server, cwd=folder, stdout=log, stderr=log) as process:
            try:
                deadline = time.monotonic() + _START_SECONDS
                while cluster.attempt("get", "--raw=/readyz").returncode:
                    if process.poll() is not None or time.monotonic() > deadline:
                        sys.exit(f"The API server did not start:\n{log_path.read_text()}")
                    time.sleep(1)
                yield cluster
            finally:
                process.kill()


def kserve_pod() -> dict[str, Any]:
    """KServe's predictor is a pod's spec with a few more keys."""
    service = yaml.safe_load((DEPLOY / "kserve/inference-service.yaml").read_text())
    predictor = service["spec"]["predictor"]
    return {key: predictor[key] for key in predictor.keys() - {"minReplicas", "maxReplicas"}}


def check_pod(cluster: Cluster, name: str, spec: dict[str, Any]) -> None:
    if refusal := cluster.refusal(spec):
        sys.exit(f"{name}: {refusal}")

    unsafe = copy.deepcopy(spec)
    unsafe["containers"][0]["securityContext"]["allowPrivilegeEscalation"] = True
    if "violates PodSecurity" not in cluster.refusal(unsafe):
        sys.exit(f"{name}: an unsafe pod was not refused, so the policy is not in force.")

    variables = {each["name"]: each for each in spec["containers"][0]["env"]}
    source = variables["MEDPREDICT_API_KEYS"]["valueFrom"]["secretKeyRef"]
    secret = json.loads(cluster.kubectl("get", "secret", source["name"], "--output=json"))
    if source["key"] not in secret["data"]:
        sys.exit(f"{name}: the documented Secret has no entry {source['key']}.")
    print(f"{name}: admitted, with its keys from the Secret. An unsafe copy is refused.")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, local_cluster(Path(folder)) as cluster:
        version = json.loads(cluster.kubectl("get", "--raw=/version"))["gitVersion"]
        print(f"Kubernetes {version}")
        policy = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
        cluster.kubectl("create", "namespace", "clinic")
        cluster.kubectl("label", "namespace", "clinic", *policy)
        cluster.kubectl("create", "serviceaccount", "default")  # no controller runs to make it
        keys = f"--from-literal=api-keys={secrets.token_hex()}"
        cluster.kubectl("create", "secret", "generic", "medpredict", keys)
        print(cluster.kubectl("apply", "-k", str(DEPLOY / "kubernetes")), end="")

        # The policy is enforced only on pods, so each is created as its controller would.
        deployment = json.loads(cluster.kubectl("get", "deployment/medpredict", "--output=json"))
        check_pod(cluster, "deploy/kubernetes", deployment["spec"]["template"]["spec"])
        check_pod(cluster, "deploy/kserve", kserve_pod())


if __name__ == "__main__":
    main()
