from dataclasses import replace

import pytest

from medpredict import InputError
from medpredict.task.definition import Task
from tests.helpers import BREAST, DIABETES


@pytest.mark.parametrize("task", [BREAST, DIABETES], ids=lambda task: task.name)
def test_a_task_survives_its_plain_form(task):
    assert Task.from_dict(task.to_dict()) == task


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"spellings": ("plas",)}, "features.bmi.spellings: 'plas' could also mean glucose"),
        ({"range": (100, 10)}, "features.bmi.range"),
        ({"range": (10, float("inf"))}, "features.bmi.range"),
        ({"range": (0, 100)}, "features.bmi.zero_is_missing"),
        ({"range": (40, 100)}, "examples.Higher risk: bmi must be"),
        ({"levels": ("a", "b")}, "features.bmi: give either range"),
        ({"diagnostic_from": 500}, "features.bmi.diagnostic_from"),
        ({"at_least": "height"}, "features.bmi.at_least"),
        ({"other_units": {"x": 0}}, "features.bmi.other_units"),
        ({"name": "id"}, "features.id: requests use that key"),
        ({"name": "body mass"}, "features.body mass: a name is"),
        ({"name": "age"}, "features: give 1 to 500, each with its own name"),
    ],
)
def test_a_bad_feature_is_refused_by_its_key(changes, message):
    with pytest.raises(InputError, match=message):
        DIABETES.with_feature("bmi", **changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": "../x"}, "name:"),
        ({"labels": ("yes", "Yes")}, "labels:"),
        ({"sensitivity": 90}, "sensitivity:"),
        ({"algorithm": "svm"}, "algorithm: the choices are logistic and forest"),
        ({"options": {"solver": "newton"}}, "options.solver: forest takes"),
        ({"options": {"trees": "many"}}, "options: trees must be a whole number"),
        ({"features": ()}, "features:"),
    ],
)
def test_a_bad_task_is_refused_by_its_key(changes, message):
    with pytest.raises(InputError, match=message):
        replace(DIABETES, **changes)
