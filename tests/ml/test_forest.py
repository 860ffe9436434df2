"""The random forest, against brute force and scikit-learn."""

from dataclasses import replace
from itertools import combinations
from math import comb, log

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score

from medpredict.bundled.simulate import simulate
from medpredict.ml import folds, forest
from medpredict.ml.estimator import Column
from medpredict.ml.forest import ForestRecipe
from medpredict.ml.trees import LEAF
from tests.helpers import DIABETES, out_of_fold

X, y = simulate(1500, seed=3)


def fit(X=X, y=y, **options):
    return ForestRecipe(**options).fit(X, y, [Column()] * X.shape[1], np.random.default_rng(0))


def child(trees, node, row):
    x = row[trees.feature[node]]
    goes_left = trees.missing_left[node] if np.isnan(x) else x <= trees.cut[node]
    return trees.left[node] if goes_left else trees.right[node]


def expected(trees, node, row, known):
    """A tree's answer when only the features in `known` are seen. With all, a plain walk."""
    if trees.feature[node] == LEAF:
        return trees.value[node]
    if trees.feature[node] in known:
        return expected(trees, child(trees, node, row), row, known)
    sides = trees.left[node], trees.right[node]
    return sum(trees.cover[s] * expected(trees, s, row, known) for s in sides) / trees.cover[node]


def mean_answer(trees, row, known=range(8)):
    return np.mean([expected(trees, root, row, known) for root in trees.roots])


def awkward_rows(trees, count):
    """New rows, a third of whose values are exactly on a cut and a tenth missing."""
    rng, rows = np.random.default_rng(1), simulate(count, seed=4)[0]
    for f in range(8):
        cuts = trees.cut[(trees.feature == f) & np.isfinite(trees.cut)]
        if len(cuts):
            rows[:, f] = np.where(rng.random(count) < 1 / 3, rng.choice(cuts, count), rows[:, f])
    return np.where(rng.random(rows.shape) < 0.1, np.nan, rows)


def cost(labels, weights, goes_left, criterion):
    total = 0
    for side in (goes_left, ~goes_left):
        p = np.average(labels[side], weights=weights[side])
        entropy = -sum(q * log(q) for q in (p, 1 - p) if q > 0)
        total += weights[side].sum() * (p * (1 - p) if criterion == "gini" else entropy)
    return total


@settings(max_examples=60)
@given(
    st.integers(0, 2**32),
    st.sampled_from(["gini", "entropy"]),
    st.integers(1, 6),
    st.sampled_from([3, 500]),
)
def test_every_split_is_the_best_that_brute_force_finds(seed, criterion, min_leaf, levels):
    rng = np.random.default_rng(seed)
    rows = np.where(rng.random((70, 3)) < [0, 0.2, 0.6], np.nan, rng.integers(levels, size=(70, 3)))
    labels = rng.integers(2, size=70)
    model = fit(
        rows, labels, trees=2, max_depth=30, max_features=3, min_leaf=min_leaf, criterion=criterion
    )
    trees, bags = model.trees, np.random.default_rng(model.bag_seed)

    def check(node, rows, labels, weights):
        assert trees.value[node] == pytest.approx(np.average(labels, weights=weights))
        assert trees.cover[node] == weights.sum()
        options = [
            np.where(np.isnan(column), missing_left, column <= cut)
            for column in rows.T
            for cut in (-1, *np.unique(column))
            for missing_left in (True, False)
        ]
        options = [left for left in options if min(left.sum(), (~left).sum()) >= min_leaf]
        if trees.feature[node] == LEAF:
            assert not options or len(set(labels)) == 1
            return
        left = np.array([child(trees, node, row) == trees.left[node] for row in rows])
        assert min(left.sum(), (~left).sum()) >= min_leaf
        best = min(cost(labels, weights, option, criterion) for option in options)
        assert cost(labels, weights, left, criterion) == pytest.approx(best, abs=1e-9)
        for side, below in ((left, trees.left[node]), (~left, trees.right[node])):
            check(below, rows[side], labels[side], weights[side])

    for root in trees.roots:
        weights = np.bincount(bags.integers(70, size=70), minlength=70)
        check(root, rows[weights > 0], labels[weights > 0], weights[weights > 0])


