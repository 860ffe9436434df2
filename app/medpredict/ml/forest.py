"""A random forest (Breiman, 2001): the mean answer of trees grown on different bags of rows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import islice
from typing import Any, ClassVar, Literal

import numpy as np

from medpredict.errors import InputError
from medpredict.ml.arrays import Floats, Ints
from medpredict.ml.bitmask import BitmaskScorer, table_bytes
from medpredict.ml.estimator import Column, Unit, check_option_types
from medpredict.ml.growth import grow
from medpredict.ml.shapley import ShapleyExplainer
from medpredict.ml.solvers import logit
from medpredict.ml.splitting import Criterion, rank_rows
from medpredict.ml.trees import LEAF, Trees, blocks, leaves_of

_MAX_TABLE_BYTES = 64 << 20  # past this, walk the trees
# Enough to fill NumPy's calls, few enough for the cache. It also sets the order of the random
# draws, so changing it changes every forest that is fitted.
_ROWS_IN_FLIGHT = 60_000


@dataclass(frozen=True)
class Forest:
    algorithm: ClassVar[str] = "random forest"
    explanation_unit: ClassVar[Unit] = "probability"
    importance_kind: ClassVar[str] = "Gini importance"

    trees: Trees
    importances: Floats  # [d], summing to 1
    bags: int  # with `bag_seed`, enough to draw the bags again
    bag_seed: int

    def predict(self, X: Floats) -> Floats:
        """The probability of class 1, [n]."""
        count = len(self.trees.roots)
        if self._scorer:
            return self._scorer.total(X) / count
        total = np.empty(len(X))
        for rows in blocks(len(X), _ROWS_IN_FLIGHT // count):
            total[rows] = self.trees.walk(X[rows]).sum(axis=1)
        return total / count

    def log_odds(self, X: Floats) -> Floats:
        return logit(self.predict(X))

    def explain(self, X: Floats) -> tuple[float, Floats]:
        """The mean probability in training, and each feature's Shapley value, [n, d]."""
        count = len(self.trees.roots)
        return self._explainer.base / count, self._explainer.total(X) / count

    def out_of_bag(self, X: Floats) -> Floats:
        """For the rows that it was fitted on: the mean answer of the trees that never saw each."""
        count = len(self.trees.roots)
        bags = islice(_draw_bags(len(X), self.bags, self.bag_seed), count)
        unseen = np.array([bag == 0 for bag in bags]).T
        mean = np.full(len(X), np.nan)
        for rows in blocks(len(X), _ROWS_IN_FLIGHT // count):
            total = (self.trees.walk(X[rows]) * unseen[rows]).sum(axis=1)
            voters = unseen[rows].sum(axis=1)
            np.divide(total, voters, out=mean[rows], where=voters > 0)
        return mean

    def __getstate__(self) -> dict[str, Any]:
        """Pickle without the lookup tables, which are large and quick to build again."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @cached_property
    def _scorer(self) -> BitmaskScorer | None:
        d = len(self.importances)
        fits = table_bytes(self.trees, d) <= _MAX_TABLE_BYTES
        return BitmaskScorer(leaves_of(self.trees, d)) if fits else None

    @cached_property
    def _explainer(self) -> ShapleyExplainer:
        return ShapleyExplainer(leaves_of(self.trees, len(self.importances)))


@dataclass(frozen=True)
class ForestRecipe:
    trees: int = field(default=200, metadata={"help": "number of trees"})
    max_depth: int = field(default=10, metadata={"help": "most splits on a path"})
    max_features: int = field(
        default=0, metadata={"help": "features drawn for a split; 0 is the root of their number"}
    )
    min_leaf: int = field(
        default=0, metadata={"help": "fewest rows in a leaf; 0 is 1% of the rows, at least 10"}
    )
    criterion: Criterion = field(default="gini", metadata={"help": "impurity measure"})
    features_per: Literal["node", "tree"] = field(
        default="node", metadata={"help": "draw features at each node, or once a tree"}
    )
    bags: int = field(
        default=0, metadata={"help": "grow each tree on one of so many disjoint bags; 0 bootstraps"}
    )
    vote: Literal["average", "majority"] = field(
        default="average", metadata={"help": "average the trees' probabilities, or count votes"}
    )

    def __post_init__(self) -> None:
        check_option_types(self)
        lowest = {"trees": 1, "max_depth": 1, "max_features": 0, "min_leaf": 0, "bags": 0}
        for name, least in lowest.items():
            if getattr(self, name) < least:
                raise InputError(f"{name} must be at least {least}.")

    def fit(
        self, X: Floats, y: Ints, columns: Sequence[Column], rng: np.random.Generator
    ) -> Forest:
        n, d = X.shape
        if self.max_features > d:
            raise InputError(f"max_features can be at most {d}.")
        if self.bags > n:
            raise InputError("There are more bags than rows to fill them.")
        data = rank_rows(X)
        min_leaf = self.min_leaf or max(10, n // 100)
        max_features = self.max_features or math.ceil(math.sqrt(d))
        bag_seed = int(rng.integers(2**63))
        bags = _draw_bags(n, self.bags, bag_seed)

        def draw(nodes: Ints) -> Ints:
            return rng.random((len(nodes), d)).argsort(axis=1)[:, :max_features]

        parts = []
        for group in blocks(self.trees, _ROWS_IN_FLIGHT // n):
            members = np.arange(group.stop - group.start)
            once = self.features_per == "tree"
            features: Any = draw(members).__getitem__ if once else draw
            weights = np.array([next(bags) for _ in members])
            parts.append(grow(data, y, weights, features, self.max_depth, min_leaf, self.criterion))
        trees = Trees.join(parts)

        importances = _gini_importances(trees, d)
        if self.vote == "majority":
            trees = replace(trees, value=(np.sign(trees.value - 0.5) + 1) / 2)  # a tie is half
        return Forest(trees, importances, self.bags, bag_seed)


def _draw_bags(n: int, disjoint: int, seed: int) -> Iterator[Ints]:
    """For tree after tree, how often each row is in its bag."""
    rng = np.random.default_rng(seed)
    while not disjoint:
        yield np.bincount(rng.integers(n, size=n), minlength=n)
    bag_of_row = rng.permutation(n) % disjoint
    while True:
        yield from ((bag_of_row == bag).astype(np.intp) for bag in range(disjoint))


def _gini_importances(trees: Trees, d: int) -> Floats:
    """Each feature's share of the Gini impurity that all splits remove."""
    impurity = trees.cover * trees.value * (1 - trees.value)
    inner = np.flatnonzero(trees.feature != LEAF)
    removed = impurity[inner] - impurity[trees.left[inner]] - impurity[trees.right[inner]]
    totals = np.bincount(trees.feature[inner], removed, minlength=d)
    return totals / (totals.sum() or 1.0)
