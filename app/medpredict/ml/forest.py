"""A random forest (Breiman, 2001).

Each tree is grown on a bootstrap sample of the rows, called its bag. Each split is the one that
lowers the Gini impurity most, among a few features that are drawn at random. The forest predicts
the mean of its trees' predictions.

`growth.py` grows the trees, `trees.py` stores and scores them, and `shapley.py` explains them.
Two things are added to Breiman's method. The risk obeys monotonic constraints (`monotone.py`), and
withholding an optional value does not move the mean risk (the last part of this file).
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import cycle, islice
from typing import Any, ClassVar, Literal

import numpy as np

from medpredict.errors import InputError
from medpredict.ml.arrays import Bools, Floats, Ints, blocks, keep_freed_memory, map_blocks
from medpredict.ml.estimator import Column, Unit, check_option_types, neutral_features
from medpredict.ml.growth import Criterion, RankedRows, grow, rank_rows
from medpredict.ml.monotone import make_monotone
from medpredict.ml.shapley import TreeShap
from medpredict.ml.solvers import logit, shift_to_mean, sigmoid
from medpredict.ml.trees import LEAF, BitmaskScorer, Trees, leaves_of, table_bytes

_MAX_TABLE_BYTES = 64 << 20  # A forest that needs a larger table is walked, which is much slower.
# Rows times trees in one step: enough to repay a NumPy call, and few enough for the cache. It also
# sets the order of the random draws, so changing it changes every fitted forest.
_ROWS_IN_FLIGHT = 60_000


@dataclass(frozen=True)
class Forest:
    algorithm: ClassVar[str] = "random forest"
    explanation_unit: ClassVar[Unit] = "probability"
    importance_kind: ClassVar[str] = "Gini importance"
    missing_value_rule: ClassVar[str] = (
        "Nothing is imputed: each tree has learnt which way to send a missing value. With the "
        "default options, leaving a value out does not change the risk on average."
    )

    trees: Trees
    importances: Floats  # [d], summing to 1
    bags: int  # With `bag_seed`, this is enough to draw the bags again.
    bag_seed: int
    level_ranks: list[Floats]  # for each category, the number that the trees know each level by
    missing_odds: Floats  # [d], what the odds are multiplied by where a value is missing

    def predict(self, X: Floats) -> Floats:
        encoded, count = _encode_levels(X, self.level_ranks), len(self.trees.roots)
        if self._scorer:
            total = self._scorer.total(encoded)
        else:
            total = map_blocks(self.trees.total, encoded, _ROWS_IN_FLIGHT // count)
        risk = total / count
        for f in self._corrected_features:
            risk = _scale_odds(risk, np.isnan(X[:, f]), self.missing_odds[f])
        return risk

    def log_odds(self, X: Floats) -> Floats:
        return logit(self.predict(X))

    def explain(self, X: Floats) -> tuple[float, Floats]:
        """The trees' mean prediction in training, and each feature's Shapley value, [n, d].

        The correction for a missing value, if there is one, is added to that feature's value.
        """
        encoded, count = _encode_levels(X, self.level_ranks), len(self.trees.roots)
        base = self._explainer.base / count
        values = self._explainer.total(encoded) / count
        for f in self._corrected_features:
            risk = base + values.sum(axis=1)
            values[:, f] += _scale_odds(risk, np.isnan(X[:, f]), self.missing_odds[f]) - risk
        return base, values

    def out_of_bag(self, X: Floats) -> Floats:
        """For each training row, the mean prediction of the trees that never saw it, or NaN."""
        encoded, count = _encode_levels(X, self.level_ranks), len(self.trees.roots)
        predictions = map_blocks(self.trees.walk, encoded, _ROWS_IN_FLIGHT // count)
        bags = islice(_draw_bags(len(X), self.bags, self.bag_seed), count)
        is_unseen = np.transpose([bag == 0 for bag in bags])
        with np.errstate(invalid="ignore"):
            mean: Floats = np.sum(predictions * is_unseen, axis=1) / is_unseen.sum(axis=1)
        return mean

    def __getstate__(self) -> dict[str, Any]:
        """Pickle without the lookup tables, which are large and quick to build again."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @cached_property
    def _corrected_features(self) -> list[int]:
        return [f for f, factor in enumerate(self.missing_odds) if factor != 1]

    @cached_property
    def _scorer(self) -> BitmaskScorer | None:
        d = len(self.importances)
        fits = table_bytes(self.trees, d) <= _MAX_TABLE_BYTES
        return BitmaskScorer(leaves_of(self.trees, d)) if fits else None

    @cached_property
    def _explainer(self) -> TreeShap:
        return TreeShap(leaves_of(self.trees, len(self.importances)))


