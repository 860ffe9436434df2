"""An evaluation's tables and notes as text, which the terminal and the report both show."""

from collections.abc import Mapping
from typing import Any, cast

from medpredict.cohort.comparison import ColumnComparison
from medpredict.cohort.follow_up import follow_up_note
from medpredict.cohort.labels import quoted_label
from medpredict.errors import in_words, listed, percent, quoted
from medpredict.evaluation.evaluate import Evaluation
from medpredict.evaluation.groups import CheckedGroup, GroupCounts, Subgroup, column_title
from medpredict.model.card import Card, ModelComparison
from medpredict.model.shifts import NO_DISTRIBUTION
from medpredict.stats.figures import Comparison, Scorecard
from medpredict.stats.intervals import Figure

Grid = list[list[str]]  # the first row is the header

# Each figure's title, and what it means.
FIGURES = {
    "auc": ("AUC", "How often a case gets a higher risk than a non-case. 0.5 is chance."),
    "observed_expected": ("Observed/expected", "Cases observed per case predicted. 1 is ideal."),
    "calibration_intercept": ("Calibration intercept", "0 is ideal. Below it, risks are too high."),
    "calibration_slope": ("Calibration slope", "1 is ideal. Below it, risks are too extreme."),
    "brier": ("Brier", "The mean squared error of the risks. Lower is better."),
    "scaled_brier": ("Scaled Brier", "The gain over giving everyone the average risk. 0 is none."),
    "log_loss": ("Log loss", "A penalty that is heavy for confident mistakes. Lower is better."),
    "sensitivity": ("Sensitivity", "The share of cases that are flagged."),
    "specificity": ("Specificity", "The share of non-cases that are not flagged."),
    "ppv": ("PPV", "The share of flagged rows that are cases."),
    "npv": ("NPV", "The share of unflagged rows that are not cases."),
    "net_benefit": ("Net benefit", "True positives minus weighted false positives, per row."),
    "accuracy": ("Accuracy", "The share of decisions that are right."),
    "accuracy_at_half": ("Accuracy at 0.5", "The same, if the threshold were 0.5."),
}
# The figures that depend on the chosen threshold.
_THRESHOLD_FIGURES = "sensitivity", "specificity", "ppv", "npv", "net_benefit", "accuracy"


def labels_of(result: Evaluation) -> list[str]:
    """The negative label and then the positive one, in words."""
    return list(map(in_words, result["labels"]))


def _what_a_case_is(result: Evaluation) -> str:
    """With follow-up, an event after the horizon does not make a case."""
    when = " within the horizon" if "follow_up" in result else ""
    return f"labelled {labels_of(result)[1]}{when}"


def threshold_text(threshold: float, is_points: bool) -> str:
    return f"{threshold:g}" if is_points else f"{100 * threshold:g}%"


def number(value: float | None, decimals: int = 3) -> str:
    return "n/a" if value is None else f"{value:z.{decimals}f}"


def interval(figure: Figure, decimals: int = 3) -> str:
    if figure["value"] is None:
        return ""
    return f"{number(figure['low'], decimals)} to {number(figure['high'], decimals)}"


def by_name(figures: Scorecard) -> Mapping[str, Figure]:
    """The same figures, typed so that a variable can be the key."""
    return cast(Mapping[str, Figure], figures)


def figures_table(figures: Scorecard) -> Grid:
    rows = [["", "Value", "95% interval"]]
    for name, (title, _) in FIGURES.items():
        if figure := by_name(figures).get(name):
            rows.append([title, number(figure["value"]), interval(figure)])
    return rows


def with_interval(figure: Figure, decimals: int = 2) -> str:
    """For example, `0.81 (0.75 to 0.86)`. An undefined figure is `n/a`, with no brackets."""
    return f"{number(figure['value'], decimals)} ({interval(figure, decimals)})".removesuffix(" ()")


def before_and_after(before: Scorecard, after: Scorecard, is_new_threshold: bool) -> Grid:
    """The figures before and after recalibration.

    The old risks were not meant for a new threshold, so their decisions at one are not shown.
    """
    hidden = _THRESHOLD_FIGURES if is_new_threshold else ()
    rows = [["", "Before (95% interval)", "After (95% interval)"]]
    for name, (title, _) in FIGURES.items():
        old = "" if name in hidden else with_interval(by_name(before)[name], 3)
        rows.append([title, old, with_interval(by_name(after)[name], 3)])
    return rows


def flow_table(result: Evaluation) -> Grid:
    """The flow of rows from the file to the figures."""
    diagnostic_rows, counts = result["diagnostic"]["rows"], []
    if "audit" not in result:  # An audit log's note has the counts of the join.
        counts.append(("Rows read", result["rows"] + diagnostic_rows + len(result["skipped"])))
    counts += [(f"Left out: {each['reason']}", each["rows"]) for each in result["exclusions"]]
    if diagnostic_rows:
        counts.append(
            ("Left out: at a diagnostic level, where a rule gives the answer.", diagnostic_rows)
        )
    counts += [
        ("Rows in the figures", result["rows"]),
        (f"Of those, {_what_a_case_is(result)}", result["positive_rows"]),
        ("Patients in the figures", result["patients"]),
    ]
    return [["", "Number"], *([title, f"{count:,}"] for title, count in counts)]


