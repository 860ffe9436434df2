"""An evaluation as one self-contained HTML file, after TRIPOD+AI. It holds no patient's row."""

import base64
import hashlib
import math
import re
from collections.abc import Iterable, Iterator
from html import escape
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from medpredict import __version__
from medpredict.evaluation import plots, wording
from medpredict.evaluation.evaluate import Evaluation
from medpredict.evaluation.groups import CheckedGroup, column_title
from medpredict.model.card import NOTICE, Card
from medpredict.tables.dates import split_period
from medpredict.tables.sheet import describe_left_out

_STYLE = Path(__file__).with_name("report.css").read_text("utf-8")
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
STYLE_SOURCE = f"'sha256-{_STYLE_HASH}'"
# No script can run in it and nothing can load, whatever a name in it holds.
POLICY = f"default-src 'none'; style-src {STYLE_SOURCE}"

_TONES = {"fits": "good", "inconclusive": "doubtful", "does_not_fit": "bad", "not_valid": "bad"}
# The places in a message that may hold a feature's name.
_FEATURE_NAME = re.compile(r"(^|(?<=[.?:] )|(?<=name it '))\w+(?= )")
_MOST_GROUPS = 40  # of those that are checked unasked
_METHODS = (
    "The model fits if there are at least 100 patients with the outcome and 100 without, the 95% "
    "intervals of observed/expected and of the calibration slope lie from 0.8 to 1.25, "
    "observed/expected is within a factor of 1.1 of 1, the AUC is significantly above 0.6, and no "
    "check finds a fault. A fault must be both large and significant, after Bonferroni's "
    "correction for the number of groups and of ranges of risk. The test of a group's AUC is "
    "one-sided, so it may find one below 0.6 whose two-sided interval just reaches 0.6.",
    "Intervals are Wilson's for proportions, DeLong's for the AUC, Wald's for the calibration "
    "intercept and slope, and by the delta method for the rest. With repeat visits or a given "
    "prevalence, they come from each figure's influence values, summed by patient. The intercept "
    "is fitted with the slope held at 1. The calibration curve is a logistic regression on a "
    "restricted cubic spline of the log-odds, or on a line with under 30 cases. With censored "
    "follow-up, rows are weighted by the inverse of the Kaplan-Meier probability of being "
    "uncensored. The slope and the net benefit then use those weights too, so they are not the Cox "
    "slope and the Kaplan-Meier net benefit that many papers report.",
)
_METHODS_FOR_POINTS = (
    "Intervals are Wilson's for proportions and DeLong's for the AUC. With repeat visits or a "
    "given prevalence, they come from each figure's influence values, summed by patient.",
)
_ODDS_RATIOS = (
    "These odds ratios are the model's own, from the rows that it was trained on, each with the "
    "other features held constant. They are penalised, and show association, not cause."
)
_CLOSING = (
    "Groups, bins and thresholds that would describe under 5 patients are pooled or left out. "
    f"Made by medpredict {__version__}."
)


def report(result: Evaluation, card: Card | None = None) -> str:
    """The HTML for an evaluation of the model that has this card, or of a column of risks."""
    if card and card["model_version"] != result["model_version"]:  # an audit log's may be older
        card = None
    kind = "model" if result["model"] else "column"
    title = escape(f"Validation of the {kind}: {result['title']}")
    subject = f"Version {result['model_version']}" if result["model"] else "The risks as given"
    cohort = f", on {result['cohort']}" if result["cohort"] else ""
    threshold = wording.threshold_text(result["threshold"], wording.in_points(result))
    subtitle = (
        f"{subject}{cohort}, at the threshold {threshold}. "
        f"Evaluated on {result['date']}. {card['notice'] if card else NOTICE}"
    )
    body = "\n".join(_sections(result, card))
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">'
        f"<title>{title}</title><style>{_STYLE}</style></head><body><main><h1>{title}</h1>"
        f'<p class="quiet">{escape(subtitle)}</p>\n{body}</main></body></html>\n'
    )


