"""A small cohort, and the steps from it to a draft and a model."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from medpredict import train
from medpredict.task.toml_file import parse_task
from tests.helpers import command
from tests.training.cohorts import ANSWERS, N


@pytest.fixture
def rows():
    rng = np.random.default_rng(1)
    age, marker = rng.integers(30, 85, N), rng.normal(5, 1, N).round(2)
    gout = rng.random(N) < expit((age - 60) / 10 + marker - 5)
    return pd.DataFrame({"age": age, "marker": marker, "gout": gout.astype(int)})


@pytest.fixture
def ask(capsys, tmp_path):
    """The task and the decisions, or None and the listing with its questions."""

    def run(rows, *options, **saving):
        rows.to_csv(tmp_path / "rows.csv", index=False, **saving)
        status, text, said = command(capsys, "task", "--data", tmp_path / "rows.csv", *options)
        assert (status, bool(text)) in [(0, True), (2, False)]
        return parse_task(text) if text else None, " ".join(said.split())

    return run


@pytest.fixture
def draft(ask):
    """The same, with the usual answer to each question that the options leave open."""

    def run(rows, *options, label="gout", **saving):
        usual = [each for each in ANSWERS if each.split("=")[0] not in str(options)]
        return ask(rows, f"--label-column={label}", *usual, *options, **saving)

    return run


@pytest.fixture
def fit(tmp_path):
    return lambda task, **options: train(task, tmp_path / "rows.csv", **options)
