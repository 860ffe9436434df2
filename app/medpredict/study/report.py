"""An evaluation as one HTML file, which needs nothing else and holds no patient's row."""

import base64
import hashlib
from collections.abc import Iterator
from html import escape
from pathlib import Path

from medpredict import __version__
from medpredict.model.card import Card
from medpredict.study import plots, wording
from medpredict.study.schema import Evaluation

_STYLE = Path(__file__).with_name("report.css").read_text("utf-8")
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
STYLE_SOURCE = f"'sha256-{_STYLE_HASH}'"
# No script can run in it and nothing can load, whatever a name in it holds.
POLICY = f"default-src 'none'; style-src {STYLE_SOURCE}"

_METHODS = (
    "Intervals are Wilson's for proportions, DeLong's for the AUC, Wald's for the calibration "
    "intercept and slope, and by the delta method for the rest. They treat rows as independent. "
    "The intercept is fitted with the slope held at 1. The calibration curve is a logistic "
    "regression on a restricted cubic spline of the log-odds, or on a line with under 30 cases."
)


def report(result: Evaluation, card: Card) -> str:
    """The HTML for an evaluation of the model that has this card."""
    title = escape(f"Validation of the {result['model']} model")
    cohort = f", on {result['cohort']}" if result["cohort"] else ""
    subtitle = (
        f"Version {result['model_version']}{cohort}, at the threshold {result['threshold']:g}."
    )
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">'
        f"<title>{title}</title><style>{_STYLE}</style></head><body><main><h1>{title}</h1>"
        f'<p class="quiet">{escape(subtitle)} {escape(card["notice"])}</p>\n'
        + "\n".join(_sections(result, card))
        + "</main></body></html>\n"
    )


def _sections(result: Evaluation, card: Card) -> Iterator[str]:
    yield _verdict(result)
    yield _paragraph(wording.rows_note(result))
    yield f'<h2>Calibration, usefulness and ranking</h2><div class="plots">{_plots(result)}</div>'

    meanings = ["Meaning", *(meaning for _, meaning in wording.FIGURES.values())]
    figures = zip(wording.figures_table(result["figures"]), meanings, strict=True)
    yield "<h2>Figures</h2>" + _table([[*row, meaning] for row, meaning in figures], "meaning")
    yield "<h2>Decisions at the threshold</h2>" + _table(wording.confusion_table(result))
    yield "<h2>Other thresholds</h2>" + _table(wording.thresholds_table(result))
    if "subgroups" in result:
        yield "<h2>Subgroups</h2>" + _table(wording.subgroups_table(result["subgroups"]))
    if "against" in result:
        yield "<h2>Against another model</h2>" + _paragraph(
            wording.comparison_note(result["against"])
        )
        yield _table(wording.comparison_table(result["against"]))
    if result["shifted"]:
        yield "<h2>How these patients differ</h2>" + _list(s["message"] for s in result["shifted"])
    yield f"<h2>The model</h2>{_about(card)}"
    yield "<h2>Methods</h2>" + _paragraph(f"{_METHODS} Made by medpredict {__version__}.")


def _verdict(result: Evaluation) -> str:
    codes = {finding["code"] for finding in result["findings"]}
    tone = "bad" if codes - {"few_events", "shifted"} else "doubtful" if codes else "good"
    command = result["next_command"]
    return (
        f'<div class="verdict {tone}">{_paragraph(result["verdict"])}'
        + (_list(finding["message"] for finding in result["findings"]) if codes else "")
        + (f"<p>Next: <code>{escape(command)}</code></p>" if command else "")
        + "</div>"
    )


def _plots(result: Evaluation) -> str:
    def figure(svg: str, title: str, caption: str) -> str:
        return f"<figure>{svg}<figcaption><b>{title}.</b> {caption}</figcaption></figure>"

    if result["calibration_curve"]:
        caption = "On the dashed line, risks are right. The band is the 95% interval."
        calibration = figure(plots.calibration_plot(result), "Calibration", caption)
    else:
        calibration = figure("", "Calibration", "These rows are too few to fit a curve to.")
    useful = (
        "The model helps where it is above both treating everyone (dashed) and treating nobody "
        "(black). The dot is its threshold."
    )
    ranking = "The dashed line is chance. The dot is the model's threshold."
    decision = figure(plots.decision_plot(result), "Decision curve", useful)
    return calibration + decision + figure(plots.roc_plot(result), "ROC curve", ranking)


def _about(card: Card) -> str:
    features = ", ".join(feature["name"] for feature in card["features"])
    facts = {
        "Purpose": card["purpose"],
        "Applies to": card["applies_to"],
        "Not for": card["not_for"],
        "Algorithm": f"A {card['algorithm']['name']} on {features}.",
    }
    if data := card.get("data"):
        facts["Trained on"] = f"{data['rows']:,} rows. {data['origin']} {data['credit'] or ''}"
    for step in card.get("lineage", []):
        cohort = step["cohort"]
        facts[f"Recalibrated from {step['parent']}"] = (
            f"On {cohort['rows']:,} rows. {cohort['origin']}"
        )
    items = (f"<dt>{escape(name)}</dt><dd>{escape(text)}</dd>" for name, text in facts.items())
    return f"<dl>{''.join(items)}</dl>"


def _paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def _list(items: Iterator[str]) -> str:
    return f"<ul>{''.join(f'<li>{escape(item)}</li>' for item in items)}</ul>"


def _table(rows: wording.Grid, style: str = "") -> str:
    head = "".join(
        f'<th scope="col">{escape(cell)}</th>' if cell else "<td></td>" for cell in rows[0]
    )
    lines = []
    for title, *cells in rows[1:]:
        values = "".join(f"<td>{escape(cell)}</td>" for cell in cells)
        lines.append(f'<tr><th scope="row">{escape(title)}</th>{values}</tr>')
    table = f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(lines)}</tbody></table>"
    return f'<div class="scroll {style}" tabindex="0">{table}</div>'