def _sections(result: Evaluation, card: Card | None) -> Iterator[str]:
    in_points = wording.in_points(result)
    features = card["features"] if card else []
    titles = {feature["name"]: feature["title"] for feature in features}
    yield _verdict(result, titles)
    if "risk_column" in result or "audit" in result:
        yield _paragraph(wording.subject_note(result))
    yield _paragraph(wording.rows_note(result))
    if in_points:
        yield f'<h2>Ranking</h2><div class="plots">{_roc(result)}</div>'
    else:
        yield "<h2>Calibration, usefulness and ranking</h2>"
        yield f'<div class="plots">{_plots(result)}</div>'

    header, *figures = wording.figures_table(result["figures"])
    meanings = dict(wording.FIGURES.values())
    rows = [[*row, meanings[row[0]]] for row in figures]
    yield "<h2>Figures</h2>" + _table([[*header, "Meaning"], *rows], "meaning")
    yield from _over_time(result)
    yield from _groups(result, titles)
    if "against" in result:
        yield f"<h2>Against another {'score' if 'column' in result['against'] else 'model'}</h2>"
        yield _paragraph(wording.comparison_note(result["against"]))
        yield _table(wording.comparison_table(result["against"]))
    yield from _participants(result, card, titles)
    yield "<h2>Decisions at the threshold</h2>" + _table(wording.confusion_table(result))
    yield "<h2>Other thresholds</h2>" + _weights(result) + _table(wording.thresholds_table(result))
    if result.get("calibration"):
        bands = _table(wording.calibration_table(result))
        yield f"<h2>Calibration by band of risk</h2>{_weights(result)}{bands}"
    if card:
        yield f"<h2>The model</h2>{_about(card)}"
        if card.get("odds_ratios"):
            yield _paragraph(_ODDS_RATIOS) + _table(wording.odds_ratios_table(card))
    methods = _METHODS_FOR_POINTS if in_points else _METHODS
    yield "<h2>Methods</h2>" + "".join(map(_paragraph, [*methods, _CLOSING]))


def _titled(message: str, titles: dict[str, str]) -> str:
    """Replace the features' names in a message with their titles."""
    return _FEATURE_NAME.sub(lambda found: titles.get(found[0], found[0]), message)


def _verdict(result: Evaluation, titles: dict[str, str]) -> str:
    parts = [_paragraph(result["verdict"])]
    if result["findings"]:
        parts.append(_list(_titled(each["message"], titles) for each in result["findings"]))
    if result["conclusion"] != "not_valid":
        parts.append(_paragraph(wording.usefulness_note(result)))
    if result["advice"]:
        parts.append(f"<p><b>What to do.</b> {escape(result['advice'])}</p>")
    if result["next_command"]:
        parts.append(f"<p>Next: <code>{escape(result['next_command'])}</code></p>")
    return f'<div class="verdict {_TONES[result["conclusion"]]}">{"".join(parts)}</div>'


def _over_time(result: Evaluation) -> Iterator[str]:
    for column, groups in groupby(result.get("subgroups", []), itemgetter("column")):
        _, unit = split_period(column)
        periods = [group for group in groups if " " not in group["group"]]  # not pooled ones
        if not (unit and periods):
            continue
        figures = ""
        for name, guide in (("auc", 0.5), ("observed_expected", 1)):
            if name in result["figures"]:
                title, meaning = wording.FIGURES[name]
                by_period = {g["group"]: wording.by_name(g["figures"])[name] for g in periods}
                svg = plots.trend_plot(by_period, title, guide)
                figures += _figure(svg, title, f"{meaning} The lines are 95% intervals.")
        yield f"<h2>Over time: {escape(column_title(column, {}))}</h2>"
        yield f'<div class="plots">{figures}</div>'


def _groups(result: Evaluation, titles: dict[str, str]) -> Iterator[str]:
    asked, checked = result.get("subgroups", []), result["checked_groups"]
    if not (asked or checked):
        return
    yield "<h2>Subgroups</h2>" + _weights(result)
    if len(checked) > _MOST_GROUPS:
        yield _paragraph(f"Of the {len(checked):,} groups checked, these are the most clearly off.")
        checked = sorted(checked, key=_least_miscalibration, reverse=True)[:_MOST_GROUPS]
    if not wording.in_points(result):
        yield _forest(result, checked, titles)
    if asked:
        yield _table(wording.subgroups_table(asked, titles))
    if checked:
        yield _table(wording.checked_groups_table(checked, titles))


