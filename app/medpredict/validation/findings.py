"""What an evaluation's figures mean, in plain words.

A finding needs its whole interval to lie beyond a tolerance. So a model that fits raises no alarm,
on few rows or on very many.
"""

from collections.abc import Iterator, Mapping
from typing import Literal

from typing_extensions import TypedDict

from medpredict.validation.intervals import Figure
from medpredict.validation.performance import Assessment

Code = Literal[
    "labels_reversed",
    "training_overlap",
    "miscalibrated",
    "no_net_benefit",
    "shifted",
    "few_events",
]

ENOUGH_EVENTS = 100  # of each class (Collins, Ogundimu and Altman, 2016)
USELESS_AUC = 0.55

_RATIO_TOLERANCE = 1.1
_SLOPE_TOLERANCE = 1.25

_VERDICTS: dict[Code, str] = {
    "labels_reversed": "The labels look reversed, so none of these figures can be used.",
    "training_overlap": "This is no external validation: the model has seen some of these rows.",
    "miscalibrated": "The model's risks are wrong for these patients. Do not use it as it is.",
    "no_net_benefit": "At its threshold, acting on the model does these patients no good.",
    "few_events": "Nothing speaks against the model, but there are too few rows to vouch for it.",
    "shifted": "The model fits these patients, although they differ from its training rows.",
}


class Finding(TypedDict):
    code: Code
    message: str


def find(result: Assessment, disease: str, others: Mapping[Code, str]) -> list[Finding]:
    """The findings, the gravest first. `others` are those that the sample alone cannot show."""
    found = {**dict(_findings(result, disease)), **others}
    if "labels_reversed" in found:  # they would only follow from it
        found.pop("miscalibrated", None)
        found.pop("no_net_benefit", None)
    return [{"code": code, "message": found[code]} for code in _VERDICTS if code in found]


def verdict(result: Assessment, findings: list[Finding]) -> str:
    codes = [finding["code"] for finding in findings]
    if ranks_badly(result) and codes[:1] != ["labels_reversed"]:
        return "The model cannot tell these patients apart. Do not use it for them."
    return _VERDICTS[codes[0]] if codes else "The model fits these patients."


def slope_is_off(result: Assessment) -> bool:
    return _is_beyond(result["figures"]["calibration_slope"], _SLOPE_TOLERANCE)


def looks_reversed(auc: Figure) -> bool:
    return auc["high"] is not None and auc["high"] < 0.5


def ranks_badly(result: Assessment) -> bool:
    return (result["figures"]["auc"]["high"] or 1) < 0.6


def _findings(result: Assessment, disease: str) -> Iterator[tuple[Code, str]]:
    figures, rows, cases = result["figures"], result["rows"], result["positive_rows"]
    if looks_reversed(figures["auc"]):
        yield "labels_reversed", (
            f"The AUC is {figures['auc']['value']:.2f}, well below chance: the rows labelled "
            f"{disease} get the lower risks. Check which label means the disease."
        )  # fmt: skip
    if problems := list(_miscalibration(result)):
        yield "miscalibrated", " ".join(problems)
    if harm := _harm(result):
        yield "no_net_benefit", harm
    if min(cases, rows - cases) < ENOUGH_EVENTS:
        yield "few_events", (
            f"There are {cases:,} rows with the outcome and {rows - cases:,} without. A validation "
            f"needs {ENOUGH_EVENTS} of each, so read the intervals, not the values."
        )  # fmt: skip


def _miscalibration(result: Assessment) -> Iterator[str]:
    figures = result["figures"]
    if _is_beyond(figures["observed_expected"], _RATIO_TOLERANCE):
        predicted, observed = result["mean_probability"], result["positive_rows"] / result["rows"]
        yield (
            f"The model {'overstates' if predicted > observed else 'understates'} the risk: it "
            f"predicts {predicted:.1%} on average, and {observed:.1%} had the outcome."
        )
    if slope_is_off(result):
        slope = figures["calibration_slope"]["value"] or 0
        how = "too extreme" if slope < 1 else "too close to the average"
        yield f"Its risks are {how}: the calibration slope is {slope:.2f}, where 1 is right."


def _harm(result: Assessment) -> str | None:
    benefit, threshold = result["figures"]["net_benefit"]["value"], result["threshold"]
    if benefit is None:
        return None
    prevalence = result["positive_rows"] / result["rows"]
    everyone = prevalence - (1 - prevalence) * threshold / (1 - threshold)
    if benefit > max(everyone, 0) + 1e-6:
        return None
    return (
        f"At the threshold of {threshold:g}, the net benefit is {benefit:.3f}: no better than "
        f"treating {'everyone' if everyone > 0 else 'nobody'} ({max(everyone, 0):.3f})."
    )


def _is_beyond(figure: Figure, tolerance: float) -> bool:
    """Whether a figure that should be 1 is surely off by more than this factor."""
    low, high = figure["low"], figure["high"]
    return low is not None and high is not None and (low > tolerance or high < 1 / tolerance)
