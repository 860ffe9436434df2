"""A new version on trial beside the live one, from its making to its promotion."""

import json
import time
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import log_loss

from medpredict import InputError, evaluate, load, save
from medpredict.model import promotion
from medpredict.model.predictor import Calibration, Predictor
from scripts.launch import medpredict
from tests.evaluation.cohorts import MODEL, TASK, cohort, line
from tests.helpers import command, eventually, in_process, metric

ONE, REPORT = "/predict/sepsis", "/models/sepsis/shadow"
LOWER = replace(MODEL, calibration=Calibration(-1), threshold=0.2)
PATIENT = {"marker": 0.5, "sex": "male"}
FRESH = {"connection": "close"}  # so that either worker may answer


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "models").mkdir()
    save(MODEL, tmp_path / "models/sepsis.joblib")
    return tmp_path / "models"


def patients(rows, seed=0):
    frame = cohort(rows, line(-1), seed).drop(columns="lactate")
    return frame.assign(id=[f"P{at}" for at in range(rows)])


def tensors(frame):
    kinds = {"marker": "FP64", "sex": "BYTES"}
    inputs = [
        {"name": n, "shape": [len(frame)], "datatype": k, "data": frame[n].tolist()}
        for n, k in kinds.items()
    ]
    return {"inputs": inputs}


def test_the_whole_story_on_two_workers(folder, tmp_path, capsys):
    log, rows = tmp_path / "audit.log", patients(3000, seed=1)
    cohort(2000, line(-1)).to_csv(tmp_path / "cohort.csv", index=False)
    traffic, where = rows.drop(columns="outcome"), ("--model-dir", folder)

    def everywhere(check):
        eventually(lambda: all(check() for _ in range(12)))

    def live_version():
        return client.post(ONE, json=PATIENT, headers=FRESH).json()["model_version"]

    with medpredict("--workers", "2", model_dir=folder, audit_log=log) as server:
        client = server.client
        assert client.get(REPORT).status_code == 404
        making = "recalibrate", "sepsis", tmp_path / "cohort.csv", *where, "--out", folder
        assert command(capsys, *making, "--shadow")[0] == 0
        shadow = load("sepsis", folder / "shadow")
        everywhere(lambda: client.get(REPORT, headers=FRESH).is_success)
        time.sleep(0.6)  # Each worker looks at the folder twice a second.

        for start in range(0, 2000, 250):
            body = traffic[start : start + 250].to_dict("records")
            client.post(f"{ONE}/batch", json=body, headers=FRESH).raise_for_status()
        client.post(f"{ONE}/file", content=traffic[2000:].to_csv(index=False)).raise_for_status()
        old, new = MODEL.predict(traffic), shadow.predict(traffic)
        eventually(lambda: client.get(REPORT).json()["rows"] == 3000)
        assert client.get(REPORT).json() == {
            "model": "sepsis",
            "model_version": shadow.version,
            "live_version": MODEL.version,
            "rows": 3000,
            "refused": 0,
            "skipped": 0,
            "newly_flagged": (new.positive & ~old.positive).sum(),
            "no_longer_flagged": (old.positive & ~new.positive).sum(),
            "mean_difference": pytest.approx((new.probability - old.probability).mean()),
            "mean_absolute_difference": pytest.approx(
                abs(new.probability - old.probability).mean()
            ),
        }
        assert metric(client, "shadow_rows_total", result="compared") == 3000

        outcomes = rows[["id", "outcome"]]
        against = evaluate(MODEL, outcomes, audit=log, against_shadow=True)["against"]
        assert against.pop("verdict").startswith("The shadow's risks are better")
        assert against == evaluate(MODEL, rows, against=shadow)["against"]
        gain = log_loss(rows.outcome, old.probability) - log_loss(rows.outcome, new.probability)
        assert against["log_loss_difference"]["value"] == pytest.approx(gain, abs=1e-6)
        alone = evaluate(MODEL, outcomes, audit=log, audit_version=shadow.version)
        assert alone["figures"] == evaluate(shadow, rows)["figures"]
        few = evaluate(MODEL, outcomes[:30], audit=log, against_shadow=True)
        assert "cannot yet tell" in few["against"]["verdict"]

        assert command(capsys, "promote", "sepsis", *where)[0] == 0
        everywhere(lambda: live_version() == shadow.version)
        everywhere(lambda: client.get(REPORT, headers=FRESH).status_code == 404)
        assert MODEL.version in command(capsys, "promote", "sepsis", *where, "--version", "x")[2]
        assert command(capsys, "promote", "sepsis", *where, "--version", MODEL.version)[0] == 0
        everywhere(lambda: live_version() == MODEL.version)
        assert '"error"' not in server.log
    assert load(folder / f"previous/sepsis-{shadow.version}.joblib").version == shadow.version


