"""A model that is written out as an equation builds back to the same risks."""

import io
from dataclasses import replace

import pandas as pd
import pytest

from medpredict import build, load, recalibrate, train
from medpredict.building.writing_out import as_equation
from medpredict.bundled import bundled_rows
from medpredict.model.predictor import Calibration
from medpredict.task.toml_file import parse_task, task_text
from tests.helpers import ROOT, command
from tests.training.cohorts import HEART, cohort

FRAMINGHAM = ROOT / "docs/examples/framingham.toml"


def own(**options):
    rows = cohort()
    rows["Chol (mg/dL)"] = (rows["Chol (mg/dL)"] / 220) ** 4 * 100 + 50  # so that it is skewed
    text = HEART.replace("features.stage", "features.class") + "missing_is_informative = true"
    rows = rows.rename(columns={"stage": "class"})
    return train(parse_task(text), rows, options=options), rows


def recalibrated():
    model, rows = own()
    return recalibrate(model, rows[:300], method="slope"), rows


def recalibrated_equation():
    model = replace(build(FRAMINGHAM), calibration=Calibration(0.3, 0.8))
    return model, list(model.examples.values())


@pytest.mark.parametrize(
    "case",
    [
        lambda: (load("breast-cancer"), pd.read_csv(io.BytesIO(bundled_rows("breast-cancer")))),
        own,
        lambda: own(transform="sqrt", knots=True),
        recalibrated,
        recalibrated_equation,
    ],
)
def test_an_equation_that_is_written_out_builds_back_to_the_same_risks(case):
    model, rows = case()
    copy = build(parse_task(task_text(as_equation(model))))
    extremes = model.task.ranges.T
    for X in (model.predict(rows).X, extremes):
        risks = [each.predict_matrix(X).probability for each in (model, copy)]
        assert risks[0] == pytest.approx(risks[1], abs=1e-9)
    assert copy.threshold == model.threshold
    bases = [each.predict(rows, explain=True).explanation.base[0] for each in (model, copy)]
    assert bases[0] == pytest.approx(bases[1], abs=3)  # Both start from a typical patient.


def test_the_commands_go_out_and_in_again(capsys, tmp_path):
    status, text, _ = command(capsys, "equation", "breast-cancer")
    (tmp_path / "task.toml").write_text(text)
    assert status == 0
    assert command(capsys, "build", "--task", tmp_path / "task.toml", "--out", tmp_path)[0] == 0
    assert load("breast-cancer").version in load("breast-cancer", tmp_path).card["origin"]
    assert "Only a logistic model" in command(capsys, "equation", "diabetes")[2]
