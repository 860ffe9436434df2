"""An evaluation's tables as rows of text, which the terminal and the report both show."""

from collections.abc import Mapping
from typing import Any, cast

from medpredict.cohort.comparison import ColumnRivalry
from medpredict.cohort.follow_up import follow_up_note
from medpredict.cohort.labels import quoted_label
from medpredict.errors import in_words, listed, percent, quoted
from medpredict.evaluation.evaluate import Evaluation
from medpredict.evaluation.groups import CheckedGroup, GroupCounts, Subgroup, column_title
from medpredict.model.card import Card, Rivalry
from medpredict.model.shifts import NO_DISTRIBUTION
from medpredict.stats.figures import Comparison, Scorecard
from medpredict.stats.intervals import Figure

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
    "ppv": ("PPV", "The share of flagged rows that are cases."),
    "npv": ("NPV", "The share of unflagged rows that are not cases."),
    "net_benefit": ("Net benefit", "Cases found per row, less the weighted false alarms."),
    "accuracy": ("Accuracy", "The share of decisions that are right."),
    "accuracy_at_half": ("Accuracy at 0.5", "The same, if the threshold were 0.5."),
}
_OF_DECISIONS = "sensitivity", "specificity", "ppv", "npv", "net_benefit", "accuracy"


def labels_of(result: Evaluation) -> list[str]:
    return list(map(in_words, result["labels"]))


def threshold_text(threshold: float, is_points: bool) -> str:
    return f"{threshold:g}" if is_points else f"{100 * threshold:g}%"


def number(value: float | None, decimals: int = 3) -> str:
    return "n/a" if value is None else f"{round(value, decimals) + 0.0:.{decimals}f}"


def interval(figure: Figure, decimals: int = 3) -> str:
    low, high = (number(bound, decimals) for bound in (figure["low"], figure["high"]))
    return "" if figure["value"] is None else f"{low} to {high}"


def by_name(figures: Scorecard) -> Mapping[str, Figure]:
    return cast(Mapping[str, Figure], figures)


def figures_table(figures: Scorecard) -> Grid:
    found = [(FIGURES[name][0], by_name(figures)[name]) for name in FIGURES if name in figures]
    return [
        ["", "Value", "95% interval"],
        *([t, number(f["value"]), interval(f)] for t, f in found),
    ]


def with_interval(figure: Figure, decimals: int = 2) -> str:
    return f"{number(figure['value'], decimals)} ({interval(figure, decimals)})".removesuffix(" ()")


def before_and_after(before: Scorecard, after: Scorecard) -> Grid:
    """The old risks were not meant for the new threshold, so their decisions are not shown."""
    rows = [["", "Before (95% interval)", "After (95% interval)"]]
    for name, (title, _) in FIGURES.items():
        old, new = (with_interval(by_name(each)[name], 3) for each in (before, after))
        rows.append([title, "" if name in _OF_DECISIONS else old, new])
    return rows


def flow_table(result: Evaluation) -> Grid:
    apart, excluded = result["diagnostic"]["rows"], result["exclusions"]
    counts = [("Rows read", result["rows"] + apart + len(result["skipped"]))]
    if "audit" in result:  # Its note has the counts of the join.
        counts.clear()
    counts += [(f"Left out: {each['reason']}", each["rows"]) for each in excluded]
    if apart:
        counts.append(("Left out: at a diagnostic level, where a rule gives the answer.", apart))
    counts.append(("Rows in the figures", result["rows"]))
    counts.append((f"Of those, labelled {labels_of(result)[1]}", result["positive_rows"]))
    counts.append(("Patients in the figures", result["patients"]))
    return [["", "Number"], *([title, f"{count:,}"] for title, count in counts)]


def characteristics_table(result: Evaluation) -> Grid:
    of_first = " of first visits" if unit_of(result) == "rows" else ""
    rows = [
        [
            f"Rounded median (quartiles){of_first}, or count",
            f"These {unit_of(result)}",
            f"In {result['reference']}",
        ]
    ]
    rows += [[c["title"], c["cohort"], c["reference"]] for c in result["characteristics"]]
    return rows if result["reference"] else [row[:2] for row in rows]


def unit_of(result: Evaluation) -> str:
    """Rows are called patients only if they are."""
    return "patients" if result["patients"] == result["rows"] else "rows"


def weighting_of(result: Evaluation) -> str:
    """What the rates and figures are weighted for, if they are."""
    if result["prevalence"] is not None:
        return f"weighted to a prevalence of {100 * result['prevalence']:g}%"
    is_censored = "follow_up" in result and result["follow_up"]["censored_rows"]
    return "weighted for censoring" if is_censored else ""


def weights_note(result: Evaluation) -> str:
    """The caption of a table that has both counts and figures."""
    if not (weighting := weighting_of(result)):
        return ""
    flagged = (
        "" if result["prevalence"] else " The share that is flagged is of all rows, unweighted."
    )
    return f"The counts are of rows as they are. The rates and figures are {weighting}.{flagged}"