def replies(client):
    rows = patients(100).drop(columns="outcome")
    answers = [
        client.post(f"{ONE}?explain=true", json=PATIENT),
        client.post(ONE, json=PATIENT),
        client.post(f"{ONE}/batch", json=rows.to_dict("records")),
        client.post(f"{ONE}/file", content=rows.to_csv(index=False)),
        client.post("/v2/models/sepsis/infer", json=tensors(rows[:1])),
        client.post("/v2/models/sepsis/infer", json=tensors(rows[:97])),
    ]
    counts = metric(client, "predictions_total"), metric(client, "drift_rows_total")
    return [(each.status_code, each.content) for each in answers], counts


@pytest.mark.parametrize("is_audited", [False, True])
@pytest.mark.parametrize("kind", ["good", "narrow", "raises", "slow"])
def test_no_shadow_changes_a_reply(kind, is_audited, folder, tmp_path, monkeypatch):
    with in_process(model_dir=folder) as client:
        expected = replies(client)
    narrow = TASK.with_feature("marker", range=(1000, 2000))
    shadow = (
        replace(LOWER, task=narrow, examples={"A": PATIENT | {"marker": 1001}})
        if kind == "narrow"
        else LOWER
    )
    promotion.save_shadows([shadow], folder)
    log = tmp_path / "audit.log" if is_audited else None
    with in_process(model_dir=folder, audit_log=log) as client:
        if kind in ("raises", "slow"):
            fault = (lambda *_: 1 / 0) if kind == "raises" else (lambda *_: time.sleep(30))
            monkeypatch.setattr(Predictor, "probability", fault)  # Only a shadow calls it here.
        assert replies(client) == expected
        if kind != "slow" or is_audited:
            count = {"good": "rows", "slow": "skipped"}.get(kind, "refused")
            eventually(lambda: client.get(REPORT).json()[count] > 250)
    if log:
        parts = [json.loads(text)["shadow"] for text in log.read_text().splitlines()]
        assert [("probability" in each) for each in parts] == [kind == "good"] * 300


def test_a_caller_can_pin_a_version_and_a_canary_is_counted_apart(folder, tmp_path):
    promotion.save_shadows([LOWER], folder)
    file = patients(300).to_csv(index=False)
    with in_process(model_dir=folder, audit_log=tmp_path / "audit.log") as client:
        for model in (LOWER, MODEL):
            pin = f"?version={model.version}"
            answers = [
                client.post(ONE + pin, json=PATIENT),
                client.post(f"{ONE}/what-if{pin}", json=PATIENT),
                client.post(f"{ONE}/batch{pin}", json=[PATIENT]),
                client.post(
                    f"{ONE}/file{pin}", content=file, headers={"accept": "application/json"}
                ),
                client.post(f"/evaluate/sepsis{pin}", content=file),
                client.post(
                    f"/v2/models/sepsis/versions/{model.version}/infer",
                    json=tensors(pd.DataFrame([PATIENT])),
                ),
            ]
            assert {each.json()["model_version"] for each in answers} == {model.version}
            assert answers[0].json()["probability"] == model.predict(PATIENT).probability[0]
        refusal = client.post(f"{ONE}?version=old", json=PATIENT)
        assert refusal.status_code == 404
        assert f"{MODEL.version} (live) and {LOWER.version} (the shadow)" in refusal.text
        assert (
            metric(client, "predictions_total") == metric(client, "shadow_predictions_total") == 303
        )
    lines = [json.loads(text) for text in (tmp_path / "audit.log").read_text().splitlines()[:-1]]
    assert {(each["model_version"], "shadow" in each) for each in lines} == {
        (LOWER.version, False),
        (MODEL.version, True),
    }


