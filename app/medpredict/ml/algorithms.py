"""The algorithms that a task can name, and the estimators that come of them."""

from collections.abc import Mapping
from typing import Any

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
    """With no option, a logistic regression chooses its own curves. Any option makes it plain."""
    if algorithm == "logistic" and not options:
        return AdditiveRecipe()
    return ALGORITHMS[algorithm](**options)
