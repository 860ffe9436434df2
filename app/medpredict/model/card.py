"""The model card: plain data, stored in the model file and served as it is."""

from typing import NotRequired

from typing_extensions import TypedDict


class Figure(TypedDict):
    """A measured value with its 95% confidence interval. All are null if the rows cannot tell."""

    value: float | None
    low: float | None
    high: float | None


class Figures(TypedDict):
    """Those that depend on a threshold are at the model's. A card of format 1 has the first 7."""

    accuracy: Figure
    sensitivity: Figure
    specificity: Figure
    accuracy_at_half: Figure
    auc: Figure
    log_loss: Figure
    brier: Figure
    ppv: NotRequired[Figure]
    npv: NotRequired[Figure]
    calibration_intercept: NotRequired[Figure]
    calibration_slope: NotRequired[Figure]
    observed_expected: NotRequired[Figure]
    scaled_brier: NotRequired[Figure]
    net_benefit: NotRequired[Figure]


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
    target_sensitivity: float | None  # null if the threshold was given
    sensitivity: float | None
    specificity: float | None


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
    ignored_columns: NotRequired[list[str]]


class Algorithm(TypedDict):
    name: str
    settings: dict[str, bool | int | float | str]
    seed: int


class Distribution(TypedDict):
    """The rows up to each edge, then those above the last, then those in which it is missing."""

    edges: list[float]
    counts: list[int]


class FeatureCard(TypedDict):
    name: str
    title: str
    meaning: str
    unit: str | None
    whole: bool
    optional: bool
    grid: list[str] | None
    accepted_range: list[float]
    training_range: list[float] | None  # null if the model does not use the feature
    levels: NotRequired[list[str]]
    distribution: NotRequired[Distribution]


class Importances(TypedDict):
    kind: str
    values: dict[str, float]


class Stability(TypedDict):
    """How far a patient's risk moves when the model is fitted again to a bootstrap sample."""

    refits: int
    mean_change: float
    high_change: float  # 95% of the changes are smaller


class Comparison(TypedDict):
    """This model less another, paired by row. Net benefit is at this model's threshold for both."""

    model_version: str  # of the other
    rows: int
    has_seen_rows: bool  # whether the other was fitted or tuned on some of them
    auc_difference: Figure
    brier_difference: Figure
    log_loss_difference: Figure
    sensitivity_difference: Figure
    specificity_difference: Figure
    net_benefit_difference: Figure
    changed_decisions: int
    newly_positive: dict[str, int]  # the rows that only this model flags, by their true label
    newly_negative: dict[str, int]


class Recalibration(TypedDict):
    """One step from a parent version. `after` is cross-validated on the cohort."""

    parent: str
    method: str
    cohort: Data
    intercept: float
    slope: float
    before: Figures
    after: Figures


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
    stability: NotRequired[Stability]
    replaces: NotRequired[Comparison]
    lineage: NotRequired[list[Recalibration]]  # the oldest step first
    notes: NotRequired[list[str]]  # what training found worth saying
    examples: dict[str, dict[str, float | str | None]]
