"""The algorithms that a task can name, and the estimators that a model file can hold."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from medpredict.errors import InputError
from medpredict.ml.additive import Additive, AdditiveRecipe
from medpredict.ml.equation import Equation
from medpredict.ml.estimator import Estimator, Recipe
from medpredict.ml.forest import Forest, ForestRecipe
from medpredict.ml.logistic import Logistic, LogisticRecipe
from medpredict.ml.onnx_model import OnnxModel

# The fields of each recipe are that algorithm's options.
ALGORITHMS: dict[str, type[Recipe]] = {"logistic": LogisticRecipe, "forest": ForestRecipe}
# A model file names its estimator by one of these keys.
ESTIMATORS: dict[str, type[Estimator]] = {
    "additive": Additive,
    "logistic": Logistic,
    "forest": Forest,
    "equation": Equation,
    "onnx": OnnxModel,
}


def recipe_for(algorithm: str, options: Mapping[str, Any]) -> Recipe:
    """Without options, "logistic" means the additive model. Any option makes it the plain one."""
    if algorithm == "logistic" and not options:
        return AdditiveRecipe()
    return ALGORITHMS[algorithm](**options)


def refuse_idle_options(algorithm: str, options: Mapping[str, Any]) -> None:
    """Refuse an option that cannot take effect, given the others.

    A recipe does not check this itself, since a saved model with such an option must still open.
    """
    declared = fields(ALGORITHMS[algorithm])
    settings = {option.name: options.get(option.name, option.default) for option in declared}
    for option in declared:
        needs = option.metadata.get("needs", {})
        is_turned_on = options.get(option.name)
        takes_effect = any(settings[name] == value for name, value in needs.items())
        if needs and is_turned_on and not takes_effect:
            name, value = next(iter(needs.items()))
            raise InputError(f"The option {option.name} has no effect unless {name} is {value}.")
