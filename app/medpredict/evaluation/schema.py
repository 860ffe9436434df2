"""What an evaluation gives. It is plain data, which `--json` prints as it is."""

from typing import NotRequired

from typing_extensions import TypedDict

from medpredict.cohort.audit_join import Join
from medpredict.cohort.follow_up import FollowUpCounts
from medpredict.cohort.labels import LabelCoding
from medpredict.cohort.risks import RiskColumn
from medpredict.evaluation.comparison import ColumnRivalry, Overlap
from medpredict.evaluation.groups import CheckedGroup, Subgroup
from medpredict.evaluation.participants import Characteristic, Exclusion
from medpredict.evaluation.verdict import Judgement
from medpredict.model.card import Rivalry
from medpredict.model.shifts import Shift
from medpredict.stats.curves import Assessment
from medpredict.tables.sheet import LeftOut


class SkippedRow(TypedDict):
    row: int
    error: str


class DiagnosticRows(TypedDict):
    """The rows at a diagnostic level, which the figures leave out."""

    rows: int
    positive_rows: int | None  # null if they are 1 to 4 patients


class Appraisal(Judgement, Assessment):
    """What risks and outcomes show by themselves."""

    threshold_is_default: bool  # neither the caller nor a model gave one
    checked_groups: list[CheckedGroup]
    subgroups: NotRequired[list[Subgroup]]


class Evaluation(Appraisal):
    advice: str
    next_command: str | None
    model: str | None  # null for a column of risks
    model_version: str | None
    risk_column: NotRequired[RiskColumn]
    audit: NotRequired[Join]
    follow_up: NotRequired[FollowUpCounts]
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
    is_training_data: bool | None  # null for a column of risks, where it cannot be known
    overlap: list[Overlap]
    reference: str | None  # the rows that `shifted` and `characteristics` compare with
    shifted: list[Shift] | None  # null if the model stores no distribution
    against: NotRequired[Rivalry | ColumnRivalry]
    skipped: list[SkippedRow]
    left_out: list[LeftOut]
