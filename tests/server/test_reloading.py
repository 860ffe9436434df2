"""Replacing a model's file while the service runs."""

import shutil

import pytest

from medpredict.model.store import load
from scripts.launch import medpredict
from scripts.soak import soak
from tests.helpers import PATIENT, eventually, metric

ONE = "/predict/diabetes"


def version(server):
    """On a new connection, so that any worker may answer."""
    return server.client.post(ONE, json=PATIENT, headers={"Connection": "close"}).json()[
        "model_version"
    ]


@pytest.mark.parametrize("how", ["rename", "copy", "symlink"])
def test_a_replaced_file_goes_into_service(model_dir, other_model, tmp_path, how):
    newer = shutil.copytree(other_model.parent, tmp_path / "newer")
    (link := tmp_path / "current").symlink_to(model_dir)
    with medpredict(model_dir=link) as server:
        old, new = version(server), load(other_model).version
        if how == "rename":
            (newer / "diabetes.joblib").replace(model_dir / "diabetes.joblib")
        elif how == "copy":
            shutil.copy(other_model, model_dir)
        else:
            (tmp_path / "next").symlink_to(newer)
            (tmp_path / "next").replace(link)
        eventually(lambda: metric(server.client, "model_info", version=new) == 1, seconds=3)
        assert version(server) == new != old
        assert metric(server.client, "model_info", version=old) == 0


def test_a_bad_file_leaves_the_old_model_serving(model_dir, other_model):
    with medpredict(model_dir=model_dir) as server:
        old = version(server)
        (model_dir / "diabetes.joblib").write_bytes(other_model.read_bytes()[:5000])
        eventually(lambda: metric(server.client, "reload_failures_total", model="diabetes"))
        assert version(server) == old
        assert '"event": "reload failed"' in server.log
        shutil.copy(other_model, model_dir)
        eventually(lambda: version(server) != old)


def test_under_swaps_each_answer_is_right_for_the_version_that_it_names():
    outcome = soak(seconds=6, swaps=6, connections=4)
    assert outcome.wrong == outcome.failed == 0
    assert len(outcome.versions) > 1
