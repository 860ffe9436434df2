"""The table of algorithms. A task file and a model file name one by its key."""

from typing import NamedTuple

from medpredict.ml.estimator import Estimator, Recipe
from medpredict.ml.forest import Forest, ForestRecipe
from medpredict.ml.logistic import Logistic, LogisticRecipe


class Algorithm(NamedTuple):
    recipe: type[Recipe]
    estimator: type[Estimator]


ALGORITHMS = {
    "logistic": Algorithm(LogisticRecipe, Logistic),
    "forest": Algorithm(ForestRecipe, Forest),
}