def test_the_comparison_moves_in_steps(folder):
    promotion.save_shadows([LOWER], folder)
    with in_process(model_dir=folder, audit_log=folder / "audit.log") as client:
        client.post(f"{ONE}/batch", json=[PATIENT] * 49)
        assert client.get(REPORT).json()["mean_difference"] is None
        client.post(ONE, json=PATIENT)
        eventually(lambda: client.get(REPORT).json()["rows"] == 50)


@pytest.mark.parametrize(
    ("what", "task"),
    [
        ("labels", replace(TASK, labels=("well", "septic"))),
        ("units", TASK.with_feature("lactate", unit="mg/dL")),
        ("levels", TASK.with_feature("sex", levels=("male", "female"))),
        (
            "features",
            replace(TASK, features=(*TASK.features[:2], replace(TASK.features[2], name="crp"))),
        ),
    ],
)
def test_a_shadow_that_would_read_rows_otherwise_is_refused(what, task, folder):
    other = Predictor(task, MODEL.estimator, 0.3)
    with pytest.raises(InputError, match=f"must have the {what}"):
        promotion.save_shadows([other], folder)
    (folder / "shadow").mkdir()
    save(other, folder / "shadow/sepsis.joblib")
    with pytest.raises(InputError, match=f"must have the {what}"):
        promotion.promote("sepsis", folder)
    with in_process(model_dir=folder) as client:
        assert client.get(REPORT).status_code == 404
        assert metric(client, "shadow_failures_total", reason=what) == 1


def test_a_damaged_shadow_neither_stops_the_start_nor_goes_live(folder, capsys):
    (folder / "shadow").mkdir()
    (folder / "shadow/sepsis.joblib").write_bytes(b"half")
    with in_process(model_dir=folder) as client:
        assert metric(client, "shadow_failures_total", reason="unreadable") == 1
    assert command(capsys, "promote", "sepsis", "--model-dir", folder)[0] == 2
    assert load("sepsis", folder).version == MODEL.version


def test_a_promotion_that_stops_at_any_step_loses_no_model(folder, monkeypatch):
    promotion.save_shadows([LOWER], folder)
    kinds, rename = [], Path.replace

    def look_then_rename(self, target):
        kinds.append({load(path).version for path in folder.rglob("*.joblib")})
        return rename(self, target)

    monkeypatch.setattr(Path, "replace", look_then_rename)
    promotion.promote("sepsis", folder)
    kinds.append({load(path).version for path in folder.rglob("*.joblib")})
    assert kinds == [{MODEL.version, LOWER.version}] * 3


def test_the_latest_shadow_is_judged_and_what_it_refused_is_counted(folder, tmp_path):
    rows, log = patients(900), tmp_path / "audit.log"
    narrow = replace(
        LOWER,
        task=TASK.with_feature("marker", range=(-2000, 0), diagnostic_from=None),
        examples={"A": PATIENT | {"marker": -1}},
    )
    for shadow, part in ((LOWER, rows[:400]), (narrow, rows)):
        promotion.save_shadows([shadow], folder)
        with in_process(model_dir=folder, audit_log=log) as client:
            body = part.drop(columns="outcome").to_dict("records")
            client.post(f"{ONE}/batch?threshold={MODEL.threshold}", json=body).raise_for_status()
    against = evaluate(MODEL, rows[["id", "outcome"]], audit=log, against_shadow=True)["against"]
    lacking = rows[(rows.index < 400) | (rows.marker > 0)]
    assert against["model_version"] == narrow.version
    assert f"{len(lacking)} rows with {lacking.outcome.sum()} cases" in against["verdict"]
    assert json.loads(log.read_text().splitlines()[0])["shadow"]["threshold"] == MODEL.threshold
    with pytest.raises(InputError, match=f"latest shadow, {narrow.version}, scored too few"):
        evaluate(MODEL, rows[["id", "outcome"]][:400], audit=log, against_shadow=True)
