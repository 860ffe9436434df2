"""Convert units, and round off the floating-point error that this leaves."""

import numpy as np

from medpredict.ml.arrays import Floats


def convert(values: Floats, factor: float) -> Floats:
    """Change a unit. Rounding makes 11.1 mmol/L exactly 200 mg/dL, which is a diagnostic level."""
    if factor == 1:
        return values
    with np.errstate(over="ignore"):
        return round_significant(values * factor, 12)


def round_significant(values: Floats, digits: int) -> Floats:
    with np.errstate(all="ignore"):
        decimals = np.clip(digits - 1 - np.floor(np.log10(np.abs(values))), -22, 22)
        up, down = 10.0 ** np.maximum(decimals, 0), 10.0 ** np.maximum(-decimals, 0)
        rounded: Floats = np.round(values * up / down) / up * down
    return rounded
