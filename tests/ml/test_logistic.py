"""The plain logistic regression and its solvers, against scikit-learn and a published run."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from medpredict.ml import folds, solvers
from medpredict.ml.estimator import Column
from medpredict.ml.logistic import LogisticRecipe
from scripts.tasks import training_rows
from scripts.textbook import TRAINING_ROWS, textbook_problem
from tests.helpers import BREAST, out_of_fold

X, y = training_rows(BREAST)


def rng():
    return np.random.default_rng(0)


def fit(X, y, **options):
    return LogisticRecipe(**options).fit(X, y, [Column(low=0)] * X.shape[1], rng())


@pytest.mark.parametrize(("c", "copies"), [(0.01, 1), (1, 1), (100, 1), (1, 40)])
def test_newton_agrees_with_scikit_learn(c, copies):
    many = np.tile(X, (copies, 1)) * rng().uniform(0.9, 1.1, (copies * len(X), 30))
    labels = np.tile(y, copies)
    ours = fit(many, labels, c=c, transform="sqrt")
    oracle = LogisticRegression(C=c, solver="newton-cholesky", tol=1e-12)
    theirs = make_pipeline(StandardScaler(), oracle).fit(np.sqrt(many), labels)
    assert np.abs(ours.predict(X) - theirs.predict_proba(np.sqrt(X))[:, 1]).max() < 1e-6


def test_gradient_matches_finite_differences_with_the_penalty_on():
    Z, labels = rng().normal(size=(50, 4)), y[:50] * 1.0
    w, penalty = np.array([1.0, -2, 0.5, 3]), np.array([2.0, 5, 1, 0])

    def objective(w):
        return solvers.penalised_log_likelihood(Z @ w, labels, w, penalty)

    slopes = [(objective(w + h) - objective(w - h)) / 2e-6 for h in np.eye(4) * 1e-6]
    residuals = labels - solvers.sigmoid(Z @ w)
    assert solvers.gradient(Z, residuals, w, penalty) == pytest.approx(slopes, abs=1e-6)


def test_sigmoid_cannot_overflow():
    assert solvers.sigmoid(np.array([-1e308, 0, 1e308])) == pytest.approx([0, 0.5, 1])


def test_newton_says_when_it_does_not_converge():
    with pytest.raises(solvers.ConvergenceError, match="2 iterations"):
        fit(X, y, iterations=2)


@pytest.mark.parametrize(("solver", "iterations"), [("batch", 500), ("stochastic", 40)])
@pytest.mark.parametrize("options", [{}, BREAST.options])
def test_gradient_ascent_approaches_the_maximum(solver, iterations, options):
    best = fit(X, y, **options).predict(X)
    found = fit(X, y, solver=solver, iterations=iterations, **options).predict(X)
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


def test_the_bundled_recipe_agrees_with_scikit_learn():
    def basis(rows):
        Z = scaler.transform(np.log(rows + 0.1 * X[:400].mean(axis=0)))
        return np.hstack([Z, 0.7 * np.maximum(Z, 0)])

    scaler = StandardScaler().fit(np.log(X[:400] + 0.1 * X[:400].mean(axis=0)))
    oracle = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(basis(X[:400]), y[:400])
    ours = fit(X[:400], y[:400], **BREAST.options).predict(X[400:])
    assert ours == pytest.approx(oracle.predict_proba(basis(X[400:]))[:, 1], abs=1e-6)


def test_the_knots_beat_plain_square_roots_over_twelve_seeds():
    def figures(**options):
        runs = []
        for generator in map(np.random.default_rng, range(12)):
            split = folds.assign_folds(y, np.arange(len(y)), 5, generator)
            p = out_of_fold(lambda X, y: fit(X, y, **options), X, y, split)
            runs.append([accuracy_score(y, p >= 0.5), roc_auc_score(y, p), log_loss(y, p)])
        return np.mean(runs, axis=0)

    ours, roots = figures(**BREAST.options), figures(transform="sqrt")
    assert (ours[:2] >= roots[:2]).all()
    assert ours[2] <= 0.070 < roots[2]


@pytest.mark.parametrize("step", [5, 1000])
def test_gradient_ascent_says_when_it_runs_away(step):
    with pytest.raises(solvers.ConvergenceError, match="smaller step"):
        fit(X, y, solver="batch", step=step)
