"""What can be found, and the conclusion that follows from the findings alone."""

from collections.abc import Mapping
from typing import Literal

from typing_extensions import TypedDict

Conclusion = Literal["fits", "inconclusive", "does_not_fit", "not_valid"]
Code = Literal[
    "labels_reversed",
    "training_overlap",
    "rows_excluded",
    "poor_ranking",
    "miscalibrated",
    "subgroup_miscalibrated",
    "diagnostic_contradicted",
    "no_net_benefit",
    "ranking_only",
    "design_unclear",
    "horizon_unclear",
    "imprecise",
    "few_events",
    "subgroup_doubtful",
    "slightly_miscalibrated",
    "shifted",
]

_CANNOT_JUDGE = "These rows cannot judge the model"
_DOES_NOT_FIT = "The model does not fit these patients"
_CANNOT_TELL = "These rows cannot show whether the model fits"
_FITS = "The model fits these patients"

# The gravest first. The first that is found gives the conclusion and the verdict.
_MEANINGS: dict[Code, tuple[Conclusion, str]] = {
    "labels_reversed": ("not_valid", f"{_CANNOT_JUDGE}: their labels look reversed."),
    "training_overlap": ("not_valid", f"{_CANNOT_JUDGE}: it has seen some of them before."),
    "rows_excluded": ("not_valid", f"{_CANNOT_JUDGE}: too many of them were left out."),
    "poor_ranking": ("does_not_fit", f"{_DOES_NOT_FIT}: it can hardly tell them apart."),
    "miscalibrated": ("does_not_fit", f"{_DOES_NOT_FIT}: its risks are wrong for them."),
    "subgroup_miscalibrated": ("does_not_fit", f"{_DOES_NOT_FIT}: it is wrong for a group."),
    "diagnostic_contradicted": ("does_not_fit", f"{_DOES_NOT_FIT}: its diagnostic rule fails."),
    "no_net_benefit": ("does_not_fit", f"{_DOES_NOT_FIT}: at this threshold, it does harm."),
    "ranking_only": ("inconclusive", "This is a score in points, so only its ranking is judged."),
    "design_unclear": ("inconclusive", f"{_CANNOT_TELL}: they look picked by their outcome."),
    "horizon_unclear": ("inconclusive", f"{_CANNOT_TELL}: the horizon may be wrong."),
    "imprecise": ("inconclusive", f"{_CANNOT_TELL}: the intervals are too wide."),
    "few_events": ("inconclusive", f"{_CANNOT_TELL}: there are too few of them."),
    "subgroup_doubtful": ("fits", f"{_FITS} as a whole, but may be wrong for a group."),
    "slightly_miscalibrated": ("fits", f"{_FITS}, although its risks are a little off."),
    "shifted": ("fits", f"{_FITS}, although they differ from those that it was made for."),
}


class Finding(TypedDict):
    code: Code
    message: str


class Judgement(TypedDict):
    conclusion: Conclusion
    verdict: str
    findings: list[Finding]  # the gravest first


def conclude(found: Mapping[Code, str]) -> Judgement:
    codes = [code for code in _MEANINGS if code in found]
    if "rows_excluded" in found:  # The rows that are left may make a good model look bad.
        codes = [code for code in codes if _MEANINGS[code][0] == "not_valid" or code == "shifted"]
    if "training_overlap" in found:  # More rows like these would show nothing.
        codes = [code for code in codes if _MEANINGS[code][0] != "inconclusive"]
    conclusion, verdict = _MEANINGS[codes[0]] if codes else ("fits", f"{_FITS}.")
    if conclusion == "inconclusive" and "slightly_miscalibrated" in found:
        codes.sort(key=lambda code: code != "slightly_miscalibrated")  # It is the news.
        verdict = "The model's risks are surely off here, but these rows cannot show by how much."
    if codes[:1] == ["miscalibrated"] and "design_unclear" in found:
        verdict = f"{_DOES_NOT_FIT}, unless the rows were picked by their outcome."
    if conclusion == "does_not_fit" and "horizon_unclear" in found:
        verdict = f"{_DOES_NOT_FIT}, unless its risk is for another length of time."
    findings: list[Finding] = [{"code": code, "message": found[code]} for code in codes]
    return {"conclusion": conclusion, "verdict": verdict, "findings": findings}
