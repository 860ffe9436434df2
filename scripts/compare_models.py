"""Compare the default model's cross-validated log loss with that of scikit-learn's models.

Each file is CSV, with 0 and 1 in its last column. Text columns are categories. All models get the
same 5 folds, and scikit-learn's are tuned within each. It prints the table of docs/training.md.
"""

import argparse
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer, StandardScaler

from medpredict.ml.algorithms import recipe_for
from medpredict.ml.arrays import Floats, Ints
from medpredict.ml.estimator import Column

Fit = Callable[[Floats, Ints], Callable[[Floats], Floats]]


def read(path: Path) -> tuple[Floats, Ints, list[Column]]:
    frame = pd.read_csv(path)
    y, columns = frame.pop(frame.columns[-1]).to_numpy(), []
    for name, values in frame.items():
        levels = 0
        if not pd.api.types.is_numeric_dtype(values):
            codes, distinct = pd.factorize(values)
            frame[name], levels = np.where(codes < 0, np.nan, codes), len(distinct)
        columns.append(Column(optional=bool(values.isna().any()), levels=levels))
    return frame.to_numpy(float), y, columns


def ours(columns: list[Column], **options: Any) -> Fit:
    recipe = recipe_for("logistic", options)
    return lambda X, y: recipe.fit(X, y, columns, np.random.default_rng(0)).predict


def peers(columns: list[Column]) -> list[Fit]:
    """Like ours, none of them may learn from the fact that a value is missing."""
    numbers = [at for at, column in enumerate(columns) if not column.levels]
    categories = [at for at, column in enumerate(columns) if column.levels]

    def pipeline(scaler: Any, model: Any) -> Fit:
        levels = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
        prepare = make_column_transformer(
            (make_pipeline(SimpleImputer(strategy="median"), scaler), numbers),
            (make_pipeline(SimpleImputer(strategy="most_frequent"), levels), categories),
        )

        def fit(X: Floats, y: Ints) -> Callable[[Floats], Floats]:
            fitted = make_pipeline(prepare, model).fit(X, y)
            return lambda rows: fitted.predict_proba(rows)[:, 1]

        return fit

    tuned = LogisticRegressionCV(
        Cs=np.logspace(-3, 2, 8), cv=3, scoring="neg_log_loss", max_iter=300
    )
    boosting = HistGradientBoostingClassifier(
        learning_rate=0.05, max_depth=3, max_iter=400, early_stopping=True, random_state=0
    )
    return [
        pipeline(StandardScaler(), tuned),
        pipeline(SplineTransformer(n_knots=4, knots="quantile"), tuned),
        pipeline(StandardScaler(), boosting),
    ]


def cross_validated(fit: Fit, X: Floats, y: Ints) -> float:
    risk = np.empty(len(y))
    for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(X, y):
        risk[test] = fit(X[train], y[train])(X[test])
    return float(log_loss(y, risk))


def main(paths: list[Path]) -> None:
    print("| Cohort | Rows | Default | Straight lines | Logistic | Splines | Boosting |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    gaps = []
    for path in paths:
        X, y, columns = read(path)
        fits = [ours(columns), ours(columns, c=1.0), *peers(columns)]
        losses = np.array([cross_validated(fit, X, y) for fit in fits])
        gaps.append(losses - losses[2:].min())
        print(
            f"| {path.stem} | {len(y):,} |", " | ".join(f"{x:.3f}" for x in losses), "|", flush=True
        )
    print("| Mean gap to the best peer | |", " | ".join(f"{x:.3f}" for x in np.mean(gaps, 0)), "|")


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # scikit-learn's, about convergence at the weakest penalties
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    main(parser.parse_args().files)