def _counted_rows(result: Evaluation) -> str:
    if not weighting_of(result):
        return unit_of(result).capitalize()
    return "Rows, unweighted" if result["prevalence"] else "Uncensored rows, unweighted"


def confusion_table(result: Evaluation) -> Grid:
    counts, (healthy, ill) = result["confusion_matrix"], labels_of(result)
    return [
        [_counted_rows(result), f"Predicted {healthy}", f"Predicted {ill}"],
        [f"Labelled {healthy}", f"{counts['true_negative']:,}", f"{counts['false_positive']:,}"],
        [f"Labelled {ill}", f"{counts['false_negative']:,}", f"{counts['true_positive']:,}"],
    ]


def calibration_table(result: Evaluation) -> Grid:
    rows = [["Mean probability", f"Share {labels_of(result)[1]}", "Rows"]]
    for point in result["calibration"]:
        rows.append([number(point["predicted"]), number(point["observed"]), f"{point['rows']:,}"])
    return rows


def thresholds_table(result: Evaluation) -> Grid:
    wanted = "sensitivity", "specificity", "ppv", "npv", "net_benefit"
    names = [name for name in wanted if name in result["figures"]]
    rows = [["Threshold", "Flagged", *(FIGURES[name][0] for name in names)]]
    for row in cast(list[dict[str, Any]], result["thresholds"]):
        mark = " (in use)" if row["threshold"] == result["threshold"] else ""
        title = threshold_text(row["threshold"], in_points(result)) + mark
        rows.append([title, f"{row['share_positive']:.1%}", *(number(row[name]) for name in names)])
    return rows


def group_title(group: GroupCounts, titles: Mapping[str, str]) -> str:
    return f"{column_title(group['column'], titles)}: {group['group']}"


def subgroups_table(subgroups: list[Subgroup], titles: Mapping[str, str] = {}) -> Grid:
    wanted = "auc", "observed_expected", "sensitivity", "specificity", "ppv"
    names = [name for name in wanted if name in subgroups[0]["figures"]]
    rows = [["", "Rows", "Cases", "Flagged", *(FIGURES[name][0] for name in names)]]
    for group in subgroups:
        figures = [with_interval(by_name(group["figures"])[name]) for name in names]
        counts = (
            f"{group['rows']:,}",
            f"{group['positive_rows']:,}",
            percent(group["share_positive"]),
        )
        rows.append([group_title(group, titles), *counts, *figures])
    return rows


def checked_groups_table(groups: list[CheckedGroup], titles: Mapping[str, str]) -> Grid:
    rows = [["", "Rows", "Predicted", "Observed", "Observed/expected"]]
    for group in groups:
        shares = percent(group["mean_probability"]), percent(group["observed_rate"])
        ratio = with_interval(group["observed_expected"])
        rows.append([group_title(group, titles), f"{group['rows']:,}", *shares, ratio])
    return rows


def comparison_table(comparison: Comparison) -> Grid:
    heading = "Live minus shadow" if "verdict" in comparison else "This model minus the other"
    rows = [[heading, "Difference", "95% interval"]]
    for name, (title, _) in FIGURES.items():
        if figure := cast(Figure | None, comparison.get(f"{name}_difference")):
            # Net benefit weighs errors by the threshold, so two thresholds cannot be compared.
            title += ", both at this model's threshold" if name == "net_benefit" else ""
            rows.append([title, number(figure["value"]), interval(figure)])
    return rows


def comparison_note(comparison: Rivalry | ColumnRivalry, hint: str = "") -> str:
    """`hint` follows the threshold of a column."""

    def counted(by_label: dict[str, int]) -> str:
        parts = [f"{n:,} labelled {in_words(label)}" for label, n in by_label.items() if n]
        return listed(parts) or "none"

    only_ours, only_theirs = "Flagged only by the risks under test", "Flagged only by the other"
    if "verdict" in comparison:  # Here the other is the newer one.
        only_ours, only_theirs = "Flagged only by the live version", "Flagged only by the shadow"
    changes = (
        f"on {comparison['rows']:,} rows, {comparison['changed_decisions']:,} decisions change. "
        f"{only_ours}: {counted(comparison['newly_positive'])}. {only_theirs}: "
        f"{counted(comparison['newly_negative'])}."
    )
    labelled = sum([*comparison["newly_positive"].values(), *comparison["newly_negative"].values()])
    if unknown := comparison["changed_decisions"] - labelled:
        changes += f" The other {unknown:,} left before the horizon."
    if "column" in comparison:
        return _column_comparison_note(cast(ColumnRivalry, comparison), f"{hint}, {changes}")
    note = f"Against version {comparison['model_version']}, {changes}"
    if comparison["has_seen_rows"]:
        note += " That version has seen these rows, so its figures are too good."
    if verdict := comparison.get("verdict"):
        note += f" {verdict} A log cannot show whether either was fitted to these patients."
    return note


