"""An evaluation's tables as rows of text, which the terminal and the report both show."""

from collections.abc import Mapping
from typing import Any, cast

from medpredict.errors import listed
from medpredict.model.history import Rivalry
from medpredict.model.shifts import NO_DISTRIBUTION
from medpredict.study.schema import Evaluation
from medpredict.study.subgroups import Subgroup
from medpredict.validation.figures import Scorecard
from medpredict.validation.intervals import Figure

Grid = list[list[str]]  # the first row is the header

# Each figure's title, and what it means.
FIGURES = {
    "auc": ("AUC", "How often a case gets a higher risk than a non-case. 0.5 is chance."),
    "observed_expected": ("Observed/expected", "Cases found over cases predicted. 1 is right."),
    "calibration_intercept": ("Calibration intercept", "0 is right. Below it, risks are too high."),
    "calibration_slope": ("Calibration slope", "1 is right. Below it, risks are too extreme."),
    "brier": ("Brier", "The mean squared error of the risks. Lower is better."),
    "scaled_brier": ("Scaled Brier", "The gain over giving everyone the average risk. 0 is none."),
    "log_loss": ("Log loss", "A penalty that is heavy for confident mistakes. Lower is better."),
    "sensitivity": ("Sensitivity", "The share of cases that are flagged."),
    "specificity": ("Specificity", "The share of non-cases that are not flagged."),
    "ppv": ("PPV", "The share of flagged patients who are cases."),
    "npv": ("NPV", "The share of unflagged patients who are not cases."),
    "net_benefit": ("Net benefit", "Cases found per patient, less the weighted false alarms."),
    "accuracy": ("Accuracy", "The share of decisions that are right."),
    "accuracy_at_half": ("Accuracy at 0.5", "The same, if the threshold were 0.5."),
}


def number(value: float | None, decimals: int = 3) -> str:
    return "n/a" if value is None else f"{round(value, decimals) + 0.0:.{decimals}f}"


def interval(figure: Figure, decimals: int = 3) -> str:
    low, high = (number(bound, decimals) for bound in (figure["low"], figure["high"]))
    return "" if figure["value"] is None else f"{low} to {high}"


def by_name(figures: Scorecard) -> Mapping[str, Figure]:
    return cast(Mapping[str, Figure], figures)


def figures_table(figures: Scorecard) -> Grid:
    found = [(FIGURES[name][0], by_name(figures)[name]) for name in FIGURES]
    return [
        ["", "Value", "95% interval"],
        *([t, number(f["value"]), interval(f)] for t, f in found),
    ]


def before_and_after(before: Scorecard, after: Scorecard) -> Grid:
    rows = [["", "Before", "After"]]
    for name, (title, _) in FIGURES.items():
        rows.append([title, *(number(by_name(each)[name]["value"]) for each in (before, after))])
    return rows


def confusion_table(result: Evaluation) -> Grid:
    counts, (healthy, ill) = result["confusion_matrix"], result["labels"]
    return [
        ["", f"Predicted {healthy}", f"Predicted {ill}"],
        [f"Labelled {healthy}", f"{counts['true_negative']:,}", f"{counts['false_positive']:,}"],
        [f"Labelled {ill}", f"{counts['false_negative']:,}", f"{counts['true_positive']:,}"],
    ]


def calibration_table(result: Evaluation) -> Grid:
    rows = [["Mean probability", f"Share {result['labels'][1]}", "Rows"]]
    for point in result["calibration"]:
        rows.append([number(point["predicted"]), number(point["observed"]), f"{point['rows']:,}"])
    return rows


def thresholds_table(result: Evaluation) -> Grid:
    names = "sensitivity", "specificity", "ppv", "npv", "net_benefit"
    rows = [["Threshold", "Flagged", *(FIGURES[name][0] for name in names)]]
    for row in cast(list[dict[str, Any]], result["thresholds"]):
        mark = " (in use)" if row["threshold"] == result["threshold"] else ""
        title = f"{row['threshold']:g}{mark}"
        rows.append([title, f"{row['share_positive']:.1%}", *(number(row[name]) for name in names)])
    return rows


def subgroups_table(subgroups: list[Subgroup]) -> Grid:
    def cell(figure: Figure) -> str:
        return f"{number(figure['value'], 2)} ({interval(figure, 2)})".removesuffix(" ()")

    names = "auc", "observed_expected", "sensitivity", "specificity"
    rows = [[subgroups[0]["column"], "Rows", "Cases", *(FIGURES[name][0] for name in names)]]
    for group in subgroups:
        figures = [cell(by_name(group["figures"])[name]) for name in names]
        rows.append([group["group"], f"{group['rows']:,}", f"{group['positive_rows']:,}", *figures])
    return rows


def comparison_table(comparison: Rivalry) -> Grid:
    rows = [["This model minus the other", "Difference", "95% interval"]]
    for name, (title, _) in FIGURES.items():
        if figure := cast(Figure | None, comparison.get(f"{name}_difference")):
            rows.append([title, number(figure["value"]), interval(figure)])
    return rows


def comparison_note(comparison: Rivalry) -> str:
    def counted(by_label: dict[str, int]) -> str:
        parts = listed(f"{rows:,} labelled {label}" for label, rows in by_label.items() if rows)
        return parts or "none"

    note = (
        f"Against version {comparison['model_version']}, on {comparison['rows']:,} rows, "
        f"{comparison['changed_decisions']:,} decisions change. Newly flagged: "
        f"{counted(comparison['newly_positive'])}. No longer flagged: "
        f"{counted(comparison['newly_negative'])}."
    )
    if comparison["has_seen_rows"]:
        note += " That version has seen these rows, so its figures are too good."
    return note


def rows_note(result: Evaluation) -> str:
    """What was measured, and what was not."""
    cases, apart = result["positive_rows"], result["diagnostic"]
    sentences = [
        result["method"],
        f"{cases:,} ({cases / result['rows']:.1%}) are labelled {result['labels'][1]}, and the "
        f"mean predicted risk is {result['mean_probability']:.1%}.",
    ]
    if apart["rows"]:
        sentences.append(
            f"{apart['rows']:,} rows at a diagnostic level, of which {apart['positive_rows']:,} "
            f"are labelled {result['labels'][1]}, are left out: a rule decides them, not the model."
        )
    if result["skipped"]:
        sentences.append(f"{len(result['skipped']):,} of the rows could not be used.")
    if result["shifted"] is None:
        sentences.append(NO_DISTRIBUTION)
    return " ".join(sentences)
