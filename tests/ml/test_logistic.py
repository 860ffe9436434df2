import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from medpredict.ml import folds, metrics, solvers
from medpredict.ml.estimator import Column
from medpredict.ml.logistic import LogisticRecipe
from scripts.tasks import training_rows
from scripts.textbook import TRAINING_ROWS, textbook_problem
from tests.helpers import BREAST

X, y = training_rows(BREAST)


def rng():
    return np.random.default_rng(0)


def fit(X, y, **options):
    return LogisticRecipe(**options).fit(X, y, [Column(low=0)] * X.shape[1], rng())


@pytest.mark.parametrize(("c", "copies"), [(0.01, 1), (1, 1), (100, 1), (1, 40)])
def test_newton_agrees_with_scikit_learn(c, copies):
    many = np.tile(X, (copies, 1)) * rng().uniform(0.9, 1.1, (copies * len(X), 30))
    labels = np.tile(y, copies)
    ours = fit(many, labels, c=c, square_root=True)
    oracle = LogisticRegression(C=c, solver="newton-cholesky", tol=1e-12)
    theirs = make_pipeline(StandardScaler(), oracle).fit(np.sqrt(many), labels)
    assert np.abs(ours.predict(X) - theirs.predict_proba(np.sqrt(X))[:, 1]).max() < 1e-6


def test_gradient_matches_finite_differences_with_the_penalty_on():
    Z, w, penalty = (
        rng().normal(size=(50, 4)),
        np.array([1.0, -2, 0.5, 3]),
        np.array([2.0, 5, 1, 0]),
    )
    labels = y[:50] * 1.0
    slopes = [
        (
            solvers.objective(Z, labels, w + h, penalty)
            - solvers.objective(Z, labels, w - h, penalty)
        )
        / 2e-6
        for h in np.eye(4) * 1e-6
    ]
    assert solvers.gradient(Z, labels, w, penalty) == pytest.approx(slopes, abs=1e-6)


def test_sigmoid_cannot_overflow():
    assert solvers.sigmoid(np.array([-1e308, 0, 1e308])) == pytest.approx([0, 0.5, 1])


def test_newton_says_when_it_does_not_converge():
    with pytest.raises(solvers.ConvergenceError, match="2 iterations"):
        fit(X, y, iterations=2)


@pytest.mark.parametrize(("solver", "iterations"), [("batch", 500), ("stochastic", 40)])
def test_gradient_ascent_approaches_the_maximum(solver, iterations):
    best = fit(X, y).predict(X)
    found = fit(X, y, solver=solver, iterations=iterations).predict(X)
    assert np.abs(found - best).mean() < 0.02


def test_a_constant_column_gets_no_weight():
    model = fit(np.column_stack([X[:, 0], np.full(len(X), 0.1)]), y)
    assert model.weights[1] == pytest.approx(0, abs=1e-9)


def test_contributions_add_up_to_the_log_odds_and_vanish_at_the_mean():
    model = fit(X, y, **BREAST.options)
    rows = X.mean(axis=0) * rng().uniform(0.7, 1.3, (200, 30))
    (base, shares), p = model.explain(rows), model.predict(rows)
    assert base + shares.sum(axis=1) == pytest.approx(np.log(p / (1 - p)), abs=1e-9)
    assert model.explain(X)[1].mean(axis=0) == pytest.approx(np.zeros(30), abs=1e-9)


@pytest.mark.parametrize(("iterations", "errors"), [(499, 39), (500, 10), (501, 37)])
def test_the_published_textbook_run(iterations, errors):
    w = solvers.batch_ascent(*textbook_problem(X, y), iterations, step=0.01)
    assert ((X[TRAINING_ROWS:] @ w <= 0) != y[TRAINING_ROWS:]).sum() == errors
    if iterations == 500:
        assert w[:4] == pytest.approx([912.640384, 1346.56613, 5431.71929, 3180.52912], rel=1e-6)


def test_the_recipe_beats_scikit_learns_default_over_twelve_seeds():
    class Default:
        def __init__(self, X, y):
            self.model = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, y)

        def predict(self, X):
            return self.model.predict_proba(X)[:, 1]

    runs = []
    for generator in map(np.random.default_rng, range(12)):
        for _ in range(3):
            split = folds.assign_folds(y, np.arange(len(y)), 5, generator)
            ours = folds.out_of_fold(lambda X, y: fit(X, y, **BREAST.options), X, y, split)
            theirs = folds.out_of_fold(Default, X, y, split)
            losses = [metrics.log_loss(y, p).value for p in (ours, theirs)]
            runs.append([((ours >= 0.5) == y).mean(), metrics.auc(y, ours).value, *losses])
    accuracy, auc, our_loss, their_loss = np.mean(runs, axis=0)
    assert accuracy >= 0.975
    assert auc >= 0.994
    assert our_loss < their_loss


@pytest.mark.parametrize("step", [5, 1000])
def test_gradient_ascent_says_when_it_runs_away(step):
    with pytest.raises(solvers.ConvergenceError, match="smaller step"):
        fit(X, y, solver="batch", step=step)