# Any one of these settings makes `is_textbook` false.
_NOT_TEXTBOOK = {"vote": "average", "features_per": "node", "bags": 0}
_LOWEST_SETTINGS = {"trees": 1, "max_depth": 1, "max_features": 0, "min_leaf": 0, "bags": 0}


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
        """These three settings together ask for the textbook's forest, with nothing added to it."""
        return self.features_per == "tree" and self.bags > 0 and self.vote == "majority"

    def __post_init__(self) -> None:
        check_option_types(self)
        for name, lowest in _LOWEST_SETTINGS.items():
            if getattr(self, name) < lowest:
                raise InputError(f"{name} must be at least {lowest}.")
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
        neutral = neutral_features(columns) if self.blank_share and not self.is_textbook else []
        level_ranks = _rank_levels(X, y, columns)
        bag_seed = int(rng.integers(2**63))

        trees = self._grow_trees(_encode_levels(X, level_ranks), y, neutral, bag_seed, rng)
        importances = _gini_importances(trees, d)
        if self.monotone and not self.is_textbook:
            trees = make_monotone(trees, columns)
        if self.sharpness != 1:
            trees = _sharpen(trees, self.sharpness)
        if self.vote == "majority":
            votes = np.heaviside(trees.value - 0.5, 0.5)  # A tie is half a vote.
            trees = replace(trees, value=votes)

        forest = Forest(trees, importances, self.bags, bag_seed, level_ranks, np.ones(d))
        if neutral:
            forest = replace(forest, missing_odds=_neutral_odds(forest, X, neutral))
        if self.vote == "average" and np.isnan(X[:, neutral]).any():
            forest = _calibrate_in_the_large(forest, X, y)
        return forest

    def _grow_trees(
        self, X: Floats, y: Ints, neutral: list[int], bag_seed: int, rng: np.random.Generator
    ) -> Trees:
        n, d = X.shape
        min_leaf = self.min_leaf or max(10, n // 100)
        # Masking makes each drawn feature less informative, so one more is drawn.
        max_features = self.max_features or math.ceil(math.sqrt(d)) + bool(neutral)
        keep_freed_memory()
        data = rank_rows(X)
        chances = {f: _masking_chances(X[:, f], y, self.blank_share) for f in neutral}
        all_bags = _draw_bags(n, self.bags, bag_seed)

        def draw_features(nodes: Ints) -> Ints:
            shuffled = rng.random((len(nodes), d)).argsort(axis=1)
            return shuffled[:, :max_features]

        def grow_batch(count: int) -> Trees:
            bags = np.array([next(all_bags) for _ in range(count)])
            features_of: Any = draw_features
            if self.features_per == "tree":  # Draw once, and let each node look up its tree's.
                features_of = draw_features(np.arange(count)).__getitem__
            masked = _masked_copies(data, chances, count, rng)
            return grow(masked, y, bags, features_of, self.max_depth, min_leaf, self.criterion)

        batches = blocks(self.trees, _ROWS_IN_FLIGHT // n)
        return Trees.join([grow_batch(batch.stop - batch.start) for batch in batches])


def _draw_bags(n: int, disjoint_bags: int, seed: int) -> Iterator[Ints]:
    """For one tree after another, yield how many times each row is in its bag."""
    rng = np.random.default_rng(seed)
    if disjoint_bags:
        bag_of_row = rng.permutation(n) % disjoint_bags
        for bag in cycle(range(disjoint_bags)):
            yield (bag_of_row == bag).astype(np.intp)
    while True:  # The bootstrap draws n rows with replacement.
        yield np.bincount(rng.integers(n, size=n), minlength=n)


def _gini_importances(trees: Trees, d: int) -> Floats:
    """The mean decrease in impurity: each feature's share of the impurity that splits remove."""
    impurity = trees.cover * trees.value * (1 - trees.value)
    decrease = impurity - impurity[trees.left] - impurity[trees.right]
    is_split = trees.feature != LEAF
    totals = np.bincount(trees.feature[is_split], decrease[is_split], minlength=d)
    return totals / (totals.sum() or 1.0)


def _sharpen(trees: Trees, factor: float) -> Trees:
    """Multiply the leaves' log-odds by `factor`, and shift them to keep their mean risk."""
    is_leaf = trees.feature == LEAF
    cover = trees.cover[is_leaf]
    mean_risk = np.average(trees.value[is_leaf], weights=cover)
    log_odds = factor * logit(trees.value)
    shift = shift_to_mean(log_odds[is_leaf], mean_risk, cover)
    return replace(trees, value=sigmoid(log_odds + shift))


def _rank_levels(X: Floats, y: Ints, columns: Sequence[Column]) -> list[Floats]:
    """Rank each category's levels by their share of class 1. With no category, the list is empty.

    The best split of a category is then a cut, like that of a number (Breiman and others, 1984).
    """
    ranks = []
    for values, column in zip(X.T, columns, strict=True):
        is_level = values[:, None] == np.arange(column.levels)
        # One average row is added to each level, so that a level that was never seen is average.
        share = (y @ is_level + y.mean()) / (is_level.sum(axis=0) + 1)
        ranks.append(share.argsort(kind="stable").argsort() * 1.0)
    return ranks if any(map(len, ranks)) else []


def _encode_levels(X: Floats, level_ranks: list[Floats]) -> Floats:
    """Replace each level of a category with its rank."""
    encoded = X.copy() if level_ranks else X
    for f, ranks in enumerate(level_ranks):
        if len(ranks):
            is_known = ~np.isnan(X[:, f])
            encoded[is_known, f] = ranks.take(X[is_known, f].astype(np.intp))
    return encoded


# Neutral missing values
#
# A tree that has seldom met a missing value sends it with the majority, or learns the outcome of
# the few rows that lacked it. Either way, withholding the value would move the risk. So known
# values are masked at random, until each tree sees each optional feature missing in at least
# `blank_share` of its rows, and in the same share of both classes. That a value is missing then
# says nothing about the label. Two small corrections follow the fit.

_CHANCE_STEPS = 1 << 16  # Chances are 16-bit integers, which are quicker to draw than floats.
_NEGLIGIBLE_SHIFT = 0.005  # in the mean risk; the bundled forest's shifts are at most 0.002
_ROWS_TO_MEASURE = 5000
_MOST_SHIFTS = 50
_CALIBRATION_TOLERANCE = 0.02  # for the distance of observed/expected from 1


def _masking_chances(values: Floats, y: Ints, least_share: float) -> Ints:
    """The chance of masking each of a feature's values, out of `_CHANCE_STEPS`."""
    class_sizes = np.maximum(np.bincount(y, minlength=2), 1)
    missing_shares = np.bincount(y, np.isnan(values), minlength=2) / class_sizes
    target_share = max(least_share, *missing_shares)
    chance_by_class = (target_share - missing_shares) / np.maximum(1 - missing_shares, 1e-9)
    steps: Floats = np.minimum(chance_by_class * _CHANCE_STEPS, _CHANCE_STEPS - 1)
    return steps.astype(np.uint16)[y]


def _masked_copies(
    data: RankedRows, chances: dict[int, Ints], trees: int, rng: np.random.Generator
) -> RankedRows:
    """Copy the rows for each tree, end to end, and mask different values in each copy."""
    if not chances:
        return data
    d, n = data.ranks.shape
    ranks = np.repeat(data.ranks[:, None], trees, axis=1)
    for f, chance in chances.items():
        is_kept = rng.integers(_CHANCE_STEPS, size=(trees, n), dtype=np.uint16) >= chance
        ranks[f] *= is_kept  # Rank 0 means missing.
    return data._replace(ranks=ranks.reshape(d, -1))


def _neutral_odds(forest: Forest, X: Floats, neutral: list[int]) -> Floats:
    """For each feature, find the factor on the odds that keeps the mean risk when it is withheld.

    Masking does nearly all the work. But with few rows, a leaf cannot hold the missing values by
    themselves, and a shift of a point or two can remain. Where none does, the factor is 1.
    """
    X = X[:: math.ceil(len(X) / _ROWS_TO_MEASURE)]
    risk = forest.predict(X)
    factors = np.ones(X.shape[1])
    for f in neutral:
        is_known = ~np.isnan(X[:, f])
        if not is_known.any():
            continue
        withheld = X[is_known]
        withheld[:, f] = np.nan
        risk_if_withheld, mean_risk = forest.predict(withheld), risk[is_known].mean()
        if abs(risk_if_withheld.mean() - mean_risk) > _NEGLIGIBLE_SHIFT:
            shift = shift_to_mean(logit(risk_if_withheld), mean_risk)
            factors[f] = np.exp(shift)
    return factors


def _scale_odds(risk: Floats, where: Bools, factor: float) -> Floats:
    scaled = risk * factor
    return np.where(where, scaled / (scaled + (1 - risk)), risk)


def _calibrate_in_the_large(forest: Forest, X: Floats, y: Ints) -> Forest:
    """Shift the leaves' log-odds until the mean risk is the prevalence.

    Masking moves the mean risk if the training rows lack values mostly in one class.
    """
    prevalence = y.mean()
    for _ in range(_MOST_SHIFTS):
        risk = forest.predict(X)
        observed_over_expected = prevalence / risk.mean()
        if abs(observed_over_expected - 1) < _CALIBRATION_TOLERANCE:
            break
        shift = shift_to_mean(logit(risk), prevalence)
        value = sigmoid(logit(forest.trees.value) + shift)
        forest = replace(forest, trees=replace(forest.trees, value=value))
    return forest
