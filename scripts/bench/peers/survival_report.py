"""Validate 5-year risks as an analyst would, and print the AUC: python survival_report.py IN."""

import sys

import numpy as np
import pandas as pd
from dcurves import dca
from sksurv.metrics import brier_score, cumulative_dynamic_auc
from sksurv.nonparametric import kaplan_meier_estimator
from sksurv.util import Surv

if __name__ == "__main__":
    rows = pd.read_csv(sys.argv[1])
    y = Surv.from_arrays(rows["outcome"] == 1, rows["years"])
    brier_score(y, y, 1 - rows["risk"], 5)
    for _, tenth in rows.groupby(pd.qcut(rows["risk"], 10)):
        kaplan_meier_estimator(tenth["outcome"] == 1, tenth["years"])
    dca(rows, "outcome", ["risk"], np.arange(1, 100) / 100, time=5, time_to_outcome_col="years")
    [auc], _ = cumulative_dynamic_auc(y, y, rows["risk"], [5])
    print(auc)
