"""The finding that the patients differ from the reference population."""

import numpy as np

from medpredict import evaluate, recalibrate, train
from tests.evaluation.cohorts import (
    TASK,
    cohort,
    findings,
)


def test_the_median_of_grades_is_a_grade():
    task = TASK.with_feature("lactate", optional=False)
    usual, later = (cohort(1000, seed=seed) for seed in (1, 2))
    model = train(task, usual.assign(lactate=np.repeat([1, 2, 3], [150, 200, 650])))
    shifted = findings(evaluate(model, later.assign(lactate=np.repeat([2, 3], [750, 250]))))[
        "shifted"
    ]
    assert shifted == "lactate is lower than in training: median about 2, against 3."


def test_drift_names_the_level_that_changed_and_the_reference():
    task = TASK.with_feature("sex", levels=("female", "male", "other"))
    usual = cohort(4000)
    usual.loc[:319, "sex"] = "other"
    later = cohort(4000, seed=1)
    later.loc[:7, "sex"] = "other"
    model = train(task, usual)
    said = "sex is other less often than in training: 0.2% of rows, against 8%."
    assert findings(evaluate(model, later))["shifted"] == said
    message = findings(evaluate(recalibrate(model, later), usual))["shifted"]
    assert "more often than in the rows that it was recalibrated on: 8%" in message