def _column_comparison_note(other: ColumnRivalry, changes: str) -> str:
    threshold = threshold_text(other["threshold"], other["scale"] == "points")
    note = (
        f"Against the column {quoted(other['column'])} at a threshold of {threshold}"
        f"{changes} That column's AUC is {with_interval(other['auc'], 3)}, and we "
        f"cannot know whether it was fitted on these rows. {other['note']}"
    )
    if (other["auc"]["high"] or 1) < 0.5:
        note += " It ranks the wrong way round, as a chance of survival would, so this is no match."
    if other["unusable_rows"]:
        note += f" Rows left out for lack of a usable value in it: {other['unusable_rows']:,}."
    return note


def subject_note(result: Evaluation) -> str:
    """What was evaluated."""
    if "risk_column" in result:
        return result["risk_column"]["note"]
    if "audit" in result:
        return result["audit"]["note"]
    return f"{result['model']} {result['model_version']}."


def in_points(result: Evaluation) -> bool:
    return "risk_column" in result and result["risk_column"]["scale"] == "points"


def outcome_note(result: Evaluation) -> str:
    """Which columns were taken for the outcome and the patient."""
    coding, (healthy, ill) = result["outcome"], labels_of(result)
    positive = " or ".join(map(quoted_label, coding["positive"]))
    negative = " or ".join(map(quoted_label, coding["negative"]))
    column = f"the column {quoted(coding['column'])}" if coding["column"] else "the given labels"
    patients = "No column was taken for the patient's id."
    if result["patient_column"]:
        patients = f"The patient's id is the column {quoted(result['patient_column'])}."
    values = f"{positive} for {ill}" + (f" and {negative} for {healthy}" if negative else "")
    return f"The outcome is {column}, with {values}. {patients}"


def usefulness_note(result: Evaluation) -> str:
    """What acting on the model would do, beside treating everyone."""
    threshold, rate = result["threshold"], result["observed_rate"]
    [row] = [row for row in result["thresholds"] if row["threshold"] == threshold]
    rows, cases = (
        f"the {result['rows']:,} {unit_of(result)}",
        f"the {result['positive_rows']:,} cases",
    )
    if unit_of(result) == "rows":
        cases = cases.replace("cases", "rows with the outcome")
    if weighting := weighting_of(result):
        rows = f"the {unit_of(result)}" if result["prevalence"] else rows
        cases = f"the cases ({'both' if result['prevalence'] else 'these'} {weighting})"
    shown = threshold_text(threshold, in_points(result))
    note = (
        f"At the threshold of {shown}, it flags {percent(row['share_positive'])} of "
        f"{rows} and {percent(row['sensitivity'] or 0)} of {cases}."
    )
    if result["threshold_is_default"]:
        default = "the observed rate, and no harm is concluded from it"
        if in_points(result):
            default = "the score that flags about as many rows as had the outcome"
        note = f"No threshold was given, so the default is {default}. {note}"
    if row.get("net_benefit") is None:
        return note
    everyone = rate - (1 - rate) * threshold / (1 - threshold)
    return (
        f"{note} Its net benefit is {number(row['net_benefit'])}, against {number(everyone)} for "
        "treating everyone and 0 for treating nobody."
    )


def rows_note(result: Evaluation) -> str:
    """What was measured, and what was not."""
    ill, apart = labels_of(result)[1], result["diagnostic"]
    weighted = f", {weighting}," if (weighting := weighting_of(result)) else ""
    rates = f"The observed rate{weighted} is {percent(result['observed_rate'])}"
    if not in_points(result):
        rates += f", and the mean predicted risk {percent(result['mean_probability'])}"
    sentences = [result["method"], f"{result['positive_rows']:,} rows are labelled {ill}. {rates}."]
    if "follow_up" in result:
        sentences.append(follow_up_note(result["follow_up"]))
    if apart["rows"]:
        cases = apart["positive_rows"]
        sentences.append(
            f"Rows at a diagnostic level are left out, since a rule decides them: {apart['rows']:,}"
            + ("." if cases is None else f", of which {cases:,} are labelled {ill}.")
        )
    if result.get("certain_rows"):
        sentences.append(
            f"A risk of exactly 0 or 1 has no log-odds, so the calibration intercept, slope and "
            f"curve leave out {result['certain_rows']:,} of the rows."
        )
    if checked := len(result["checked_groups"]):
        sentences.append(f"The risks were also checked in {checked:,} groups of the features.")
    if result["skipped"]:
        sentences.append(f"{len(result['skipped']):,} of the rows could not be used.")
    if result["model"] and result["shifted"] is None and "audit" not in result:
        sentences.append(NO_DISTRIBUTION)
    return " ".join(sentences)


def odds_ratios_table(card: Card) -> Grid:
    features = {feature["name"]: feature for feature in card["features"]}

    def shown(value: float | str | None) -> str:
        return f"{value:g}" if isinstance(value, float) else str(value or "not measured")

    rows = [["", "Compared", "Odds ratio", "95% interval"]]
    for each in card["odds_ratios"]:
        feature, ratio = features[each["feature"]], each["odds_ratio"]
        compared = (
            f"{shown(each['value'])} against {shown(each['against'])} {feature['unit'] or ''}"
        )
        interval = f"{ratio['low']:.3g} to {ratio['high']:.3g}"
        rows.append([feature["title"], compared.strip(), f"{ratio['value']:.3g}", interval])
    return rows
