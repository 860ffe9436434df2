"""Groups of 1 to 4 patients are recognised and pooled."""

import numpy as np
import pytest

from medpredict.stats.privacy import differ_by_a_few, pool_small_groups
from tests.evaluation.cohorts import constant


@pytest.mark.parametrize("design", [{}, {"patient": np.arange(400) // 2}], ids=["rows", "visits"])
def test_groups_that_differ_by_one_to_four_patients_are_recognised(design):
    sample, step = constant(0.3, 120, 400, **design), 2 if design else 1
    differ = [differ_by_a_few(sample, np.arange(100), np.arange(100 + step * n)) for n in range(7)]
    assert differ == [False, True, True, True, True, False, False]


def test_groups_of_five_patients_are_the_smallest_that_are_kept():
    rows = {"a": np.arange(5), "b": np.arange(5, 9), "c": np.arange(9, 10), "d": np.arange(10, 50)}
    assert [*pool_small_groups(constant(0.3, 15, 50), rows)] == ["a", "d", "(rarer values)"]
