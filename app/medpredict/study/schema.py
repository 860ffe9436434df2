"""What an evaluation gives. It is plain data, which `--json` prints as it is."""

from typing import NotRequired

from typing_extensions import TypedDict

from medpredict.files.labels import LabelCoding
from medpredict.files.sheet import LeftOut
from medpredict.model.history import Rivalry
from medpredict.model.shifts import Shift
from medpredict.study.grouping import CheckedGroup, Subgroup
from medpredict.study.participants import Characteristic, Exclusion
from medpredict.study.rivals import Overlap
from medpredict.validation.findings import Judgement
from medpredict.validation.performance import Assessment


class SkippedRow(TypedDict):
    row: int
    error: str


class DiagnosticRows(TypedDict):
    """The rows at a diagnostic level, which the figures leave out."""

    rows: int
    positive_rows: int | None  # null if they are 1 to 4 patients


class Evaluation(Judgement, Assessment):
    advice: str
    next_command: str | None
    model: str
    model_version: str
    title: str
    labels: list[str]
    date: str
    cohort: str | None  # the file's name
    outcome: LabelCoding
    patient_column: str | None
    prevalence: float | None  # as it was given
    exclusions: list[Exclusion]
    diagnostic: DiagnosticRows
    characteristics: list[Characteristic]
    is_training_data: bool
    overlap: list[Overlap]
    reference: str | None  # the rows that `shifted` and `characteristics` compare with
    shifted: list[Shift] | None  # null if the model stores no distribution
    checked_groups: list[CheckedGroup]
    subgroups: NotRequired[list[Subgroup]]
    against: NotRequired[Rivalry]
    skipped: list[SkippedRow]
    left_out: list[LeftOut]
