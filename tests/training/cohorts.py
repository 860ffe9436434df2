"""Simulated cohorts, and a task for one of them."""

import numpy as np
import pandas as pd
from scipy.special import expit

N = 400


ANSWERS = "--positive-label=1", "--features=all", "--group-column="


HEART = """
name = "heart"
labels = ["no_disease", "disease"]
label_column = "CHD"
[features.age]
range = [18, 110]
[features.smoking]
levels = ["none", "former", "current"]
optional = true
[features.stage]
levels = [1, 2, 3]
[features.chol]
unit = "mg/dL"
range = [50, 700]
optional = true
"""


def cohort(n=400):
    rng = np.random.default_rng(0)
    age, smoking, stage = rng.integers(30, 84, n), rng.integers(3, size=n), rng.integers(1, 4, n)
    risk = expit((age - 65) / 8 + 1.5 * (smoking == 2))
    return pd.DataFrame(
        {
            "Patient ID": [f"P{i}" for i in range(n)],
            "seq": range(n),
            "seen": [f"2020-01-{1 + i % 28:02}" for i in range(n)],
            "remark": [f"remark {i}" for i in range(n)],
            "site": "A",
            "Age": age,
            "smoking": pd.Series(np.array(["none", "former", "current"])[smoking]).mask(
                rng.random(n) < 0.1
            ),
            "stage": stage,
            "Chol (mg/dL)": pd.Series(rng.normal(220, 30, n).round(1)).mask(rng.random(n) < 0.2),
            "2h test": rng.normal(size=n).round(2),
            "CHD": (rng.random(n) < risk).astype(int),
        }
    )