def characteristics_table(result: Evaluation) -> Grid:
    """Each feature in this cohort, beside the model's reference cohort if it has one."""
    unit = unit_of(result)
    of_first_visits = " of first visits" if unit == "rows" else ""
    summary = f"Rounded median (quartiles){of_first_visits}, or count"
    rows = [[summary, f"These {unit}", f"In {result['reference']}"]]
    rows += [[c["title"], c["cohort"], c["reference"]] for c in result["characteristics"]]
    if result["reference"]:
        return rows
    return [row[:2] for row in rows]


def unit_of(result: Evaluation) -> str:
    """The unit of analysis: "patients" if each patient has one row, and otherwise "rows"."""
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
    note = f"The counts are unweighted. The rates and figures are {weighting}."
    return note if result["prevalence"] else f"{note} The flagged share is of all rows, unweighted."


def _confusion_heading(result: Evaluation) -> str:
    """What the confusion matrix counts, as the heading of its first column."""
    if not weighting_of(result):
        return unit_of(result).capitalize()
    return "Rows, unweighted" if result["prevalence"] else "Uncensored rows, unweighted"


def confusion_table(result: Evaluation) -> Grid:
    counts, (healthy, ill) = result["confusion_matrix"], labels_of(result)
    return [
        [_confusion_heading(result), f"Predicted {healthy}", f"Predicted {ill}"],
        [f"Labelled {healthy}", f"{counts['true_negative']:,}", f"{counts['false_positive']:,}"],
        [f"Labelled {ill}", f"{counts['false_negative']:,}", f"{counts['true_positive']:,}"],
    ]


def calibration_table(result: Evaluation) -> Grid:
    rows = [["Mean probability", f"Share {labels_of(result)[1]}", "Rows"]]
    for point in result["calibration"]:
        rows.append([number(point["predicted"]), number(point["observed"]), f"{point['rows']:,}"])
    return rows


def _titles(figures: Scorecard, *names: str) -> dict[str, str]:
    """The title of each of these figures that is present."""
    return {name: FIGURES[name][0] for name in names if name in figures}


def thresholds_table(result: Evaluation) -> Grid:
    titles = _titles(result["figures"], "sensitivity", "specificity", "ppv", "npv", "net_benefit")
    rows = [["Threshold", "Flagged", *titles.values()]]
    for row in cast(list[dict[str, Any]], result["thresholds"]):
        mark = " (in use)" if row["threshold"] == result["threshold"] else ""
        title = threshold_text(row["threshold"], in_points(result)) + mark
        rows.append(
            [title, f"{row['share_positive']:.1%}", *(number(row[name]) for name in titles)]
        )
    return rows


def group_title(group: GroupCounts, titles: Mapping[str, str]) -> str:
    return f"{column_title(group['column'], titles)}: {group['group']}"


def subgroups_table(subgroups: list[Subgroup], titles: Mapping[str, str] = {}) -> Grid:
    wanted = "auc", "observed_expected", "sensitivity", "specificity", "ppv"
    columns = _titles(subgroups[0]["figures"], *wanted)
    rows = [["", "Rows", "Cases", "Flagged", *columns.values()]]
    for group in subgroups:
        counts = f"{group['rows']:,}", f"{group['positive_rows']:,}"
        figures = [with_interval(by_name(group["figures"])[name]) for name in columns]
        rows.append(
            [group_title(group, titles), *counts, percent(group["share_positive"]), *figures]
        )
    return rows


def checked_groups_table(groups: list[CheckedGroup], titles: Mapping[str, str]) -> Grid:
    rows = [["", "Rows", "Predicted", "Observed", "Observed/expected"]]
    for group in groups:
        shares = percent(group["mean_probability"]), percent(group["observed_rate"])
        ratio = with_interval(group["observed_expected"])
        rows.append([group_title(group, titles), f"{group['rows']:,}", *shares, ratio])
    return rows


def comparison_table(comparison: Comparison) -> Grid:
    # Only a comparison with a shadow, a version run beside the live one, has a verdict.
    heading = "Live minus shadow" if "verdict" in comparison else "This model minus the other"
    rows = [[heading, "Difference", "95% interval"]]
    for name, (title, _) in FIGURES.items():
        if figure := cast(Figure | None, comparison.get(f"{name}_difference")):
            if name in ("sensitivity", "specificity"):
                title += ", each at its own threshold"
            if name == "net_benefit":  # It weighs errors by the threshold, so both must use one.
                title += ", both at this model's threshold"
            rows.append([title, number(figure["value"]), interval(figure)])
    return rows


