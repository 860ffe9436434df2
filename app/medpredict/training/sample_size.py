"""Whether there are enough patients for a model, by the criteria of Riley and others (2020)."""

import math

from medpredict.validation.intervals import Z
from medpredict.validation.precision import ENOUGH_EVENTS

_SHRINKAGE = 0.9
_OPTIMISM = 0.05  # in Nagelkerke's R²
_MARGIN = 0.05  # of the overall risk
_LEAST_R2 = 0.05  # Nagelkerke's, for a model that shows even less


def patients_needed(parameters: int, prevalence: float, log_loss: float) -> int:
    """`log_loss` is cross-validated, and stands for the fit that can be expected."""
    null_loss = -prevalence * math.log(prevalence) - (1 - prevalence) * math.log(1 - prevalence)
    most_r2 = 1 - math.exp(-2 * null_loss)
    r2 = max(1 - math.exp(-2 * (null_loss - log_loss)), _LEAST_R2 * most_r2)  # Cox and Snell's
    shrinkage = max(_SHRINKAGE, r2 / (r2 + _OPTIMISM * most_r2))
    against_overfitting = parameters / ((shrinkage - 1) * math.log(1 - r2 / shrinkage))
    for_overall_risk = (Z / _MARGIN) ** 2 * prevalence * (1 - prevalence)
    return math.ceil(max(against_overfitting, for_overall_risk))


def sample_size_note(
    parameters: int, patients: int, by_class: tuple[int, int], log_loss: float
) -> str | None:
    rarer = min(by_class)
    needed = patients_needed(parameters, rarer / sum(by_class), log_loss)
    if patients < needed:
        return (
            f"There are few events: for {parameters:,} parameters, Riley's criteria advise "
            f"{needed:,} patients, and there are {patients:,}. Expect the risks to be unstable."
        )
    if rarer < ENOUGH_EVENTS:
        return f"There are few events: the rarer class has {rarer} patients, so read the intervals."
    return None
