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

from app import service
from app.atomic import replacing
from app.cli.options import add_model_dir, add_sheet, add_threshold, load_model
from app.errors import InputError
from app.ml.arrays import Floats
from app.service import Options, Scores
from app.tables.output import CsvWriter
from app.tables.scoring import Totals, score_table
from app.tables.table import Table
from app.tasks import TASKS

_MOST_BLOCKS_HELD = 50  # past so many without a good row, bounded memory matters more


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Exits with 0 if every row was scored, 1 if some failed, 2 if the file was refused."
    )
    first_key = os.environ.get("MEDPREDICT_API_KEYS", "").split(",")[0].strip()
    parser.add_argument("model", choices=TASKS)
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
    task, totals = TASKS[options.model], Totals()
    with ExitStack() as stack:
        score = _scorer(options, stack)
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
        for block, scores in score_table(table, score, totals):
            held.append(writer.write(block, scores))
            if totals.scored or len(held) > _MOST_BLOCKS_HELD:
                out.writelines(held)
                held.clear()
            next(progress, None)
        out.flush()

    print(_summary(totals, scores), file=sys.stderr)
    return 1 if totals.failed else 0


def _summary(totals: Totals, scores: Scores) -> str:
    failed = f"{totals.failed:,} failed"
    if totals.failed:
        failed += f" (the first is row {totals.first_failures[0].loc[-1]}; see the error column)"
    return (
        f"Scored {totals.scored:,} of {totals.scored + totals.failed:,} rows with "
        f"{scores.task.name} {scores.version}: {totals.positive:,} {scores.task.labels[1]}, "
        f"{totals.warned:,} with warnings, {failed}."
    )


def _scorer(options: argparse.Namespace, stack: ExitStack) -> Callable[[Floats], Scores]:
    how = Options(options.threshold, options.explain)
    if not options.url:
        return partial(service.score, load_model(options), options=how)
    from app.cli.remote import RemoteModel  # httpx is slow to import

    remote = RemoteModel(options.url, options.api_key, TASKS[options.model], how)
    return stack.enter_context(closing(remote)).score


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
