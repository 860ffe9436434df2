"""`medpredict evaluate`."""

import argparse
import json
import textwrap
from pathlib import Path

from medpredict.cli.options import (
    add_labels,
    add_model,
    add_model_dir,
    add_reading,
    add_threshold,
    load_model,
    reading,
)
from medpredict.cli.report import figures_table, table
from medpredict.errors import MAX_PROBLEMS
from medpredict.validation.evaluate import Evaluation, evaluate


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("file", type=Path, help="labelled rows, as CSV or .xlsx")
    add_model_dir(parser)
    add_labels(parser)
    add_reading(parser)
    add_threshold(parser)
    parser.add_argument("--json", action="store_true", help="print JSON, with the ROC curve too")


def run(options: argparse.Namespace) -> int:
    model = load_model(options)
    result = evaluate(
        model,
        options.file,
        threshold=options.threshold,
        **reading(options),
    )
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
    if result["diagnostic"]["rows"]:
        rows, positive = result["diagnostic"].values()
        parts.append(
            f"Counted apart: {rows:,} rows at a diagnostic level, {positive:,} {labels[1]}."
        )
    if skipped := result["skipped"]:
        lines = [f"Row {row['row']}: {row['error']}" for row in skipped[:MAX_PROBLEMS]]
        rest = ["--json lists them all."] if len(skipped) > len(lines) else []
        parts.append("\n".join([f"Left out {len(skipped):,} of the rows:", *lines, *rest]))
    return "\n\n".join(parts)
