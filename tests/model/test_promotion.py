"""Promotion repairs a damaged live file. tests/server/test_shadow.py has the shadow in service."""

from dataclasses import replace

import pytest

from medpredict import load
from medpredict.model.promotion import save_shadows
from tests.helpers import command

LIVE = load("diabetes")
SHADOW = replace(LIVE, threshold=0.5)


@pytest.fixture
def promote(model_dir, capsys):
    """Save a shadow, and give a function that runs the command and returns its status."""
    save_shadows([SHADOW], model_dir)

    def run(*options):
        return command(capsys, "promote", "diabetes", "--model-dir", model_dir, *options)[0]

    return run


def test_a_shadow_replaces_a_damaged_live_file_which_is_kept(promote, model_dir):
    (model_dir / "diabetes.joblib").write_bytes(b"half")
    assert promote() == 0
    assert load("diabetes", model_dir).version == SHADOW.version
    assert [path.read_bytes() for path in (model_dir / "previous").iterdir()] == [b"half"]


def test_a_previous_version_replaces_a_damaged_live_file(promote, model_dir):
    promote()
    (model_dir / "diabetes.joblib").write_bytes(b"half")
    assert promote("--version", LIVE.version) == 0
    assert load("diabetes", model_dir).version == LIVE.version


def test_the_shadow_of_a_retired_model_is_not_promoted(promote, model_dir):
    (model_dir / "diabetes.joblib").unlink()
    assert promote() == 2
    assert not (model_dir / "diabetes.joblib").exists()


def test_a_shadow_in_a_new_folder_gets_the_bundled_models_as_the_live_ones(tmp_path):
    installed = save_shadows([SHADOW], tmp_path / "new")
    assert list(installed.copied) == ["breast-cancer", "diabetes"]
    assert load("diabetes", tmp_path / "new").version == LIVE.version
    assert load(installed.saved["diabetes"]).version == SHADOW.version
