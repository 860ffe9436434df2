"""A random forest (Breiman, 2001): the mean answer of trees grown on different bags of rows.

Two things are added to the usual method. Withholding an optional value does not move the mean risk
(`_Blanker`), and the answer keeps to each feature's direction (`_make_monotone`).
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import islice
from typing import Any, ClassVar, Literal

import numpy as np

from medpredict.errors import InputError
from medpredict.ml.arrays import Bools, Floats, Ints, blocks, keep_freed_memory
from medpredict.ml.estimator import Column, Unit, check_option_types
from medpredict.ml.growth import Criterion, RankedRows, grow, rank_rows
from medpredict.ml.solvers import logit, shift_to_mean, sigmoid
from medpredict.ml.trees import (
    LEAF,
    BitmaskScorer,
    Leaves,
    ShapleyExplainer,
    Trees,
    leaves_of,
    table_bytes,
)

_MAX_TABLE_BYTES = 64 << 20  # past this, walk the trees
# Rows times trees in one step: enough to make a NumPy call worthwhile, and few enough for the
# cache. It also sets the order of the random draws, so changing it changes every fitted forest.
_ROWS_IN_FLIGHT = 60_000
_MOST_SHIFTS, _CALIBRATED = 50, 0.02  # the distance of observed/expected from 1


@dataclass(frozen=True)
class Forest:
    algorithm: ClassVar[str] = "random forest"
    explanation_unit: ClassVar[Unit] = "probability"
    importance_kind: ClassVar[str] = "Gini importance"
    gap_rule: ClassVar[str] = (
        "Nothing is imputed: each tree has learnt which way to send a missing value. With the "
        "default options, leaving a value out does not change the risk on average."
    )

    trees: Trees
    importances: Floats  # [d], summing to 1
    bags: int  # with `bag_seed`, enough to draw the bags again
    bag_seed: int
    level_ranks: list[Floats]  # for each category, the number that the trees know each level by
    missing_odds: Floats  # [d]: what the odds are multiplied by where a value is missing

    def predict(self, X: Floats) -> Floats:
        probability = self._mean_of_trees(X)
        for f in self._corrected:
            probability = _scale_odds(probability, np.isnan(X[:, f]), self.missing_odds[f])
        return probability

    def log_odds(self, X: Floats) -> Floats:
        return logit(self.predict(X))

    def explain(self, X: Floats) -> tuple[float, Floats]:
        """The trees' mean answer in training, and each feature's Shapley value, [n, d].

        The correction for a missing value, if there is one, is added to that feature's value.
        """
        count = len(self.trees.roots)
        base = self._explainer.base / count
        values = self._explainer.total(_rank_levels(X, self.level_ranks)) / count
        for f in self._corrected:
            before = base + values.sum(axis=1)
            values[:, f] += _scale_odds(before, np.isnan(X[:, f]), self.missing_odds[f]) - before
        return base, values

    def _mean_of_trees(self, X: Floats) -> Floats:
        X, count = _rank_levels(X, self.level_ranks), len(self.trees.roots)
        if self._scorer:
            return self._scorer.total(X) / count
        total = np.empty(len(X))
        for rows in blocks(len(X), _ROWS_IN_FLIGHT // count):
            total[rows] = self.trees.walk(X[rows]).sum(axis=1)
        return total / count

    def out_of_bag(self, X: Floats) -> Floats:
        """For the rows that it was fitted on: the mean answer of the trees that never saw each."""
        X, count = _rank_levels(X, self.level_ranks), len(self.trees.roots)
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
    def _corrected(self) -> list[int]:
        return [f for f, factor in enumerate(self.missing_odds) if factor != 1]

    @cached_property
    def _scorer(self) -> BitmaskScorer | None:
        d = len(self.importances)
        fits = table_bytes(self.trees, d) <= _MAX_TABLE_BYTES
        return BitmaskScorer(leaves_of(self.trees, d)) if fits else None

    @cached_property
    def _explainer(self) -> ShapleyExplainer:
        return ShapleyExplainer(leaves_of(self.trees, len(self.importances)))


# Any one of these options makes a forest other than the textbook's.
_NOT_TEXTBOOK = {"vote": "average", "features_per": "node", "bags": 0}


@dataclass(frozen=True)
class ForestRecipe:
    trees: int = field(default=200, metadata={"help": "number of trees"})
    max_depth: int = field(default=10, metadata={"help": "most splits on a path"})
    max_features: int = field(
        default=0,
        metadata={"help": "features drawn for a split; 0 is about the root of their number"},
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
    monotone: bool = field(
        default=True, metadata={"help": "keep to each feature's direction", "needs": _NOT_TEXTBOOK}
    )
    blank_share: float = field(
        default=0.2,
        metadata={
            "help": "least share of an optional feature that a tree sees missing",
            "needs": _NOT_TEXTBOOK,
        },
    )
    sharpness: float = field(
        default=1.0, metadata={"help": "factor on the leaves' log-odds; training may raise a 1"}
    )

    @property
    def is_textbook(self) -> bool:
        """These three options together ask for the textbook's forest, with nothing added to it."""
        return self.features_per == "tree" and self.bags > 0 and self.vote == "majority"

    def __post_init__(self) -> None:
        check_option_types(self)
        lowest = {"trees": 1, "max_depth": 1, "max_features": 0, "min_leaf": 0, "bags": 0}
        for name, least in lowest.items():
            if getattr(self, name) < least:
                raise InputError(f"{name} must be at least {least}.")
        if not 0 < self.sharpness <= 10:
            raise InputError("sharpness must be above 0, and at most 10.")
        if not 0 <= self.blank_share < 1:
            raise InputError("blank_share must be at least 0, and below 1.")

    def fit(
        self, X: Floats, y: Ints, columns: Sequence[Column], rng: np.random.Generator
    ) -> Forest:
        n, d = X.shape
        if self.max_features > d:
            raise InputError(f"max_features can be at most {d}.")
        if self.bags > n:
            raise InputError("There are more bags than rows to fill them.")
        keep_freed_memory()
        level_ranks = _order_levels(X, y, columns)
        data = rank_rows(_rank_levels(X, level_ranks))
        blanker = _Blanker(data, y, columns, 0 if self.is_textbook else self.blank_share)
        min_leaf = self.min_leaf or max(10, n // 100)
        # Hidden values make each drawn feature less informative, so one more is drawn.
        max_features = self.max_features or math.ceil(math.sqrt(d)) + blanker.hides_any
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
            rows = blanker.copies(len(members), rng)
            parts.append(grow(rows, y, weights, features, self.max_depth, min_leaf, self.criterion))
        trees = Trees.join(parts)

        importances = _gini_importances(trees, d)
        if self.monotone and not self.is_textbook:
            trees = _make_monotone(trees, columns)
        if self.sharpness != 1:
            trees = _sharpen(trees, self.sharpness)
        if self.vote == "majority":
            trees = replace(trees, value=(np.sign(trees.value - 0.5) + 1) / 2)  # a tie is half
        forest = Forest(trees, importances, self.bags, bag_seed, level_ranks, np.ones(d))
        if self.is_textbook or not self.blank_share:
            return forest
        forest = replace(forest, missing_odds=_neutral_odds(forest.predict, X, columns))
        lacks_values = np.isnan(X[:, [column.has_neutral_gaps for column in columns]]).any()
        return _calibrate(forest, X, y) if lacks_values and self.vote == "average" else forest


def _calibrate(forest: Forest, X: Floats, y: Ints) -> Forest:
    """Shift the leaves' log-odds until the mean risk is that of the rows.

    Hiding values evenly in both classes moves it, if the rows lack them mostly in one class.
    """
    for _ in range(_MOST_SHIFTS):
        risk = forest.predict(X)
        if abs(y.mean() / risk.mean() - 1) < _CALIBRATED:
            break
        shift = shift_to_mean(logit(risk), float(y.mean()))
        value = sigmoid(logit(forest.trees.value) + shift)
        forest = replace(forest, trees=replace(forest.trees, value=value))
    return forest


def _sharpen(trees: Trees, factor: float) -> Trees:
    """Spread the leaves' answers, keeping their order and their mean."""
    leaves = trees.feature == LEAF
    log_odds, cover = factor * logit(trees.value), trees.cover[leaves]
    shift = shift_to_mean(
        log_odds[leaves], float(np.average(trees.value[leaves], weights=cover)), cover
    )
    return replace(trees, value=sigmoid(log_odds + shift))


def _scale_odds(probability: Floats, where: Bools, factor: float) -> Floats:
    scaled = probability * factor
    return np.where(where, scaled / (scaled + (1 - probability)), probability)


def _order_levels(X: Floats, y: Ints, columns: Sequence[Column]) -> list[Floats]:
    """Number each category's levels by their share of class 1. It is empty without categories.

    The best split of a category is then a cut, like that of a number (Breiman and others, 1984).
    """
    ranks = []
    for values, column in zip(X.T, columns, strict=True):
        is_level = values[:, None] == np.arange(column.levels)
        share = (y @ is_level + y.mean()) / (is_level.sum(axis=0) + 1)  # an unseen level is average
        ranks.append(share.argsort(kind="stable").argsort() * 1.0)
    return ranks if any(map(len, ranks)) else []


def _rank_levels(X: Floats, level_ranks: list[Floats]) -> Floats:
    ranked = X.copy() if level_ranks else X
    for f, ranks in enumerate(level_ranks):
        if len(ranks):
            known = ~np.isnan(X[:, f])
            ranked[known, f] = ranks.take(X[known, f].astype(np.intp))
    return ranked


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


_CHANCE_STEPS = 1 << 16  # chances are drawn as 16-bit integers, which is quicker than as floats
_NEGLIGIBLE_SHIFT = 0.005
_ROWS_TO_MEASURE = 5000


class _Blanker:
    """Hides some known values from each tree, so that it learns what to do without them.

    A tree that has seldom met a missing value sends it with the majority, or learns the outcome of
    the few rows that lacked it. Either way, withholding the value would move the risk. So each tree
    sees each optional feature missing in a fair share of its rows, and in the same share of both
    classes: that a value is missing then says nothing of the label.
    """

    def __init__(
        self, data: RankedRows, y: Ints, columns: Sequence[Column], least_share: float
    ) -> None:
        self._data = data
        self._chances = {}  # for each optional feature, the chance of hiding each row's value
        class_sizes = np.maximum(np.bincount(y, minlength=2), 1)
        for f, column in enumerate(columns):
            if column.has_neutral_gaps and least_share:
                missing = np.bincount(y, data.ranks[f] == 0, minlength=2) / class_sizes
                chance = (max(least_share, *missing) - missing) / np.maximum(1 - missing, 1e-9)
                steps = np.minimum(chance * _CHANCE_STEPS, _CHANCE_STEPS - 1)
                self._chances[f] = steps.astype(np.uint16)[y]

    @property
    def hides_any(self) -> bool:
        return bool(self._chances)

    def copies(self, trees: int, rng: np.random.Generator) -> RankedRows:
        """The rows once for each tree, end to end, each copy with its own values hidden."""
        if not self.hides_any:
            return self._data
        d, n = self._data.ranks.shape
        ranks = np.repeat(self._data.ranks[:, None], trees, axis=1)
        for f, chances in self._chances.items():
            ranks[f] *= rng.integers(_CHANCE_STEPS, size=(trees, n), dtype=np.uint16) >= chances
        return replace(self._data, ranks=ranks.reshape(d, -1))


def _neutral_odds(
    predict: Callable[[Floats], Floats], X: Floats, columns: Sequence[Column]
) -> Floats:
    """For each feature, the factor on the odds that keeps the mean risk when it is withheld.

    Hiding values does nearly all the work. But with few rows, a leaf cannot hold the missing values
    by themselves, and a shift of a point or two can remain. Where none does, the factor is 1.
    """
    factors = np.ones(len(columns))
    X = X[:: math.ceil(len(X) / _ROWS_TO_MEASURE)]
    optional = [f for f, column in enumerate(columns) if column.has_neutral_gaps]
    risk = predict(X) if optional else np.empty(0)
    for f in optional:
        known = ~np.isnan(X[:, f])
        withheld = X[known]
        withheld[:, f] = np.nan
        shifted = predict(withheld)
        if known.any() and abs(shifted.mean() - risk[known].mean()) > _NEGLIGIBLE_SHIFT:
            factors[f] = np.exp(shift_to_mean(logit(shifted), float(risk[known].mean())))
    return factors


_PAIRS_AT_ONCE = 200_000  # of neighbouring leaves


def _make_monotone(trees: Trees, columns: Sequence[Column]) -> Trees:
    """Correct grown trees so that their answer never runs against a feature's direction.

    Within a tree, leaf i comes before leaf j if a row can step from i's box into j's by raising
    such a feature alone: the boxes touch along that feature, and overlap on every other. Carrying
    maxima forward along these steps gives the lowest monotone tree above the grown one. Carrying
    minima backward gives the highest one below it. Their mean is monotone too, and a leaf that
    broke no order keeps its value.
    """
    if not any(column.direction for column in columns):
        return trees
    leaves = leaves_of(trees, len(columns))
    steps: list[Ints] = [np.empty((2, 0), np.intp)]
    for f, column in enumerate(columns):
        if column.direction:
            steps += [pairs[:: column.direction] for pairs in _neighbours(leaves, f, columns)]
    before, after = np.concatenate(steps, axis=1)
    above = _carry_maxima(leaves.value, before, after)
    below = -_carry_maxima(-leaves.value, after, before)
    value = trees.value.copy()
    value[leaves.node] = (above + below) / 2
    return replace(trees, value=value)


def _neighbours(leaves: Leaves, f: int, columns: Sequence[Column]) -> Iterator[Ints]:
    """Pairs [2, k] of leaves, in which a row steps from the first to the second as `f` rises."""
    # A split of missing from known values is a cut at -inf, and no value lies below that one.
    lowest = np.array([[edges[0] == -np.inf] for edges in leaves.edges], leaves.low.dtype)
    low, high = np.maximum(leaves.low, lowest), leaves.high

    # Join the leaves that end at a cut with those of the same tree that start just after it.
    holders = np.flatnonzero(low[f] <= high[f])
    tree_start = leaves.tree[holders].astype(np.int64) * (len(leaves.edges[f]) + 1)
    starts, ends = tree_start + low[f, holders], tree_start + high[f, holders] + 1
    order = starts.argsort(kind="stable")
    first = starts[order].searchsorted(ends, "left")
    counts = starts[order].searchsorted(ends, "right") - first

    borders = counts.cumsum().searchsorted(np.arange(_PAIRS_AT_ONCE, counts.sum(), _PAIRS_AT_ONCE))
    for part in np.split(np.arange(len(holders)), borders):
        sizes = counts[part]
        i = np.repeat(holders[part], sizes)
        j = holders[
            order[np.arange(len(i)) + np.repeat(first[part] - sizes.cumsum() + sizes, sizes)]
        ]
        for g, column in enumerate(columns):
            if g != f:
                start = np.maximum(low[g].take(i), low[g].take(j))
                overlap = start <= np.minimum(high[g].take(i), high[g].take(j))
                if column.optional:
                    overlap |= leaves.takes_missing[g].take(i) & leaves.takes_missing[g].take(j)
                i, j = i.compress(overlap), j.compress(overlap)
        yield np.array([i, j])


def _carry_maxima(values: Floats, source: Ints, target: Ints) -> Floats:
    """Raise each target to its source's value, until nothing changes."""
    values = values.copy()
    while True:
        carried = values.take(source)
        rising = np.flatnonzero(carried > values.take(target))
        if not len(rising):
            return values
        np.maximum.at(values, target.take(rising), carried.take(rising))
