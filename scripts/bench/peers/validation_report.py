"""Validate a model as an analyst would: python validation_report.py MODEL IN OUT.html.

It gives discrimination, calibration and net benefit, with two plots, and prints the AUC.
"""

import io
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import statsmodels.api as sm
from dcurves import dca
from matplotlib.figure import Figure
from sklearn.metrics import brier_score_loss, roc_auc_score

if __name__ == "__main__":
    model, table = joblib.load(sys.argv[1]), pd.read_csv(sys.argv[2])
    y = (table["outcome"] == "diabetes").astype(int)
    X = table.iloc[:, :8].to_numpy()
    risk = model.predict_proba(X)[:, 1].clip(1e-6, 1 - 1e-6)
    log_odds, binomial = np.log(risk / (1 - risk)), sm.families.Binomial()
    slope = sm.GLM(y, sm.add_constant(log_odds), binomial).fit()
    intercept = sm.GLM(y, np.ones(len(y)), binomial, offset=log_odds).fit()
    figures = {"auc": roc_auc_score(y, risk), "brier": brier_score_loss(y, risk)}

    rows = pd.DataFrame({"y": y, "risk": risk})
    benefit = dca(rows, "y", ["risk"], np.arange(1, 100) / 100)
    tenths = rows.groupby(pd.qcut(risk, 10, duplicates="drop")).mean()
    figure, svg = Figure(), io.StringIO()
    calibration, decision = figure.subplots(1, 2)
    calibration.plot(tenths["risk"], tenths["y"])
    for _, curve in benefit.groupby("model"):
        decision.plot(curve["threshold"], curve["net_benefit"])
    figure.savefig(svg, format="svg")

    tables = pd.DataFrame([figures]), slope.conf_int(), intercept.conf_int(), tenths
    Path(sys.argv[3]).write_text("".join(each.to_html() for each in tables) + svg.getvalue())
    print(figures["auc"])
