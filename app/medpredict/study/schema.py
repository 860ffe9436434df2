"""What an evaluation gives. It is plain data, which `--json` prints as it is."""

from typing import NotRequired

from typing_extensions import TypedDict

from medpredict.files.sheet import LeftOut
from medpredict.model.history import Rivalry
from medpredict.model.shifts import Shift
from medpredict.study.rivals import Overlap
from medpredict.study.subgroups import Subgroup
from medpredict.validation.findings import Finding
from medpredict.validation.performance import Assessment


class SkippedRow(TypedDict):
    row: int
    error: str


class Evaluation(Assessment):
    verdict: str
    findings: list[Finding]
    next_command: str | None
    model: str
    model_version: str
    title: str
    labels: list[str]
    cohort: str | None  # the file's name
    diagnostic: dict[str, int]  # rows at a diagnostic level, which the figures leave out
    is_training_data: bool
    overlap: list[Overlap]
    shifted: list[Shift] | None  # null if the model stores no distribution
    subgroups: NotRequired[list[Subgroup]]
    against: NotRequired[Rivalry]
    skipped: list[SkippedRow]
    left_out: list[LeftOut]
