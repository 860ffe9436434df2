"""`medpredict evaluate`."""

import argparse
import json
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

from medpredict.atomic import replacing
from medpredict.cli import as_flags
from medpredict.cli.options import (
    add_labels,
    add_model,
    add_model_dir,
    add_reading,
    add_threshold,
    load_model,
    reading,
)
from medpredict.cli.terminal import left_out_lines, paragraph, table
from medpredict.errors import MAX_PROBLEMS, InputError
from medpredict.study import wording
from medpredict.study.evaluate import evaluate
from medpredict.study.report import report
from medpredict.study.schema import Evaluation


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("file", type=Path, help="labelled rows, as CSV or .xlsx")
    add_model_dir(parser)
    parser.add_argument("--by", metavar="COLUMN", help="add the figures for each of its subgroups")
    parser.add_argument(
        "--against",
        metavar="OTHER",
        help="compare with a folder's model, a model file, or a bundled model by name",
    )
    parser.add_argument("--report", type=Path, metavar="OUT.html", help="write a report with plots")
    parser.add_argument("--json", action="store_true", help="print JSON, with the curves too")
    add_threshold(parser)
    add_labels(parser)
    add_reading(parser)


def run(options: argparse.Namespace) -> int:
    if options.report and options.report.exists() and options.report.samefile(options.file):
        raise InputError("The report would replace the input file: choose another name.")
    model = load_model(options)
    given = {name: value for name, value in reading(options).items() if value}
    if options.model_dir:
        given["model_dir"] = options.model_dir
    result = evaluate(
        model,
        options.file,
        threshold=options.threshold,
        by=options.by,
        against=options.against,
        arguments=[options.model, str(options.file), *shlex.split(as_flags(given))],
        **reading(options),
    )
    if options.report:
        with replacing(options.report) as file:
            file.write(report(result, model.card).encode())
    print(json.dumps(result, indent=2) if options.json else "\n\n".join(_as_text(result)))
    if options.report:
        print(f"Wrote {options.report}", file=sys.stderr)
    return 0


def _as_text(result: Evaluation) -> Iterator[str]:
    findings = [paragraph(finding["message"], "- ") for finding in result["findings"]]
    yield "\n".join([paragraph(result["verdict"]), *findings])
    if result["next_command"]:
        yield f"Next: {result['next_command']}"
    yield f"{result['model']} {result['model_version']}, threshold {result['threshold']:g}"
    yield paragraph(wording.rows_note(result))
    yield table(wording.figures_table(result["figures"]))
    yield table(wording.confusion_table(result))
    yield table(wording.calibration_table(result))
    yield table(wording.thresholds_table(result))
    if "subgroups" in result:
        yield table(wording.subgroups_table(result["subgroups"]))
    if "against" in result:
        yield paragraph(wording.comparison_note(result["against"]))
        yield table(wording.comparison_table(result["against"]))
    if skipped := result["skipped"]:
        lines = [f"Row {row['row']}: {row['error']}" for row in skipped[:MAX_PROBLEMS]]
        if len(skipped) > len(lines):
            lines.append("--json lists them all.")
        yield "\n".join(lines)
    if result["left_out"]:
        yield "\n".join(left_out_lines(result["left_out"]))
