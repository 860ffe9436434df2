import json
import os
import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import joblib
import pytest

from medpredict import InputError, save, train
from medpredict.bundled.simulate import simulate
from medpredict.errors import ModelFileError
from medpredict.model.file_format import checksum
from medpredict.model.predictor import Calibration
from medpredict.model.store import BUNDLED_MODELS, load
from scripts.tasks import example, training_rows
from tests.helpers import BREAST, DIABETES, PATIENT, run

FORMAT_1 = Path(__file__).with_name("format-1")
FORMAT_2 = Path(__file__).with_name("format-2")
FORMAT_3 = Path(__file__).with_name("format-3")
FILE = BUNDLED_MODELS / f"{DIABETES.name}.joblib"


def test_retraining_gives_the_bundled_models(tmp_path):
    assert run("train", "--out", tmp_path).returncode == 0
    for task in (BREAST, DIABETES):
        new, old = load(task.name, tmp_path), load(task.name)
        X, _ = training_rows(task)
        assert new.estimator.predict(X) == pytest.approx(old.estimator.predict(X), abs=1e-9)
        assert new.version == old.version
        assert {**new.card, "performance": 0} == {**old.card, "performance": 0}


@pytest.mark.parametrize(
    ("task", "probability"), [(BREAST, 0.953402921111), (DIABETES, 0.826419051269)]
)
def test_files_of_format_1_open_unchanged(task, probability, tmp_path):
    """These files are frozen. If this fails, write a migration: never save them again."""
    path = FORMAT_1 / f"{task.name}.joblib"
    save(load(path), tmp_path / "again.joblib")
    for model in (load(path), load(tmp_path / "again.joblib")):
        stored = joblib.load(path)["card"]
        stored["features"] = [feature | {"levels": []} for feature in stored["features"]]
        assert model.card | stored == model.card
        assert model.version == model.card["model_version"]
        result = model.predict([example(task, "Higher risk")], explain=True)
        assert result.probability[0] == pytest.approx(probability, abs=1e-9)
        assert result.threshold == model.card["threshold"]["value"]


@pytest.mark.parametrize("name", ["categories", "forest", "recalibrated"])
def test_files_of_format_2_open_whole(name, tmp_path):
    """These files, and the answers that their release gave, are frozen too."""
    path = FORMAT_2 / f"{name}.joblib"
    then = json.loads((FORMAT_2 / "answers.json").read_text())[name]
    save(load(path), tmp_path / "again.joblib")
    for model in (load(path), load(tmp_path / "again.joblib")):
        assert model.card | joblib.load(path)["card"] == model.card
        assert (model.profile.reference == "training") == (name != "recalibrated")
        assert model.version == then["version"]
        records = model.predict(then["rows"], explain=True).records
        assert rounded_json(records) == rounded_json(then["records"])


@pytest.mark.parametrize("name", ["default", "equation", "onnx", "horizon"])
def test_files_of_format_3_open_whole(name, tmp_path):
    path = FORMAT_3 / f"{name}.joblib"
    then = json.loads((FORMAT_3 / "answers.json").read_text())[name]
    save(load(path), tmp_path / "again.joblib")
    # These two are not stored, but written from the task when the file is opened.
    gaps = then["card"].pop("missing_values").replace("_", " ").lower()
    if name in ("equation", "onnx"):
        then["card"]["purpose"] = "Estimates the probability of the outcome “disease”."
    for model in (load(path), load(tmp_path / "again.joblib")):
        assert model.card.pop("missing_values").lower() == gaps
        assert (model.version, model.card) == (then["version"], then["card"])
        records = model.predict(then["rows"], explain=True).records
        for record in records:  # Explanations have gained this key since.
            record["explanation"].pop("reference", None)
        assert rounded_json(records) == rounded_json(then["records"])


def rounded_json(records):
    """Without the wording of the warnings, which belongs to the release and not to the file."""
    text = json.dumps(records, default=vars)
    records = json.loads(text, parse_float=lambda x: round(float(x), 9))
    for record in records:
        record["warnings"] = [(each["code"], each["feature"]) for each in record["warnings"]]
    return records


