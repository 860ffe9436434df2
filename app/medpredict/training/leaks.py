"""Notice a column that gives the label away, as one does that is known only afterwards."""

import numpy as np

from medpredict.ml.arrays import Floats, Ints
from medpredict.validation.figures import auc
from medpredict.validation.sample import Sample

# The best real measurements reach about 0.97, as the size of a tumour's nuclei does.
_NUMBER_AUC, _CATEGORY_AUC = 0.99, 0.96
_ONE_SIDED_AUC = 0.9  # where one of the column's values is found in one class only
_MOST_GRADES = 5  # A number with so few values counts as a category.
_MOST_CODES = 10  # With up to so many, its order may mean nothing.
_FEWEST_ROWS = 20  # of each class


def gives_label_away(values: Floats, is_category: bool, y: Ints) -> bool:
    """By its values, or by which rows lack it."""
    is_gap = np.isnan(values)
    if _codes_give_away(is_gap.astype(np.intp), y):
        return True
    values, y = values[~is_gap], y[~is_gap]
    if np.bincount(y, minlength=2).min() < _FEWEST_ROWS or is_gap.mean() > 0.5:
        return False
    distinct, codes = np.unique(values, return_inverse=True)
    if is_category:
        return _codes_give_away(codes, y)
    least_auc = _CATEGORY_AUC if len(distinct) <= _MOST_GRADES else _NUMBER_AUC
    if len(distinct) <= _MOST_CODES and _codes_give_away(codes, y, least_auc):
        return True
    return abs(auc(Sample.of(values, y)).value - 0.5) >= _NUMBER_AUC - 0.5


def _codes_give_away(codes: Ints, y: Ints, least_auc: float = _CATEGORY_AUC) -> bool:
    rows, cases = np.bincount(codes), np.bincount(codes, y)
    if np.count_nonzero(rows) < 2 or np.bincount(y, minlength=2).min() < _FEWEST_ROWS:
        return False
    # Each row is judged by the other half of the rows, so that rare levels do not flatter it.
    half = np.arange(len(y)) % 2
    seen, ill = (np.bincount(2 * codes + half, each, 2 * len(rows)) for each in (None, y))
    other_half = 2 * codes + 1 - half
    risk = (ill[other_half] + y.mean()) / (seen[other_half] + 1)
    value = auc(Sample.of(risk, y)).value
    is_one_sided = ((rows >= _FEWEST_ROWS) & ((cases == rows) | (cases == 0))).any()
    return value >= (_ONE_SIDED_AUC if is_one_sided and len(rows) == 2 else least_auc)
