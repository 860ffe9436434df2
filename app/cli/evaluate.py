"""`medpredict evaluate`."""

import argparse
import json
import textwrap
from pathlib import Path

from app.cli.options import add_labels, add_model_dir, add_sheet, add_threshold, load_model
from app.cli.report import figures_table, table
from app.errors import MAX_PROBLEMS
from app.tasks import TASKS
from app.training.cohort import read_cohort
from app.training.evaluate import Evaluation, evaluate


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", choices=TASKS)
    parser.add_argument("file", type=Path, help="labelled rows, as CSV or .xlsx")
    add_model_dir(parser)
    add_labels(parser)
    add_sheet(parser)
    add_threshold(parser)
    parser.add_argument("--json", action="store_true", help="print JSON, with the ROC curve too")


def run(options: argparse.Namespace) -> int:
    model = load_model(options)
    cohort = read_cohort(
        model.task,
        options.file,
        training=False,
        positive_label=options.positive_label,
        label_column=options.label_column,
        sheet=options.sheet,
    )
    result = evaluate(model, cohort, options.threshold)
    print(json.dumps(result, indent=2) if options.json else _as_text(result, model.task.labels))
    return 0


def _as_text(result: Evaluation, labels: tuple[str, str]) -> str:
    counts = result["confusion_matrix"]
    confusion = [
        ("", *(f"Predicted {label}" for label in labels)),
        (f"Labelled {labels[0]}", counts["true_negative"], counts["false_positive"]),
        (f"Labelled {labels[1]}", counts["false_negative"], counts["true_positive"]),
    ]
    calibration = [
        (f"{point['predicted']:.3f}", f"{point['observed']:.3f}", point["rows"])
        for point in result["calibration"]
    ]
    parts = [
        f"{result['model']} {result['model_version']}, threshold {result['threshold']:g}",
        textwrap.fill(result["method"], 80),
        table(confusion),
        figures_table(result["figures"]),
        "Calibration\n" + table([("Mean probability", f"Share {labels[1]}", "Rows"), *calibration]),
    ]
    if skipped := result["skipped"]:
        lines = [f"Row {row['row']}: {row['error']}" for row in skipped[:MAX_PROBLEMS]]
        rest = ["--json lists them all."] if len(skipped) > len(lines) else []
        parts.append("\n".join([f"Left out {len(skipped):,} of the rows:", *lines, *rest]))
    return "\n\n".join(parts)