def test_a_file_of_format_1_keeps_the_rules_that_were_in_the_code():
    diabetes, breast = (load(task.name, FORMAT_1) for task in (DIABETES, BREAST))
    spelt = {"plas": 200, "insu": 0} | {
        k: PATIENT[k] for k in PATIENT.keys() - {"glucose", "insulin"}
    }
    result = diabetes.predict(spelt, threshold=1)
    assert (result.prediction[0], result.missing[0]) == ("diabetes", ["insulin"])
    swapped = {**BREAST.examples["Lower risk"], "radius3": 12}
    del swapped["worst_radius"]
    assert [w.code for w in breast.predict(swapped).warnings[0]] == ["inconsistent"]


def test_the_file_owns_its_task(tmp_path):
    task = DIABETES.with_feature("glucose", unit="mg%", range=(35, 500), diagnostic_from=140)
    options = {"trees": 5}
    X, y = simulate(300, seed=1)
    y |= X[:, 1] >= 140
    mine, usual = (train(t, X, labels=y, options=options) for t in (task, DIABETES))
    assert mine.version != usual.version
    save(mine, tmp_path / "diabetes.joblib")
    opened = load("diabetes", tmp_path)
    assert opened.task == mine.task
    assert opened.predict(PATIENT).warnings[0][-1].code == "diagnostic_glucose"
    with pytest.raises(InputError, match="35 to 500 mg%"):
        opened.predict(PATIENT | {"glucose": 600})


def test_the_version_changes_with_every_part():
    model = load("breast-cancer")
    changes = [
        {"task": model.task.with_feature("mean_area", unit="px")},
        {"task": replace(model.task, labels=("b", "m"))},
        {"task": replace(model.task, features=model.task.features[::-1])},
        {"estimator": replace(model.estimator, intercept=1.0)},
        {"calibration": Calibration(0.1, 1)},
        {"threshold": 0.5},
        {"profile": replace(model.profile, ranges=model.profile.ranges * 2)},
    ]
    assert replace(model, history={}).version == model.version
    assert len({replace(model, **change).version for change in [{}, *changes]}) == len(changes) + 1


def test_bare_joblib_opens_a_file_without_our_package(tmp_path):
    code = "import sys, joblib; sys.modules['medpredict'] = None;"
    code += "print(joblib.load(sys.argv[1])['task'])"
    assert (
        subprocess.check_output([sys.executable, "-c", code, FILE], cwd=tmp_path).strip()
        == b"diabetes"
    )


@pytest.mark.parametrize("protocol", range(6))
def test_a_file_that_would_run_code_is_refused_and_nothing_runs(tmp_path, protocol):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (path := tmp_path / "model").write_bytes(pickle.dumps({"format": 1, "x": Trap()}, protocol))
    with pytest.raises(ModelFileError, match="could run code"):
        load(path)
    assert not (tmp_path / "ran").exists()


def make_a_loop(content):
    left = content["model"]["trees"]["left"]
    left["bytes"] = bytes(len(left["bytes"]))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda c: c.update(format=4), "format is 4"),
        (lambda c: c["features"].reverse(), "another order"),
        (lambda c: c["known_answer"]["probabilities"].reverse(), "does not give the answer"),
        (lambda c: c.update(threshold=2), "damaged"),
        (make_a_loop, "damaged"),
    ],
)
def test_each_check_on_load(tmp_path, change, reason):
    content = joblib.load(FILE)
    del content["checksum"]
    change(content)
    joblib.dump({**content, "checksum": checksum(content)}, tmp_path / "model")
    with pytest.raises(ModelFileError, match=reason):
        load(tmp_path / "model")


def test_one_changed_bit_or_a_cut_is_noticed(tmp_path):
    raw = bytearray(FILE.read_bytes())
    (tmp_path / "cut").write_bytes(raw[:-100])
    raw[len(raw) // 2] ^= 1
    (tmp_path / "changed").write_bytes(raw)
    for name, reason in (("cut", "cut short"), ("changed", "checksum"), ("absent", "No such file")):
        with pytest.raises(ModelFileError, match=reason):
            load(tmp_path / name)


def test_a_list_that_repeats_itself_by_reference_is_refused(tmp_path):
    nest = [1]
    for _ in range(60):
        nest = [nest, nest]
    (tmp_path / "model").write_bytes(pickle.dumps({"format": 1, "checksum": "", "x": nest}, 4))
    with pytest.raises(ModelFileError, match="more parts"):
        load(tmp_path / "model")
