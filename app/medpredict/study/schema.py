"""What an evaluation gives. It is plain data, which `--json` prints as it is."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

from medpredict.files.source import LeftOut
from medpredict.model.card import Comparison, Figure, Figures, Performance
from medpredict.model.shifts import Shift

Code = Literal[
    "labels_reversed",
    "training_overlap",
    "miscalibrated",
    "no_net_benefit",
    "shifted",
    "few_events",
]


class Finding(TypedDict):
    code: Code
    message: str


class SkippedRow(TypedDict):
    row: int
    error: str


class CurvePoint(TypedDict):
    predicted: float
    observed: float
    low: float
    high: float


class ThresholdRow(TypedDict):
    threshold: float
    share_positive: float
    sensitivity: float | None
    specificity: float | None
    ppv: float | None
    npv: float | None
    net_benefit: float | None


class DecisionPoint(TypedDict):
    """The net benefit of acting on the model's answer, on everyone, and on nobody."""

    threshold: float
    net_benefit: float
    treat_all: float
    treat_none: float


class Subgroup(TypedDict):
    column: str
    group: str
    rows: int
    positive_rows: int
    figures: Figures


class Overlap(TypedDict):
    use: str  # what the model did with those rows
    share: Figure


class Evaluation(Performance):
    verdict: str
    findings: list[Finding]
    next_command: str | None
    model: str
    model_version: str
    title: str
    labels: list[str]
    cohort: str | None  # the file's name
    threshold: float
    rows: int
    positive_rows: int
    mean_probability: float
    diagnostic: dict[str, int]  # rows at a diagnostic level, which the figures leave out
    is_training_data: bool
    overlap: list[Overlap]
    shifted: list[Shift] | None  # null if the model stores no distribution
    confusion_matrix: dict[str, int]
    calibration_curve: list[CurvePoint]
    thresholds: list[ThresholdRow]
    decision_curve: list[DecisionPoint]
    subgroups: NotRequired[list[Subgroup]]
    against: NotRequired[Comparison]
    skipped: list[SkippedRow]
    left_out: list[LeftOut]
