"""Grow several trees together, a level at a time, so that each NumPy call works on many nodes."""

from collections.abc import Callable
from itertools import count

import numpy as np

from medpredict.ml.arrays import Ints
from medpredict.ml.splitting import BaggedRows, Criterion, RankedRows, Tally, best_splits
from medpredict.ml.trees import LEAF, Trees


def grow(
    data: RankedRows,
    y: Ints,
    bags: Ints,
    draw_features: Callable[[Ints], Ints],
    max_depth: int,
    min_leaf: int,
    criterion: Criterion,
) -> Trees:
    """Grow one tree for each row of `bags` [trees, n], which counts the draws of each row.

    `draw_features` takes the tree of each node and gives the features to try, [nodes, m].
    `min_leaf` counts distinct rows.
    """
    samples = BaggedRows.of(data, bags, y)
    order = np.arange(len(samples.row))  # which of them the current level holds, node by node
    tree = np.arange(len(bags))
    nodes = Tally(np.count_nonzero(bags, axis=1), bags.sum(axis=1) * 1.0, bags @ y * 1.0)

    levels: list[dict[str, np.ndarray]] = []
    numbered = 0
    for depth in count():
        level = _as_leaves(nodes)
        levels.append(level)
        numbered += len(tree)
        mixed = (nodes.positive > 0) & (nodes.positive < nodes.weight)
        is_open = mixed & (nodes.rows >= 2 * min_leaf)
        if depth == max_depth or not is_open.any():
            break
        samples = samples.at(order[np.repeat(is_open, nodes.rows)])
        nodes, tree = nodes.at(is_open), tree[is_open]
        splits = best_splits(data, samples, nodes, draw_features(tree), min_leaf, criterion)
        found = splits.found

        # The next level is all the left children, then all the right ones.
        parents = np.flatnonzero(is_open)[found]
        level["feature"][parents] = splits.feature
        level["cut"][parents] = data.cuts[splits.feature, splits.rank]
        level["missing_left"][parents] = splits.missing_left
        level["left"][parents] = numbered + np.arange(len(parents))
        level["right"][parents] = numbered + len(parents) + np.arange(len(parents))

        if not found.all():
            samples, nodes = samples.at(np.flatnonzero(found.repeat(nodes.rows))), nodes.at(found)
        rank = data.ranks_of(samples.row, splits.feature, nodes.rows)
        goes_left = rank <= np.repeat(splits.rank.astype(rank.dtype), nodes.rows)
        goes_left &= (rank > 0) | np.repeat(splits.missing_left, nodes.rows)
        order = np.concatenate([np.flatnonzero(goes_left), np.flatnonzero(~goes_left)])
        nodes = splits.left.concat(nodes.minus(splits.left))
        tree = np.tile(tree[found], 2)

    columns = {name: np.concatenate([level[name] for level in levels]) for name in levels[0]}
    return Trees(roots=np.arange(len(bags), dtype=np.int32), **columns)


def _as_leaves(nodes: Tally) -> dict[str, np.ndarray]:
    size = len(nodes.rows)
    return {
        "feature": np.full(size, LEAF, np.int32),
        "cut": np.zeros(size),
        "missing_left": np.zeros(size, np.bool_),
        "left": np.zeros(size, np.int32),
        "right": np.zeros(size, np.int32),
        "value": nodes.positive / nodes.weight,
        "cover": nodes.weight,
    }
