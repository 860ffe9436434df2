"""Drift in the inputs, as the service and the score command report it."""

import httpx
import pytest

from medpredict.bundled.simulate import simulate
from medpredict.model.store import load
from scripts.launch import medpredict
from tests.helpers import (
    DIABETES,
    LINE,
    ROOT,
    as_csv,
    eventually,
    in_process,
    listed,
    metric,
    run,
)

ONE, DRIFT = "/predict/diabetes", "/models/diabetes/drift"
X = simulate(400, seed=1)[0]
FASTING = X * [1, 0.8, 1, 1, 1, 1, 1, 1]


@pytest.mark.parametrize(("rows", "names"), [(X, []), (FASTING, ["glucose"])])
def test_a_file_reports_its_shifted_features(client, rows, names):
    text = as_csv([DIABETES.names, *listed(rows)])
    scored = client.post(f"{ONE}/file", content=text)
    assert scored.headers["X-Shifted-Features"] == "".join(names)
    scored = client.post(f"{ONE}/file", content=text, headers={"Accept": "application/json"})
    assert [shift["feature"] for shift in scored.json()["shifted"]] == names
    notes = run("score", "diabetes", "-", input=text).stderr
    assert ("glucose is lower" in notes) == bool(names)


def test_the_counts_move_in_steps_and_start_again_with_a_new_version(model_dir, other_model):
    with in_process(model_dir=model_dir) as client:
        seen = []
        for row in listed(FASTING[:60]):
            client.post(ONE, json={"features": row})
            seen.append(client.get(DRIFT).json()["rows"])
        assert seen == [0] * 49 + [50] * 11
        assert metric(client, "drift_values_total", feature="age") == 50
        client.post(f"{ONE}/batch", json=listed(FASTING[60:]))
        drift = client.get(DRIFT).json()
        assert drift["rows"] == 400
        assert [shift["feature"] for shift in drift["shifted"]] == ["glucose"]
        assert metric(client, "feature_shifted") == 1
        assert metric(client, "feature_shifted", feature="glucose") == 1

        (model_dir / "diabetes.joblib").write_bytes(other_model.read_bytes())
        eventually(lambda: client.get(DRIFT).json()["model_version"] != drift["model_version"])
        assert client.get(DRIFT).json()["rows"] == 0


def test_a_dead_workers_drift_counts_last_until_a_swap_and_do_not_come_back(model_dir, other_model):
    path = model_dir / "diabetes.joblib"
    with medpredict(workers=2, model_dir=model_dir) as server:

        def put_in_service(content):
            path.write_bytes(content)
            version = load(path).version
            eventually(lambda: metric(server.client, "model_info", version=version) == 2)

        original = path.read_bytes()
        eventually(lambda: metric(server.client, "model_info", model="diabetes") == 2, seconds=60)
        server.client.post(f"{ONE}/batch", json=listed(FASTING))
        eventually(lambda: httpx.get(server.url + DRIFT).json()["rows"] == 400)
        server.client.get(DRIFT, headers={"Connection": "close"})
        dead = server.workers
        for worker in dead:
            worker.kill()
        eventually(lambda: not any(worker.is_running() for worker in dead))
        eventually(lambda: metric(server.client, "model_info", model="diabetes") == 2, seconds=60)
        assert server.client.get(DRIFT).json()["rows"] == 400

        put_in_service(other_model.read_bytes())
        put_in_service(original)
        assert server.client.get(DRIFT).json()["rows"] == 0
        assert metric(server.client, "predictions_total") == 400


def test_a_model_of_format_1_says_that_it_cannot_tell():
    folder = ROOT / "tests/model/format-1"
    with in_process(model_dir=folder) as client:
        client.post(f"{ONE}/batch", json=listed(FASTING))
        drift = client.get(DRIFT).json()
        assert drift["rows"] == metric(client, "drift_rows_total") == 400
    assert drift["shifted"] is None
    assert "cannot tell" in drift["message"]
    assert "cannot tell" in run("score", "diabetes", "-", "--model-dir", folder, input=LINE).stderr
