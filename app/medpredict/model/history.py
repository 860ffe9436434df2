"""Where a predictor came from, and what was measured on the way. No answer depends on it."""

from typing import NotRequired

from typing_extensions import TypedDict

from medpredict.errors import quoted
from medpredict.validation.comparison import Comparison
from medpredict.validation.figures import Scorecard
from medpredict.validation.intervals import Figure
from medpredict.validation.performance import Performance


class RowsUsed(TypedDict):
    """`sha256` is of the file; `rows_sha256` is of its distinct rows, however they were saved."""

    origin: str
    credit: str | None
    simulated: bool | None
    sha256: str | None
    rows_sha256: str
    rows: int
    positive_rows: int
    repeated_rows: int
    skipped_rows: int
    ignored_columns: NotRequired[list[str]]


class AlgorithmUsed(TypedDict):
    name: str
    settings: NotRequired[dict[str, bool | int | float | str]]
    seed: NotRequired[int]


class ThresholdUsed(TypedDict):
    value: float
    target_sensitivity: float | None  # null if the threshold was given
    sensitivity: float | None
    specificity: float | None


class Importances(TypedDict):
    kind: str
    values: dict[str, float]


class OddsRatio(TypedDict):
    feature: str
    value: float | str | None  # null for "not measured"
    against: float | str | None
    odds_ratio: Figure


class Stability(TypedDict):
    """How far a patient's risk moves when the model is fitted again to a bootstrap sample."""

    refits: int
    mean_change: float
    high_change: float  # 95% of the changes are smaller


class Rivalry(Comparison):
    """This model less another."""

    model_version: str  # of the other
    has_seen_rows: bool  # whether the other was fitted or tuned on some of them


class Horizon(TypedDict):
    time_column: str
    horizon: float


class LineageStep(TypedDict):
    """One recalibration of a parent version. Both are at the new threshold; `after` is held out."""

    parent: str
    method: str
    cohort: RowsUsed
    intercept: float
    slope: float
    before: Scorecard
    after: Scorecard
    follow_up: NotRequired[Horizon]


class Measurements(TypedDict, total=False):
    """The part of a history that a card has only if it is known."""

    origin: str  # of a model that was not fitted here
    data: RowsUsed
    performance: Performance
    importances: Importances
    odds_ratios: list[OddsRatio]  # of a logistic model, each with the other features held still
    stability: Stability
    replaces: Rivalry
    lineage: list[LineageStep]  # the oldest step first
    notes: list[str]  # what training found worth saying


class History(Measurements, total=False):
    """Each key replaces what the card would say without it."""

    purpose: str
    applies_to: str
    missing_values: str
    algorithm: AlgorithmUsed
    threshold: ThresholdUsed


def horizon_of(history: History) -> Horizon | None:
    """The time within which the risk is, if the last recalibration of the risks had one."""
    steps = [step for step in history.get("lineage", []) if step["method"] != "none"]
    return steps[-1].get("follow_up") if steps else None


def describe_horizon(own: Horizon) -> str:
    return (
        f"The model was recalibrated to the risk within {own['horizon']:g}, in the unit of the "
        f"column {quoted(own['time_column'])}."
    )
