"""What a model remembers of its training rows. None of it is any one patient's row."""

from dataclasses import dataclass

from medpredict.ml.arrays import Floats


@dataclass(frozen=True, eq=False)
class Profile:
    ranges: Floats  # [d, 2]: each feature's least and greatest value
