"""Compare the textbook versions of both algorithms with our recipes, as Markdown tables.

The textbook regression has no scaling, intercept or penalty, starts its weights at one, and codes
benign as 1. The textbook forest gives each tree 3 features and one of 5 disjoint bags, and takes a
majority vote.
"""

from collections.abc import Callable
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np

from medpredict.bundled.simulate import simulate
from medpredict.ml import solvers
from medpredict.ml.arrays import Bools, Floats, Ints
from medpredict.stats.figures import auc, log_losses
from medpredict.stats.sample import Sample
from scripts.tasks import TASKS, fit, training_rows

TRAINING_ROWS = 400
SEEDS = 5
TEXTBOOK_FOREST: dict[str, Any] = {
    "min_leaf": 1,
    "features_per": "tree",
    "bags": 5,
    "vote": "majority",
}


def textbook_problem(X: Floats, malignant: Ints) -> tuple[Floats, Floats, Floats, Floats]:
    """Unscaled, no intercept, no penalty, weights starting at one, and benign = 1."""
    is_benign = np.where(malignant[:TRAINING_ROWS], 0.0, 1.0)
    weights, penalties = np.ones(X.shape[1]), np.zeros(X.shape[1])
    return X[:TRAINING_ROWS], is_benign, weights, penalties


def compare_logistic() -> None:
    X, y = training_rows(TASKS["breast-cancer"])
    problem, test_X, test_y = textbook_problem(X, y), X[TRAINING_ROWS:], y[TRAINING_ROWS:]

    def batch(iterations: int) -> Callable[[np.random.Generator], Bools]:
        return lambda _: test_X @ solvers.batch_ascent(*problem, iterations, step=0.01) <= 0

    def stochastic(rng: np.random.Generator) -> Bools:
        return test_X @ solvers.stochastic_ascent(*problem, 500, rng) <= 0

    def ours(_: np.random.Generator) -> Bools:
        model = fit(TASKS["breast-cancer"], X[:TRAINING_ROWS], y[:TRAINING_ROWS])
        return np.asarray(model.predict(test_X) >= 0.5)

    methods = {f"Batch ascent, {count} iterations": batch(count) for count in (499, 500, 501)}
    methods["Stochastic ascent, 500 epochs"] = stochastic
    methods["Our recipe"] = ours

    print(f"| Method | Errors in {len(test_y)} | Cancers missed of {test_y.sum()} | Time |")
    print("|---|--:|--:|--:|")
    for title, method in methods.items():
        runs = []
        for seed in range(SEEDS):
            start = perf_counter()
            malignant = method(np.random.default_rng(seed))
            seconds = perf_counter() - start
            is_wrong = malignant != test_y
            runs.append((is_wrong.sum(), is_wrong[test_y == 1].sum(), seconds))
        errors, missed, seconds = map(median, zip(*runs, strict=True))
        print(f"| {title} | {errors} | {missed} | {seconds * 1000:,.0f} ms |")


def compare_forests() -> None:
    X, y = simulate(4000, seed=0)
    train_X, test_X = np.split(X, [3000])
    train_y, test_y = np.split(y, [3000])
    print("| Forest | Scored on | Accuracy at 0.5 | AUC | Log loss |\n|---|---|--:|--:|--:|")
    for title, options in (("Textbook", TEXTBOOK_FOREST), ("Ours", {})):
        forest = fit(TASKS["diabetes"], train_X, train_y, **options)
        for rows, truth, risk in (
            (f"{len(train_y):,} training rows", train_y, forest.predict(train_X)),
            (f"{len(test_y):,} held-out rows", test_y, forest.predict(test_X)),
            ("training rows, out of bag", train_y, forest.out_of_bag(train_X)),
        ):
            sample = Sample.of(risk, truth)
            accuracy = np.mean((risk >= 0.5) == truth)
            area, loss = auc(sample).value, log_losses(sample).mean()
            print(f"| {title} | {rows} | {accuracy:.3f} | {area:.3f} | {loss:.3f} |")


if __name__ == "__main__":
    compare_logistic()
    print()
    compare_forests()
