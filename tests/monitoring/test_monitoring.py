"""Drift over HTTP, Prometheus, and the logs of several workers."""

import json
import stat
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import httpx
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from medpredict.bundled.simulate import simulate
from medpredict.model.store import load
from medpredict.monitoring.drift import DriftCounter
from medpredict.monitoring.metrics import Metrics, render
from scripts.launch import launch, medpredict
from tests.helpers import (
    DIABETES,
    LINE,
    ROOT,
    ROW,
    as_csv,
    eventually,
    in_process,
    listed,
    metric,
    program,
    run,
)

ONE, DRIFT = "/predict/diabetes", "/models/diabetes/drift"
ALERTS = ROOT / "deploy/prometheus"
X = simulate(400, seed=1)[0]
FASTING = X * [1, 0.8, 1, 1, 1, 1, 1, 1]


def test_a_file_reports_its_shifted_features(client, tmp_path):
    for rows, names in ((X, []), (FASTING, ["glucose"])):
        text = as_csv([DIABETES.names, *listed(rows)])
        assert client.post(f"{ONE}/file", content=text).headers["X-Shifted-Features"] == "".join(
            names
        )
        shifted = client.post(
            f"{ONE}/file", content=text, headers={"Accept": "application/json"}
        ).json()["shifted"]
        assert [shift["feature"] for shift in shifted] == names
        assert ("glucose is lower" in run("score", "diabetes", "-", input=text).stderr) == bool(
            names
        )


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
        assert (drift["rows"], [shift["feature"] for shift in drift["shifted"]]) == (
            400,
            ["glucose"],
        )
        assert (
            metric(client, "feature_shifted")
            == metric(client, "feature_shifted", feature="glucose")
            == 1
        )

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


def alert_fires(model, rows):
    """The rule of alerts.yml, worked out from the series that a scrape would give."""
    counter = DriftCounter(model)
    counter.add(rows)
    counts = counter.counters()
    gauges, distances = counter.gauges(counts), Counter()
    for (name, *labels), count in counts.items():
        if name == "drift_values":
            share = gauges["training_share", *labels]
            distances[tuple(labels[:-1])] += abs(count / len(rows) - share) / 2
    return any(
        distance > max(0.15, gauges["chance_distance", *labels])
        or gauges["feature_shifted", *labels]
        for labels, distance in distances.items()
    )


def test_after_a_recalibration_on_100_rows_only_real_drift_raises_the_alert():
    model, population = load("diabetes"), DIABETES.mark_missing(simulate(120_000, seed=2)[0])
    false_alarms = found = 0
    for rows in population.reshape(200, 600, -1):
        profile = model.profile.recalibrated_on(DIABETES, rows[:100], rows[:100])
        adapted = replace(model, profile=profile)
        false_alarms += alert_fires(adapted, rows[100:])
        found += alert_fires(adapted, rows[100:] * [1, 0.8, 1, 1, 1, 1, 1, 1])
    assert false_alarms <= 10
    assert found >= 190


def test_a_model_of_format_1_says_that_it_cannot_tell():
    folder = ROOT / "tests/model/format-1"
    with in_process(model_dir=folder) as client:
        client.post(f"{ONE}/batch", json=listed(FASTING))
        drift = client.get(DRIFT).json()
        assert (drift["rows"], drift["shifted"], metric(client, "drift_rows_total")) == (
            400,
            None,
            400,
        )
    assert "cannot tell" in drift["message"]
    assert "cannot tell" in run("score", "diabetes", "-", "--model-dir", folder, input=LINE).stderr


def test_latency_buckets_are_cumulative_and_include_their_bound():
    metrics = Metrics()
    for seconds in (0.0001, 0.001, 0.002, 3, 60):
        metrics.count_request("/x", 200, seconds)
    text = render(metrics.totals(), with_process=False).decode()
    [family] = (f for f in text_string_to_metric_families(text) if f.type == "histogram")
    *buckets, count, total = (sample.value for sample in family.samples)
    assert buckets == [1, 2, 3, 3, 3, 3, 3, 3, 3, 3, 4, 5]
    assert (count, total) == (5, pytest.approx(63.0031))


def test_the_alert_rules_pass_their_tests():
    subprocess.run([program("promtool"), "test", "rules", ALERTS / "alerts.test.yml"], check=True)


def test_a_real_prometheus_scrapes_two_workers_and_sees_the_drift(tmp_path):
    prometheus = program("prometheus")
    with medpredict(workers=2) as server:
        eventually(lambda: metric(server.client, "model_info", model="diabetes") == 2)
        scrape = {"job_name": "x", "static_configs": [{"targets": [f"127.0.0.1:{server.port}"]}]}
        config = {
            "global": {"scrape_interval": "1s"},
            "rule_files": [str(ALERTS / "alerts.yml")],
            "scrape_configs": [scrape],
        }
        (tmp_path / "config.yml").write_text(yaml.safe_dump(config))
        for resting in server.workers:  # so that each of them answers one
            resting.suspend()
            httpx.post(f"{server.url}{ONE}/batch", json=listed(FASTING)).raise_for_status()
            eventually(lambda: httpx.get(server.url + DRIFT).json()["rows"])
            resting.resume()
        command = [prometheus, "--config.file=config.yml", "--web.listen-address=127.0.0.1:{port}"]
        with launch(
            [*command, "--storage.tsdb.path=data"], ready="/-/ready", cwd=tmp_path
        ) as monitor:

            def query(expression):
                found = monitor.client.get("/api/v1/query", params={"query": expression}).json()
                return [
                    (each["metric"].get("feature"), each["value"][1])
                    for each in found["data"]["result"]
                ]

            eventually(
                lambda: query("sum(medpredict_drift_rows_total)") == [(None, "800")], seconds=30
            )
            assert query("medpredict_feature_shifted == 1") == [("glucose", "1")]


def lines_of(path):
    return list(map(json.loads, path.read_text().splitlines()))


def test_the_audit_log_stays_whole_and_private_with_two_workers_and_a_rotation(tmp_path):
    path = tmp_path / "audit.log"
    with medpredict(workers=2, audit_log=path, access_log=True, api_keys="secret") as server:

        def ask(number):
            if number == 20:
                path.rename(tmp_path / "audit.log.1")
                path.touch(0o644)
            headers = {"Connection": "close", "X-API-Key": "secret"}
            server.client.post(f"{ONE}/batch", json=[ROW] * 500, headers=headers).raise_for_status()

        with ThreadPoolExecutor(6) as pool:
            list(pool.map(ask, range(40)))
        access = [line for line in map(json.loads, server.log.splitlines()) if line.get("rows")]
        assert "secret" not in server.log
    files = list(tmp_path.iterdir())
    assert sum(len(lines_of(file)) for file in files) == 20_000
    assert [stat.S_IMODE(file.stat().st_mode) for file in files] == [0o600, 0o600]
    last = lines_of(path)[-1]
    assert (access[0]["rows"], access[0]["version"], access[0]["caller"]) == (
        500,
        last["model_version"],
        last["caller"],
    )


def test_the_service_starts_without_importing_prometheus_client():
    code = "import sys, medpredict.server.workers; medpredict.create_app(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "prometheus_client" not in modules
