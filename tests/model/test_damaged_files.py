"""A model file that is damaged, or holds more than data, is refused."""

import os
import pickle

import joblib
import pytest

from medpredict.errors import ModelFileError
from medpredict.model.file_format import checksum
from medpredict.model.store import BUNDLED_MODELS, load
from tests.helpers import DIABETES

FILE = BUNDLED_MODELS / f"{DIABETES.name}.joblib"


@pytest.mark.parametrize("protocol", range(6))
def test_a_file_that_would_run_code_is_refused_and_nothing_runs(tmp_path, protocol):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path = tmp_path / "model"
    path.write_bytes(pickle.dumps({"format": 1, "x": Trap()}, protocol))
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