def comparison_note(comparison: ModelComparison | ColumnComparison, hint: str = "") -> str:
    """Which decisions differ from the comparator's.

    `hint` names the option that sets a compared column's threshold, in brackets after a space.
    """

    def counted(by_label: dict[str, int]) -> str:
        parts = [f"{n:,} labelled {in_words(label)}" for label, n in by_label.items() if n]
        return listed(parts) or "none"

    ours, theirs = "the risks under test", "the comparator"
    if "verdict" in comparison:  # Only a comparison with a shadow has one.
        ours, theirs = "the live version", "the shadow"
    changes = (
        f"on {comparison['rows']:,} rows, {comparison['changed_decisions']:,} decisions change. "
        f"Flagged only by {ours}: {counted(comparison['newly_positive'])}. "
        f"Flagged only by {theirs}: {counted(comparison['newly_negative'])}."
    )
    labelled = sum([*comparison["newly_positive"].values(), *comparison["newly_negative"].values()])
    if unknown := comparison["changed_decisions"] - labelled:
        changes += f" The other {unknown:,} were censored before the horizon."
    if "column" in comparison:
        return _column_comparison_note(cast(ColumnComparison, comparison), hint, changes)
    note = f"Against version {comparison['model_version']}, {changes}"
    if comparison["has_seen_rows"]:
        note += " That version has seen these rows, so its figures are optimistic."
    if verdict := comparison.get("verdict"):
        note += f" {verdict} A log cannot show whether either was fitted to these patients."
    return note


def _column_comparison_note(other: ColumnComparison, hint: str, changes: str) -> str:
    threshold = threshold_text(other["threshold"], other["scale"] == "points")
    note = (
        f"Against the column {quoted(other['column'])} at a threshold of {threshold}{hint}, "
        f"{changes} That column's AUC is {with_interval(other['auc'], 3)}, and we "
        f"cannot know whether it was fitted on these rows. {other['note']}"
    )
    highest_auc = other["auc"]["high"]
    if highest_auc is not None and highest_auc < 0.5:
        note += (
            " It ranks patients in reverse, as a probability of survival would, so the comparison "
            "is not meaningful."
        )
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
    values = f"{positive} for {ill}"
    if negative:
        values += f" and {negative} for {healthy}"
    return f"The outcome is {column}, with {values}. {patients}"


def usefulness_note(result: Evaluation) -> str:
    """What the model flags at the threshold, and its net benefit against the default strategies."""
    threshold, rate = result["threshold"], result["observed_rate"]
    [row] = [row for row in result["thresholds"] if row["threshold"] == threshold]
    unit = unit_of(result)
    rows = f"the {unit}" if result["prevalence"] else f"the {result['rows']:,} {unit}"
    if weighting := weighting_of(result):
        which = "both shares are" if result["prevalence"] else "the second share is"
        cases = f"the cases ({which} {weighting})"
    else:
        noun = "cases" if unit == "patients" else "rows with the outcome"
        cases = f"the {result['positive_rows']:,} {noun}"
    shown = threshold_text(threshold, in_points(result))
    note = (
        f"At the threshold of {shown}, it flags {percent(row['share_positive'])} of "
        f"{rows} and {percent(row['sensitivity'] or 0)} of {cases}."
    )
    if result["threshold_is_default"]:
        default = "the observed rate, and net harm is not tested"
        if in_points(result):
            default = "the score that flags about as many rows as had the outcome"
        note = f"No threshold was given, so the default is {default}. {note}"
    if row.get("net_benefit") is None:
        return note
    treat_all_benefit = rate - (1 - rate) * threshold / (1 - threshold)
    return (
        f"{note} Its net benefit is {number(row['net_benefit'])}, against "
        f"{number(treat_all_benefit)} for treating everyone and 0 for treating nobody."
    )


def rows_note(result: Evaluation) -> str:
    """The method, the outcome's rate, and which rows and checks were left out."""
    cases, diagnostic = _what_a_case_is(result), result["diagnostic"]
    weighting = weighting_of(result)
    weighted = f", {weighting}," if weighting else ""
    rates = f"The observed rate{weighted} is {percent(result['observed_rate'])}"
    if not in_points(result):
        rates += f", and the mean predicted risk {percent(result['mean_probability'])}"
    sentences = [result["method"], f"{result['positive_rows']:,} rows are {cases}. {rates}."]
    if "follow_up" in result:
        sentences.append(follow_up_note(result["follow_up"]))
    if diagnostic["rows"]:
        count = f"{diagnostic['rows']:,}"
        if diagnostic["positive_rows"] is not None:
            count += f", of which {diagnostic['positive_rows']:,} are {cases}"
        sentences.append(
            f"Rows at a diagnostic level are left out, since a rule decides them: {count}."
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
    # `shifted` is None if no shift could be looked for, and empty if none was found.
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
        unit = feature["unit"] or ""
        compared = f"{shown(each['value'])} against {shown(each['against'])} {unit}"
        interval = f"{ratio['low']:.3g} to {ratio['high']:.3g}"
        rows.append([feature["title"], compared.strip(), f"{ratio['value']:.3g}", interval])
    return rows