@pytest.mark.parametrize("table_fits", [True, False])
@pytest.mark.parametrize(
    ("options", "least_leaves"),
    [
        ({}, 20),
        ({"min_leaf": 1, "max_depth": 30}, 129),
        ({"min_leaf": 1000}, 1),
        ({"vote": "majority"}, 20),
    ],
)
def test_scoring_equals_a_plain_walk(options, least_leaves, table_fits, monkeypatch):
    if not table_fits:
        monkeypatch.setattr(forest, "_MAX_TABLE_BYTES", 0)
    model = fit(trees=7, **options)
    assert (model.trees.feature == LEAF).sum() >= 7 * least_leaves
    rows = awkward_rows(model.trees, 300)
    assert model.predict(rows) == pytest.approx(
        [mean_answer(model.trees, r) for r in rows], abs=1e-12
    )


@pytest.mark.parametrize("table_fits", [True, False])
def test_shapley_values_equal_the_sum_over_all_256_coalitions(table_fits, monkeypatch):
    if not table_fits:
        monkeypatch.setattr("medpredict.ml.shapley._MAX_TABLE_BYTES", 0)
    recipe = ForestRecipe(trees=3, min_leaf=4, max_depth=12)
    model = recipe.fit(X, y, DIABETES.columns, np.random.default_rng(0))
    model = replace(model, missing_odds=np.ones(8))  # the trees alone, masked and made monotone
    rows = awkward_rows(model.trees, 5)
    base, values = model.explain(rows)
    for row, found in zip(rows, values, strict=True):
        coalitions = [frozenset(c) for size in range(9) for c in combinations(range(8), size)]
        worth = {known: mean_answer(model.trees, row, known) for known in coalitions}
        exact = [
            sum((worth[s | {f}] - worth[s]) / (8 * comb(7, len(s))) for s in worth if f not in s)
            for f in range(8)
        ]
        assert found == pytest.approx(exact, abs=1e-12)
        assert base == pytest.approx(worth[frozenset()], abs=1e-12)


def test_base_plus_contributions_is_the_probability():
    model = fit()
    rows = awkward_rows(model.trees, 700)
    base, values = model.explain(rows)
    assert base + values.sum(axis=1) == pytest.approx(model.predict(rows), abs=1e-9)


def test_it_matches_scikit_learn_at_the_same_settings():
    class Oracle:
        def __init__(self, X, y):
            options = {"max_depth": 10, "max_features": 3, "min_samples_leaf": len(y) // 100}
            self.model = RandomForestClassifier(200, random_state=0, oob_score=True, **options).fit(
                X, y
            )

        def predict(self, X):
            return self.model.predict_proba(X)[:, 1]

    def auc(p):
        return roc_auc_score(y, p)

    rng = np.random.default_rng(0)
    splits = [folds.assign_folds(y, np.arange(len(y)), 5, rng) for _ in range(3)]
    ours, theirs = (np.mean([auc(out_of_fold(f, X, y, s)) for s in splits]) for f in (fit, Oracle))
    assert ours == pytest.approx(theirs, abs=0.005)

    model, oracle = fit(), Oracle(X, y).model
    assert auc(model.out_of_bag(X)) == pytest.approx(
        auc(oracle.oob_decision_function_[:, 1]), abs=0.01
    )
    assert model.importances == pytest.approx(oracle.feature_importances_, abs=0.03)


def test_the_textbook_variant():
    model = fit(trees=10, features_per="tree", bags=5, vote="majority", max_depth=4)
    trees = model.trees

    def paths(node):
        if trees.feature[node] == LEAF:
            return [[]]
        return [
            [trees.feature[node], *p] for c in (trees.left, trees.right) for p in paths(c[node])
        ]

    assert all(len({f for path in paths(root) for f in path}) <= 3 for root in trees.roots)
    assert max(len(path) for root in trees.roots for path in paths(root)) == 4
    assert trees.cover[trees.roots].tolist() == [300] * 10
    assert set(trees.value) <= {0, 0.5, 1}


def test_a_feature_with_very_many_values_is_binned():
    rows = np.random.default_rng(0).normal(size=(20_000, 1))
    model = fit(rows, (rows[:, 0] > 0.3).astype(int), trees=20, max_features=1, min_leaf=1)
    assert len(set(model.trees.cut)) <= 1024
    assert model.predict(np.array([[0.29], [0.31]])).tolist() == [0, 1]
