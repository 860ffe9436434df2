"""The metrics as Prometheus sees them, and the alert rules."""

import subprocess
import sys
from collections import Counter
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
    ROOT,
    eventually,
    listed,
    metric,
    program,
)

ONE, DRIFT = "/predict/diabetes", "/models/diabetes/drift"
ALERTS = ROOT / "deploy/prometheus"
X = simulate(400, seed=1)[0]
FASTING = X * [1, 0.8, 1, 1, 1, 1, 1, 1]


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


def test_the_service_starts_without_importing_prometheus_client():
    code = "import sys, medpredict.server.workers; medpredict.create_app(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "prometheus_client" not in modules
