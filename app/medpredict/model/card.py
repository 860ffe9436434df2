"""The model card: plain data, stored in the model file and served as it is."""

from typing import NotRequired

from typing_extensions import TypedDict


class Figure(TypedDict):
    """A measured value with its 95% confidence interval."""

    value: float
    low: float
    high: float


class Figures(TypedDict):
    """Accuracy, sensitivity and specificity are at the threshold."""

    accuracy: Figure
    sensitivity: Figure
    specificity: Figure
    accuracy_at_half: Figure
    auc: Figure
    log_loss: Figure
    brier: Figure


class RocPoint(TypedDict):
    false_positive_rate: float
    true_positive_rate: float


class CalibrationPoint(TypedDict):
    predicted: float
    observed: float
    rows: int


class Performance(TypedDict):
    method: str
    figures: Figures
    roc: list[RocPoint]
    calibration: list[CalibrationPoint]


class Threshold(TypedDict):
    value: float
    target_sensitivity: float
    sensitivity: float
    specificity: float


class Data(TypedDict):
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


class Algorithm(TypedDict):
    name: str
    settings: dict[str, bool | int | float | str]
    seed: int


class FeatureCard(TypedDict):
    name: str
    title: str
    meaning: str
    unit: str | None
    whole: bool
    optional: bool
    grid: list[str] | None
    accepted_range: list[float]
    training_range: list[float]


class Importances(TypedDict):
    kind: str
    values: dict[str, float]


class Card(TypedDict):
    """What a model is for, what it learnt from, and how well it does."""

    model: str
    model_version: str
    title: str
    purpose: str
    applies_to: str
    not_for: str
    notice: str
    labels: list[str]
    data: Data
    algorithm: Algorithm
    features: list[FeatureCard]
    threshold: Threshold
    performance: Performance
    importances: Importances
    notes: NotRequired[list[str]]  # what training found worth saying
    examples: dict[str, dict[str, float | str | None]]
