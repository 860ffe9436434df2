import os
import pickle
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pytest

from app import artifact, service
from app.artifact.plain import checksum
from app.errors import ModelFileError
from tests.helpers import BREAST, DIABETES, bundled_model, bundled_rows, run

FILE = artifact.path_in(None, DIABETES)


def test_retraining_gives_the_bundled_models(tmp_path):
    assert run("train", "--out", tmp_path).returncode == 0
    for task in (BREAST, DIABETES):
        new, old = artifact.load(artifact.path_in(tmp_path, task), task), bundled_model(task)
        X, _ = bundled_rows(task)
        assert new.model.predict(X) == pytest.approx(old.model.predict(X), abs=1e-9)
        assert new.version == old.version
        assert {**new.card, "performance": 0} == {**old.card, "performance": 0}


@pytest.mark.parametrize(
    ("task", "probability"), [(BREAST, 0.953402921111), (DIABETES, 0.826419051269)]
)
def test_files_of_format_1_still_open(task, probability):
    """These files are frozen. If this fails, write a migration: never save them again."""
    model = artifact.load(artifact.path_in(Path(__file__).with_name("format-1"), task), task)
    row = np.array([task.examples["Higher risk"]], float)
    scores = service.score(model, row, service.Options(explain=True))
    assert scores.probability[0] == pytest.approx(probability, abs=1e-9)
    assert model.card.keys() == bundled_model(task).card.keys()


def test_bare_joblib_opens_a_file_without_our_package(tmp_path):
    code = "import sys, joblib; sys.modules['app'] = None; print(joblib.load(sys.argv[1])['task'])"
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
        artifact.load(path, DIABETES)
    assert not (tmp_path / "ran").exists()


def make_a_loop(content):
    left = content["model"]["trees"]["left"]
    left["bytes"] = bytes(len(left["bytes"]))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda c: c.update(format=2), "format is 2"),
        (lambda c: c.update(task="breast-cancer"), "holds a breast-cancer model"),
        (lambda c: c["features"].reverse(), "another order"),
        (lambda c: c["known_answer"]["probabilities"].reverse(), "does not give the answer"),
        (lambda c: c["card"].pop("threshold"), "damaged"),
        (make_a_loop, "damaged"),
    ],
)
def test_each_check_on_load(tmp_path, change, reason):
    content = joblib.load(FILE)
    del content["checksum"]
    change(content)
    joblib.dump({**content, "checksum": checksum(content)}, tmp_path / "model")
    with pytest.raises(ModelFileError, match=reason):
        artifact.load(tmp_path / "model", DIABETES)


def test_one_changed_bit_or_a_cut_is_noticed(tmp_path):
    raw = bytearray(FILE.read_bytes())
    (tmp_path / "cut").write_bytes(raw[:-100])
    raw[len(raw) // 2] ^= 1
    (tmp_path / "changed").write_bytes(raw)
    for name, reason in (("cut", "cut short"), ("changed", "checksum"), ("absent", "No such file")):
        with pytest.raises(ModelFileError, match=reason):
            artifact.load(tmp_path / name, DIABETES)


def test_a_list_that_repeats_itself_by_reference_is_refused(tmp_path):
    nest = [1]
    for _ in range(60):
        nest = [nest, nest]
    (tmp_path / "model").write_bytes(pickle.dumps({"format": 1, "checksum": "", "x": nest}, 4))
    with pytest.raises(ModelFileError, match="more parts"):
        artifact.load(tmp_path / "model", DIABETES)
