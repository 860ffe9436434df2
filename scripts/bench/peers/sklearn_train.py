"""The fits of `train`, on every core: python sklearn_train.py splines|forest IN OUT.

They are the cross-validation, the model itself and the bootstrap refits. OUT gets the AUC.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer

if __name__ == "__main__":
    table = pd.read_csv(sys.argv[2])
    X, y = table.iloc[:, :8].to_numpy(), (table["outcome"] == "diabetes").to_numpy()
    n = len(table)
    model = RandomForestClassifier(200, max_depth=10, max_features=4, min_samples_leaf=n // 100)
    if sys.argv[1] == "splines":
        tuned = LogisticRegressionCV(Cs=8, cv=3, scoring="neg_log_loss", max_iter=300)
        splines = SplineTransformer(n_knots=4, knots="quantile")
        model = make_pipeline(SimpleImputer(strategy="median"), splines, tuned)

    def fit(fitted: Any, scored: Any) -> Any:
        return clone(model).fit(X[fitted], y[fitted]).predict_proba(X[scored])[:, 1]

    rng, some = np.random.default_rng(0), np.arange(min(n, 2000))
    repeats = 3 if n < 20_000 else 1
    refits = np.clip(100_000 // n, 3, 20)
    jobs = list(RepeatedStratifiedKFold(n_repeats=repeats).split(X, y))
    jobs += [(np.arange(n), some)]
    jobs += [(rng.integers(n, size=n), some) for _ in range(refits)]
    risks = Parallel(-1)(delayed(fit)(*job) for job in jobs)
    aucs = [roc_auc_score(y[held], risk) for (_, held), risk in zip(jobs[:5], risks, strict=False)]
    Path(sys.argv[3]).write_text(str(np.mean(aucs)))
