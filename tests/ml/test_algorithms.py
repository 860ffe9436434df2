"""Options that cannot take effect."""

from dataclasses import replace

import numpy as np
import pytest

from medpredict import load, save
from medpredict.bundled.simulate import simulate
from medpredict.errors import InputError
from medpredict.ml.algorithms import ALGORITHMS, refuse_idle_options
from tests.helpers import DIABETES

X, y = simulate(600, seed=0)
TEXTBOOK = {"trees": 5, "features_per": "tree", "bags": 2, "vote": "majority", "min_leaf": 2}


def risks(algorithm, options):
    recipe = ALGORITHMS[algorithm](**options)
    return recipe.fit(X, y, DIABETES.columns, np.random.default_rng(0)).predict(X).tolist()


@pytest.mark.parametrize(
    ("algorithm", "others", "option", "needed"),
    [
        ("logistic", {}, {"step": 0.0001}, {"solver": "batch"}),
        (
            "logistic",
            {"solver": "stochastic", "iterations": 9},
            {"step": 1e-4},
            {"solver": "batch"},
        ),
        ("forest", TEXTBOOK, {"blank_share": 0.5}, {"vote": "average"}),
    ],
)
def test_an_idle_option_is_refused_with_the_option_that_it_needs(algorithm, others, option, needed):
    assert risks(algorithm, others | option) == risks(algorithm, others)
    refuse_idle_options(algorithm, others)
    [(name, value)] = needed.items()
    with pytest.raises(
        InputError, match=f"{next(iter(option))} has no effect unless {name} is {value}"
    ):
        refuse_idle_options(algorithm, others | option)

    refuse_idle_options(algorithm, others | needed | option)
    assert risks(algorithm, others | needed | option) != risks(algorithm, others | needed)


@pytest.mark.parametrize(
    ("others", "option"),
    [
        (TEXTBOOK | {"features_per": "node"}, {"monotone": False}),
        (TEXTBOOK | {"bags": 0}, {"blank_share": 0.5}),
        (TEXTBOOK | {"min_leaf": 10, "trees": 20}, {"sharpness": 3.0}),  # Some votes change sides.
    ],
)
def test_an_option_that_takes_effect_is_accepted(others, option):
    refuse_idle_options("forest", others | option)
    assert risks("forest", others | option) != risks("forest", others)


def test_a_saved_model_with_an_idle_option_still_opens(tmp_path):
    model = load("breast-cancer")
    task = replace(model.task, options=model.task.options | {"step": 0.5})
    save(replace(model, task=task), tmp_path / "old.joblib")
    assert load(tmp_path / "old.joblib").task.options["step"] == 0.5


def test_the_textbook_forest_cannot_be_asked_to_be_monotone():
    refuse_idle_options("forest", TEXTBOOK | {"monotone": False})
    with pytest.raises(InputError, match="monotone has no effect"):
        refuse_idle_options("forest", TEXTBOOK | {"monotone": True})
