"""A model file holds the whole model, and its version follows every part."""

import re
import subprocess
import sys
from dataclasses import replace

import joblib
import pytest

from medpredict import InputError, save, train
from medpredict.bundled.simulate import simulate
from medpredict.model import file_format
from medpredict.model.predictor import Calibration
from medpredict.model.store import BUNDLED_MODELS, load
from scripts.tasks import training_rows
from tests.helpers import BREAST, DIABETES, PATIENT, run

FILE = BUNDLED_MODELS / f"{DIABETES.name}.joblib"


def test_retraining_gives_the_bundled_models(tmp_path):
    assert run("train", "--out", tmp_path).returncode == 0
    for task in (BREAST, DIABETES):
        new, old = load(task.name, tmp_path), load(task.name)
        X, _ = training_rows(task)
        assert new.estimator.predict(X) == pytest.approx(old.estimator.predict(X), abs=1e-9)
        assert new.version == old.version
        assert {**new.card, "performance": 0} == {**old.card, "performance": 0}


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
    versions = {replace(model, **change).version for change in changes}
    assert len(versions - {model.version}) == len(changes)


def test_bare_joblib_opens_a_file_without_our_package(tmp_path):
    code = "import sys, joblib; sys.modules['medpredict'] = None;"
    code += "print(joblib.load(sys.argv[1])['task'])"
    printed = subprocess.check_output([sys.executable, "-c", code, FILE], cwd=tmp_path)
    assert printed.strip() == b"diabetes"


def test_the_docstring_of_the_format_lists_every_key():
    listed = re.findall(r"^    (\w+)  ", file_format.__doc__, re.MULTILINE)
    assert set(listed) == set(joblib.load(FILE))
