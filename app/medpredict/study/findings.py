"""What an evaluation's figures mean, in plain words, and what to do next.

A finding needs its whole interval to lie beyond a tolerance. So a model that fits raises no alarm,
on few rows or on very many.
"""

import shlex
from collections.abc import Iterator, Sequence

from medpredict.files.values import is_number
from medpredict.model.card import Figure
from medpredict.study.schema import Code, Evaluation, Finding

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


def find(result: Evaluation) -> list[Finding]:
    """The findings, the gravest first."""
    found = dict(_findings(result))
    if "labels_reversed" in found:  # they would only follow from it
        found.pop("miscalibrated", None)
        found.pop("no_net_benefit", None)
    return [{"code": code, "message": found[code]} for code in _VERDICTS if code in found]


def verdict(result: Evaluation) -> str:
    codes = [finding["code"] for finding in result["findings"]]
    if _ranks_badly(result) and codes[:1] != ["labels_reversed"]:
        return "The model cannot tell these patients apart. Do not use it for them."
    return _VERDICTS[codes[0]] if codes else "The model fits these patients."


def next_command(result: Evaluation, negative_label: str, arguments: Sequence[str]) -> str | None:
    """`arguments` are the model, the file and the options that say how to read it."""
    codes = [finding["code"] for finding in result["findings"]]
    if "labels_reversed" in codes:
        if not is_number(negative_label) or "--positive-label" in arguments:
            return None
        return shlex.join(
            ["medpredict", "evaluate", *arguments, "--positive-label", negative_label]
        )
    if _ranks_badly(result) or not {"miscalibrated", "no_net_benefit"} & set(codes):
        return None
    slope = result["figures"]["calibration_slope"]
    method = ["--method", "slope"] if _is_beyond(slope, _SLOPE_TOLERANCE) else []
    return shlex.join(["medpredict", "recalibrate", *arguments, *method, "--out", "my-models"])


def looks_reversed(auc: Figure) -> bool:
    return auc["high"] is not None and auc["high"] < 0.5


def _ranks_badly(result: Evaluation) -> bool:
    return (result["figures"]["auc"]["high"] or 1) < 0.6


def _findings(result: Evaluation) -> Iterator[tuple[Code, str]]:
    figures, rows, cases = result["figures"], result["rows"], result["positive_rows"]
    if looks_reversed(figures["auc"]):
        yield "labels_reversed", (
            f"The AUC is {figures['auc']['value']:.2f}, well below chance: the rows labelled "
            f"{result['labels'][1]} get the lower risks. Check which label means the disease."
        )  # fmt: skip
    if result["overlap"]:
        shares = (f"{o['use']} on about {o['share']['value']:.0%}" for o in result["overlap"])
        message = (
            f"The model was {' and '.join(shares)} of these rows, so its figures are too good."
        )
        yield "training_overlap", f"{message} Evaluate it on patients that it has not seen."
    if problems := list(_miscalibration(result)):
        yield "miscalibrated", " ".join(problems)
    if harm := _harm(result):
        yield "no_net_benefit", harm
    if min(cases, rows - cases) < ENOUGH_EVENTS:
        yield "few_events", (
            f"There are {cases:,} rows with the outcome and {rows - cases:,} without. A validation "
            f"needs {ENOUGH_EVENTS} of each, so read the intervals, not the values."
        )  # fmt: skip
    if result["shifted"]:
        messages = [shift["message"] for shift in result["shifted"]]
        more = [f"And {len(messages) - 3} more have shifted."] if len(messages) > 3 else []
        yield "shifted", " ".join(messages[:3] + more)


def _miscalibration(result: Evaluation) -> Iterator[str]:
    figures = result["figures"]
    if _is_beyond(figures["observed_expected"], _RATIO_TOLERANCE):
        predicted, observed = result["mean_probability"], result["positive_rows"] / result["rows"]
        yield (
            f"The model {'overstates' if predicted > observed else 'understates'} the risk: it "
            f"predicts {predicted:.1%} on average, and {observed:.1%} had the outcome."
        )
    if _is_beyond(figures["calibration_slope"], _SLOPE_TOLERANCE):
        slope = figures["calibration_slope"]["value"] or 0
        how = "too extreme" if slope < 1 else "too close to the average"
        yield f"Its risks are {how}: the calibration slope is {slope:.2f}, where 1 is right."


def _harm(result: Evaluation) -> str | None:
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