def _forest(result: Evaluation, checked: list[CheckedGroup], titles: dict[str, str]) -> str:
    ratios = [(f"All {wording.unit_of(result)}", result["figures"]["observed_expected"])]
    for group in result.get("subgroups", []):
        ratios.append((wording.group_title(group, titles), group["figures"]["observed_expected"]))
    ratios += [(wording.group_title(each, titles), each["observed_expected"]) for each in checked]
    caption = (
        "Right of 1, the risks are too low. The lines are 95% intervals, and the band is 0.8 to "
        "1.25. Among many groups, about one interval in twenty misses 1 by chance."
    )
    forest = _figure(plots.forest_plot(ratios), "Observed/expected", caption)
    return f'<div class="scroll forest" tabindex="0">{forest}</div>'


def _least_miscalibration(group: CheckedGroup) -> float:
    """The smallest factor of miscalibration that the group's interval allows."""
    ratio = group["observed_expected"]
    return max(ratio["low"] or 0, 1 / (ratio["high"] or math.inf))


def _participants(result: Evaluation, card: Card | None, titles: dict[str, str]) -> Iterator[str]:
    yield "<h2>The rows</h2>" + _paragraph(wording.outcome_note(result))
    for name, unit in result["converted_units"].items():
        yield _paragraph(f"{titles.get(name, name)} was read in {unit}, and converted.")
    flow = wording.flow_table(result)
    yield _table([[_titled(step, titles), rows] for step, rows in flow])
    if result["left_out"]:
        yield _list(describe_left_out(result["left_out"]))
    if not result["model"] or "audit" in result:
        return
    yield "<h2>The patients</h2>"
    if result["prevalence"] is not None:
        yield _paragraph("These are the rows as they were sampled, not weighted to the prevalence.")
    if result["characteristics"]:
        yield _table(wording.characteristics_table(result))
    if result["shifted"]:
        yield _list(_titled(shift["message"], titles) for shift in result["shifted"])
    if card:
        yield _paragraph(f"Missing values. {card['missing_values']}")


def _figure(svg: str, title: str, caption: str) -> str:
    return f"<figure>{svg}<figcaption><b>{title}.</b> {caption}</figcaption></figure>"


def _plots(result: Evaluation) -> str:
    if result["calibration_curve"]:
        caption = "The dashed line is perfect calibration. The band is the 95% interval."
        calibration = _figure(plots.calibration_plot(result), "Calibration", caption)
    else:
        calibration = _figure("", "Calibration", "These rows are too few to fit a curve to.")
    useful = (
        "The model helps where it is above both treating everyone (dashed) and treating nobody "
        "(black). The dot is its threshold."
    )
    decision = _figure(plots.decision_plot(result), "Decision curve", useful)
    return calibration + decision + _roc(result)


def _roc(result: Evaluation) -> str:
    caption = "Ranking by chance would follow the dashed line. The dot is the threshold in use."
    return _figure(plots.roc_plot(result), "ROC curve", caption)


def _about(card: Card) -> str:
    features = ", ".join(feature["title"] for feature in card["features"])
    facts = {
        "Purpose": card["purpose"],
        "Applies to": card["applies_to"],
        "Not for": card["not_for"],
        "Algorithm": f"{card['algorithm']['name']}, on {features}",
    }
    if "origin" in card:
        facts["Origin"] = card["origin"]
    if data := card.get("data"):
        facts["Trained on"] = f"{data['rows']:,} rows. {data['origin']} {data['credit'] or ''}"
    for step in card.get("lineage", []):
        cohort = step["cohort"]
        facts[f"Recalibrated from {step['parent']}"] = (
            f"On {cohort['rows']:,} rows. {cohort['origin']}"
        )
    items = (f"<dt>{escape(name)}</dt><dd>{escape(text)}</dd>" for name, text in facts.items())
    return f"<dl>{''.join(items)}</dl>"


def _weights(result: Evaluation) -> str:
    note = wording.weights_note(result)
    return _paragraph(note) if note else ""


def _paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def _list(items: Iterable[str]) -> str:
    return f"<ul>{''.join(f'<li>{escape(item)}</li>' for item in items)}</ul>"


def _table(rows: wording.Grid, style: str = "") -> str:
    head = ""
    for cell in rows[0]:
        head += f'<th scope="col">{escape(cell)}</th>' if cell else "<td></td>"
    lines = []
    for title, *cells in rows[1:]:
        values = "".join(f"<td>{escape(cell)}</td>" for cell in cells)
        lines.append(f'<tr><th scope="row">{escape(title)}</th>{values}</tr>')
    table = f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(lines)}</tbody></table>"
    return f'<div class="scroll {style}" tabindex="0">{table}</div>'
