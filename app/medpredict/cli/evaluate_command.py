"""`medpredict evaluate`."""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path

from medpredict.atomic import replacing
from medpredict.cli.options import (
    add_design,
    add_labels,
    add_model,
    add_model_dir,
    add_reading,
    add_threshold,
    load_model,
    reading,
)
from medpredict.cli.terminal import paragraph, table
from medpredict.errors import InputError
from medpredict.files.sheet import describe_left_out
from medpredict.study import wording
from medpredict.study.evaluate import evaluate
from medpredict.study.report import report
from medpredict.study.schema import Evaluation

_MOST_ROWS_LISTED = 5


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("file", type=Path, help="labelled rows: CSV, a workbook or another table")
    add_model_dir(parser)
    about = "add the figures for each of its subgroups; repeat it for more"
    parser.add_argument("--by", action="append", metavar="COLUMN", help=about)
    parser.add_argument(
        "--against",
        metavar="OTHER",
        help="compare with a folder's model, a model file, or a bundled model by name",
    )
    parser.add_argument("--report", type=Path, metavar="OUT.html", help="write a report with plots")
    parser.add_argument("--json", action="store_true", help="print JSON, with the curves too")
    parser.add_argument("--strict", action="store_true", help="exit with 1 unless the model fits")
    add_threshold(parser)
    add_labels(parser)
    add_design(parser)
    add_reading(parser)


def run(options: argparse.Namespace) -> int:
    if options.report and options.report.exists() and options.report.samefile(options.file):
        raise InputError("The report would replace the input file: choose another name.")
    model = load_model(options)
    result = evaluate(
        model,
        options.file,
        threshold=options.threshold,
        by=options.by,
        against=options.against,
        **reading(options),
    )
    if options.report:
        with replacing(options.report) as file:
            file.write(report(result, model.card).encode())
    print(json.dumps(result, indent=2) if options.json else "\n\n".join(_as_text(result)))
    if options.report:
        print(f"Wrote {options.report}", file=sys.stderr)
    return 1 if options.strict and result["conclusion"] != "fits" else 0


def _as_text(result: Evaluation) -> Iterator[str]:
    findings = [paragraph(finding["message"], "- ") for finding in result["findings"]]
    yield "\n".join([paragraph(result["verdict"]), *findings])
    if result["advice"]:
        yield paragraph(result["advice"])
    if result["next_command"]:
        yield f"Next: {result['next_command']}"
    yield paragraph(
        f"{result['model']} {result['model_version']}. {wording.usefulness_note(result)}"
    )
    yield paragraph(f"{wording.rows_note(result)} {wording.outcome_note(result)}")
    yield table(wording.figures_table(result["figures"]))
    yield table(wording.confusion_table(result))
    if result.get("subgroups"):
        yield table(wording.subgroups_table(result["subgroups"]))
    if "against" in result:
        yield paragraph(wording.comparison_note(result["against"]))
        yield table(wording.comparison_table(result["against"]))
    if skipped := result["skipped"]:
        lines = [f"Row {row['row']}: {row['error']}" for row in skipped[:_MOST_ROWS_LISTED]]
        if len(skipped) > len(lines):
            lines.append("--json lists them all.")
        yield "\n".join(lines)
    if result["left_out"]:
        yield "\n".join(describe_left_out(result["left_out"]))
    yield "--report OUT.html adds the plots, the patients' characteristics and the longer tables."
