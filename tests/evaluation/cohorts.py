"""A model whose risks are known, and cohorts with any truth for it."""

import numpy as np
import pandas as pd
from scipy.special import expit

from medpredict import Predictor
from medpredict.ml.logistic import Logistic
from medpredict.stats.sample import Sample
from medpredict.task.definition import Task
from medpredict.task.feature import Feature

TASK = Task(
    name="sepsis",
    labels=("well", "ill"),
    features=(
        Feature(name="marker", range=(-2000, 2000), diagnostic_from=1500),
        Feature(name="sex", levels=("female", "male")),
        Feature(name="lactate", range=(0, 30), optional=True),
    ),
)
zeros = np.zeros(3)
# Its log-odds are the marker.
ESTIMATOR = Logistic(
    *("none", zeros, zeros, np.ones(3), np.array([1.0, 0, 0]), zeros, zeros),
    level_effects=[np.empty(0), np.zeros(2), np.empty(0)],
    if_missing=zeros,
    intercept=0.0,
    importances=zeros,
)
MODEL = Predictor(TASK, ESTIMATOR, threshold=0.3)


def cohort(rows, truth=lambda frame: expit(frame.marker), seed=0, centre=-1.1, spread=1.3):
    """`truth` gives each row's real risk."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "marker": rng.normal(centre, spread, rows).round(5),
            "sex": rng.choice(["female", "male"], rows),
            "lactate": np.where(rng.random(rows) < 0.3, rng.uniform(1, 8, rows).round(1), np.nan),
        }
    )
    return frame.assign(outcome=(rng.random(rows) < truth(frame)).astype(int))


def line(intercept, slope=1):
    return lambda frame: expit(intercept + slope * frame.marker)


def cases_and_controls(cases, controls, seed=0):
    """With the prevalence of the population that they come from."""
    everyone = cohort(60_000, seed=seed, centre=-3)
    parts = everyone[everyone.outcome == 1][:cases], everyone[everyone.outcome == 0][:controls]
    return pd.concat(parts), round(everyone.outcome.mean(), 4)


def findings(result):
    return {finding["code"]: finding["message"] for finding in result["findings"]}


def censored(rows, intercept=0, slope=1, seed=0):
    frame, rng = cohort(rows, line(intercept, slope), seed), np.random.default_rng(seed + 100)
    ends, leaves = np.where(frame.outcome, rng.uniform(0, 5, rows), 9), rng.uniform(0, 9, rows)
    return frame.assign(t=np.minimum(ends, leaves), outcome=frame.outcome * (ends <= leaves))


FOLLOWED = {"time_column": "t", "horizon": 5}


def constant(risk, cases, rows, **design):
    """A sample in which every row has the same risk."""
    return Sample.of(np.full(rows, risk), (np.arange(rows) < cases).astype(int), **design)
