"""`medpredict score`."""

import argparse
import os
import stat
import sys
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import IO

from medpredict.atomic import replacing
from medpredict.cli.options import add_model, add_model_dir, add_sheet, add_threshold, load_model
from medpredict.errors import InputError
from medpredict.ml.arrays import Floats
from medpredict.model.predictor import Predictor
from medpredict.model.results import Predictions
from medpredict.schema.task import Task
from medpredict.tables.output import CsvWriter
from medpredict.tables.scoring import Totals, score_table
from medpredict.tables.table import Table

_MOST_BLOCKS_HELD = 50  # past so many without a good row, bounded memory matters more


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Exits with 0 if every row was scored, 1 if some failed, 2 if the file was refused."
    )
    first_key = os.environ.get("MEDPREDICT_API_KEYS", "").split(",")[0].strip()
    add_model(parser)
    parser.add_argument("file", help="CSV or .xlsx; - for standard input")
    parser.add_argument("-o", "--output", type=Path, metavar="OUT", help="default: standard output")
    where = parser.add_mutually_exclusive_group()
    add_model_dir(where)
    where.add_argument("--url", help="score on a running service, such as http://127.0.0.1:8000")
    parser.add_argument(
        "--api-key",
        metavar="KEY",
        default=os.environ.get("MEDPREDICT_API_KEY") or first_key,
        help="for --url (default: MEDPREDICT_API_KEY, or the first of MEDPREDICT_API_KEYS)",
    )
    parser.add_argument("--explain", action="store_true", help="add each feature's contribution")
    add_threshold(parser)
    add_sheet(parser)


def run(options: argparse.Namespace) -> int:
    totals = Totals()
    with ExitStack() as stack:
        task, predict = _model(options, stack)
        file = (
            sys.stdin.buffer
            if options.file == "-"
            else stack.enter_context(Path(options.file).open("rb"))
        )
        _check_output(file, options.output)
        table = stack.enter_context(Table(task, file, sheet=options.sheet))
        out = (
            stack.enter_context(replacing(options.output)) if options.output else sys.stdout.buffer
        )
        writer = CsvWriter(table, options.explain, sys.stdout.encoding if out.isatty() else None)
        progress = stack.enter_context(
            closing(_progress(file, totals, shown=sys.stderr.isatty() and not out.isatty()))
        )

        held = []  # until a row is scored, so that a refused file prints nothing
        for block, predictions in score_table(table, predict, totals):
            held.append(writer.write(block, predictions))
            if totals.scored or len(held) > _MOST_BLOCKS_HELD:
                out.writelines(held)
                held.clear()
            next(progress, None)
        out.flush()

    print(_summary(totals, predictions), file=sys.stderr)
    return 1 if totals.failed else 0


def _summary(totals: Totals, predictions: Predictions) -> str:
    failed = f"{totals.failed:,} failed"
    if totals.failed:
        failed += f" (the first is row {totals.first_failures[0].loc[-1]}; see the error column)"
    return (
        f"Scored {totals.scored:,} of {totals.scored + totals.failed:,} rows with "
        f"{predictions.task.name} {predictions.model_version}: "
        f"{totals.positive:,} {predictions.task.labels[1]}, "
        f"{totals.warned:,} with warnings, {failed}."
    )


def _model(
    options: argparse.Namespace, stack: ExitStack
) -> tuple[Task, Callable[[Floats], Predictions]]:
    if options.url:
        from medpredict.cli.remote import RemoteModel  # httpx is slow to import

        model: Predictor | RemoteModel = stack.enter_context(
            closing(RemoteModel(options.url, options.api_key, options.model))
        )
    else:
        model = load_model(options)
    predict = partial(model.predict_matrix, explain=options.explain, threshold=options.threshold)
    return model.task, predict


def _check_output(file: IO[bytes], output: Path | None) -> None:
    source = os.fstat(file.fileno())
    target = (output.exists() and output.stat()) if output else os.fstat(sys.stdout.fileno())
    if target and stat.S_ISREG(source.st_mode) and os.path.samestat(source, target):
        raise InputError("The output would replace the input file: choose another name.")
    if output and output.is_dir():
        raise InputError(f"{output} is a folder: give the name of a file to write.")
    if output and output.suffix.lower() in (".xlsx", ".xls"):
        raise InputError("The output is CSV, which a spreadsheet opens only if it is named .csv.")
    if output and not output.resolve().parent.is_dir():
        raise InputError(f"The folder {output.parent} does not exist.")


def _progress(file: IO[bytes], totals: Totals, shown: bool) -> Generator[None]:
    """Each step redraws a bar of the bytes read, or from a pipe, a count of the rows."""
    if not shown:
        return
    from tqdm import tqdm

    size = os.fstat(file.fileno()).st_size if file.seekable() else None
    with tqdm(total=size, unit="B" if size else " rows", unit_scale=True, leave=False) as bar:
        while True:
            bar.update((file.tell() if size else totals.scored + totals.failed) - bar.n)
            yield
