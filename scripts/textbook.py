"""Compare the textbook versions of both algorithms with our recipes, as Markdown tables."""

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
    d = X.shape[1]
    return X[:TRAINING_ROWS], np.where(malignant[:TRAINING_ROWS], 0.0, 1.0), np.ones(d), np.zeros(d)


def compare_logistic() -> None:
    X, y = training_rows(TASKS["breast-cancer"])
    problem, test_X, test_y = textbook_problem(X, y), X[TRAINING_ROWS:], y[TRAINING_ROWS:]

    def batch(iterations: int) -> Callable[[np.random.Generator], Bools]:
        return lambda _: test_X @ solvers.batch_ascent(*problem, iterations, step=0.01) <= 0

    def ours(_: np.random.Generator) -> Bools:
        model = fit(TASKS["breast-cancer"], X[:TRAINING_ROWS], y[:TRAINING_ROWS])
        return np.asarray(model.predict(test_X) >= 0.5)

    methods = {f"Batch ascent, {count} iterations": batch(count) for count in (499, 500, 501)}
    methods["Stochastic ascent, 500 epochs"] = lambda rng: (
        test_X @ solvers.stochastic_ascent(*problem, 500, rng) <= 0
    )
    methods["Our recipe"] = ours

    print(f"| Method | Errors in {len(test_y)} | Cancers missed of {test_y.sum()} | Time |")
    print("|---|--:|--:|--:|")
    for title, method in methods.items():
        runs = []
        for seed in range(SEEDS):
            start = perf_counter()
            malignant = method(np.random.default_rng(seed))
            seconds = perf_counter() - start
            runs.append(((malignant != test_y).sum(), (~malignant & (test_y == 1)).sum(), seconds))
        errors, missed, seconds = map(median, zip(*runs, strict=True))
        print(f"| {title} | {errors} | {missed} | {seconds * 1000:,.0f} ms |")


def compare_forests() -> None:
    X, y = simulate(4000, seed=0)
    parts = {"training": slice(3000), "held-out": slice(3000, None)}
    print("| Forest | Scored on | Accuracy at 0.5 | AUC | Log loss |\n|---|---|--:|--:|--:|")
    for title, options in (("Textbook", TEXTBOOK_FOREST), ("Ours", {})):
        forest = fit(TASKS["diabetes"], X[parts["training"]], y[parts["training"]], **options)
        scored = [
            (f"{len(y[p]):,} {name} rows", y[p], forest.predict(X[p])) for name, p in parts.items()
        ]
        scored.append(
            ("training rows, out of bag", scored[0][1], forest.out_of_bag(X[parts["training"]]))
        )
        for where, truth, p in scored:
            figures = (
                ((p >= 0.5) == truth).mean(),
                auc(Sample.of(p, truth)).value,
                log_losses(Sample.of(p, truth)).mean(),
            )
            print(f"| {title} | {where} |", " | ".join(f"{value:.3f}" for value in figures), "|")


if __name__ == "__main__":
    compare_logistic()
    print()
    compare_forests()
