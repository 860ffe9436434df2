"""Starting the service, and what stops it from starting."""

import subprocess
import sys

import pytest

from scripts.launch import free_port, launch, medpredict
from tests.helpers import PATIENT, ROOT, run

ONE = "/predict/diabetes"


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("damage", ["truncated", "foreign"])
def test_a_bad_folder_stops_the_start_with_one_line(model_dir, damage, count):
    path = model_dir / "diabetes.joblib"
    content = {
        "truncated": path.read_bytes()[:999],
        "foreign": (model_dir / "breast-cancer.joblib").read_bytes(),
    }
    path.write_bytes(content[damage])
    result = run("serve", "--model-dir", model_dir, "--workers", count, "--port", 0)
    [line] = result.stderr.splitlines()
    assert result.returncode == 2
    assert str(path) in line


@pytest.mark.parametrize(
    ("name", "value"),
    [("API_KEYS", ""), ("API_KEYS", " , "), ("HOST", ""), ("WORKERS", "0"), ("APIKEYS", "k")],
)
def test_a_bad_setting_stops_the_start(name, value):
    result = run("serve", "--port", 0, env={f"MEDPREDICT_{name}": value})
    assert result.returncode == 2
    assert f"MEDPREDICT_{name}" in result.stderr


def test_the_variables_that_kubernetes_adds_are_not_taken_for_misspelt_settings():
    with medpredict(service_host="10.0.0.1", service_port=80, port_80_tcp_port=80) as server:
        assert server.client.get("/ready").is_success


def test_plain_uvicorn_serves_and_refuses_a_bad_folder(tmp_path):
    command = [sys.executable, "-m", "uvicorn", "app.main:app", "--http", "h11", "--port"]
    with launch([*command, "{port}"], cwd=ROOT) as server:
        offer = {"Connection": "Upgrade", "Upgrade": "h2c"}
        assert server.client.post(ONE, json=PATIENT, headers=offer).is_success
        server.client.get("/health?glucose=987654")
        assert "987654" not in server.log
    env = {"MEDPREDICT_MODEL_DIR": str(tmp_path)}
    failed = subprocess.run(
        [*command, str(free_port())], env=env, cwd=ROOT, capture_output=True, timeout=60
    )
    assert failed.returncode
    assert b"Cannot load" in failed.stderr
