"""`medpredict evaluate`."""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import cast

from medpredict.atomic import replacing
from medpredict.cli.arguments import add_model_dir, add_options, given_options, load_model
from medpredict.cli.terminal import paragraph, table
from medpredict.errors import InputError, VerdictError, as_flags
from medpredict.evaluation import wording
from medpredict.evaluation.evaluate import Evaluation, evaluate_for
from medpredict.evaluation.report import report
from medpredict.options import EvaluateOptions
from medpredict.tables.sheet import describe_left_out

_MOST_ROWS_LISTED = 5


def configure_evaluate(parser: argparse.ArgumentParser) -> None:
    about = "a model's name or the path of its .joblib file; leave it out with --risk-column"
    parser.add_argument("model", metavar="MODEL", help=about)
    about = "labelled rows: CSV, a workbook or another table"
    # With nargs="?" on either, argparse would refuse an option between the two.
    parser.add_argument("file", type=Path, metavar="FILE", help=about).required = False
    parser.usage = "%(prog)s (MODEL | --risk-column COLUMN) FILE [options]"
    add_model_dir(parser)
    parser.add_argument("--report", type=Path, metavar="OUT.html", help="write a report with plots")
    parser.add_argument("--json", action="store_true", help="print JSON, with the curves too")
    add_options(parser, EvaluateOptions)


def run_evaluate(arguments: argparse.Namespace) -> int:
    if arguments.file is None:  # With a column of risks, the only name given is the file's.
        if arguments.audit and arguments.risk_column is None:
            raise InputError(
                "Give the file of outcomes before --audit, which takes every name after it."
            )
        if arguments.risk_column is None:
            raise InputError("Give a model and a file, or a file with", risk_column="COLUMN")
        if arguments.model_dir:
            raise InputError("--model-dir needs a model. A column of risks has none.")
        arguments.model, arguments.file = None, Path(arguments.model)
    inputs, output = (arguments.file, *(arguments.audit or ())), arguments.report
    if output and output.exists() and any(map(output.samefile, inputs)):
        raise InputError("The report would replace the input file: choose another name.")
    _reuse_freed_memory()
    model = None if arguments.model is None else load_model(arguments)
    options = given_options(arguments, EvaluateOptions)
    try:
        result, status = evaluate_for(as_flags, model, arguments.file, options), 0
    except VerdictError as failure:
        result, status = cast(Evaluation, failure.evaluation), 1
    if output:
        with replacing(output) as file:
            file.write(report(result, model.card if model else None).encode())
    print(json.dumps(result, indent=2) if arguments.json else "\n\n".join(_as_text(result)))
    if output:
        print(f"Wrote {output}", file=sys.stderr)
    return status


def _reuse_freed_memory() -> None:
    """Avoid a page fault for each page of each temporary array, which costs about 4% of the time.

    glibc returns large freed blocks to the system, unless it has already freed a larger one of up
    to 32 MB (see M_MMAP_THRESHOLD in `man mallopt`). So allocate one, untouched, and free it.
    """
    bytes(30_000_000)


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
        if note := wording.weights_note(result):
            yield paragraph(note)
    if "against" in result:
        yield paragraph(wording.comparison_note(result["against"], " (--against-threshold)"))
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
