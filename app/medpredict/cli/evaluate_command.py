"""`medpredict evaluate`."""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

from medpredict.atomic import replacing
from medpredict.cli.options import (
    add_design,
    add_follow_up,
    add_labels,
    add_model_dir,
    add_reading,
    load_model,
    reading,
)
from medpredict.cli.terminal import paragraph, table
from medpredict.cohort.audit_join import Pick
from medpredict.cohort.risks import Scale
from medpredict.errors import InputError
from medpredict.evaluation import wording
from medpredict.evaluation.evaluate import evaluate
from medpredict.evaluation.report import report
from medpredict.evaluation.schema import Evaluation
from medpredict.tables.sheet import describe_left_out

_MOST_ROWS_LISTED = 5


def configure(parser: argparse.ArgumentParser) -> None:
    about = "a model's name or the path of its .joblib file; leave it out with --risk-column"
    parser.add_argument("model", metavar="MODEL", help=about)
    about = "labelled rows: CSV, a workbook or another table"
    # With nargs="?" on either, argparse would refuse an option between the two.
    parser.add_argument("file", type=Path, metavar="FILE", help=about).required = False
    parser.usage = "%(prog)s (MODEL | --risk-column COLUMN) FILE [options]"
    add_model_dir(parser)
    about = "judge the risks in this column, with no model"
    parser.add_argument("--risk-column", metavar="COLUMN", help=about)
    about = "how that column is written (default: as its header and cells show)"
    parser.add_argument("--risk-scale", choices=get_args(Scale), help=about)
    about = "add its subgroups, or with COLUMN:month, :quarter or :year its periods; repeatable"
    parser.add_argument("--by", action="append", metavar="COLUMN", help=about)
    parser.add_argument(
        "--against",
        metavar="OTHER",
        help="compare with a folder's model, a model file, or a bundled model by name",
    )
    about = "compare with the risks or the score in this column"
    parser.add_argument("--against-column", metavar="COLUMN", help=about)
    parser.add_argument("--against-scale", choices=get_args(Scale), help="as --risk-scale")
    about = "that column's threshold (default: the same, or beside points one that flags as many)"
    parser.add_argument("--against-threshold", type=float, metavar="T", help=about)
    about = "judge the risks that were served, from these logs; FILE then has ids and outcomes"
    parser.add_argument("--audit", nargs="+", action="extend", metavar="LOG", help=about)
    about = "which of a patient's predictions to take (default: first)"
    parser.add_argument("--audit-pick", choices=get_args(Pick), default="first", help=about)
    about = "the version to judge (default: the log's only one, or the model's)"
    parser.add_argument("--audit-version", metavar="V", help=about)
    parser.add_argument("--report", type=Path, metavar="OUT.html", help="write a report with plots")
    parser.add_argument("--json", action="store_true", help="print JSON, with the curves too")
    parser.add_argument("--strict", action="store_true", help="exit with 1 unless the model fits")
    about = (
        "predict the disease from this probability on, or from these points of a score (default: "
        "the model's own, or for a column one that follows from the observed rate)"
    )
    parser.add_argument("--threshold", type=float, metavar="T", help=about)
    add_labels(parser)
    add_design(parser)
    add_follow_up(parser)
    add_reading(parser)


def run(options: argparse.Namespace) -> int:
    if options.file is None:
        if options.risk_column is None:
            raise InputError("Give a model and a file, or a file with", risk_column="COLUMN")
        options.model, options.file = None, Path(options.model)
    inputs = options.file, *(options.audit or ())
    if options.report and options.report.exists() and any(map(options.report.samefile, inputs)):
        raise InputError("The report would replace the input file: choose another name.")
    model = None if options.model is None else load_model(options)
    result = evaluate(
        model,
        options.file,
        risk_column=options.risk_column,
        risk_scale=options.risk_scale,
        threshold=options.threshold,
        by=options.by,
        against=options.against,
        against_column=options.against_column,
        against_scale=options.against_scale,
        against_threshold=options.against_threshold,
        audit=options.audit,
        audit_pick=options.audit_pick,
        audit_version=options.audit_version,
        **reading(options),
    )
    if options.report:
        with replacing(options.report) as file:
            file.write(report(result, model.card if model else None).encode())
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
    yield paragraph(f"{wording.subject_note(result)} {wording.usefulness_note(result)}")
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
    patients = ", the patients' characteristics" if result["characteristics"] else ""
    yield f"--report OUT.html adds the plots{patients} and the longer tables."
