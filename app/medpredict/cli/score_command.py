"""`medpredict score`: stream a file through a model, here or on a running service."""

import argparse
import gzip
import io
import os
import re
import stat
import sys
from collections.abc import Generator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, cast

from medpredict.atomic import replacing
from medpredict.cli.arguments import (
    add_model,
    add_model_dir,
    add_options,
    given_options,
    load_model,
)
from medpredict.errors import InputError, require_extra
from medpredict.model.predictor import Predictor
from medpredict.model.results import Predictions
from medpredict.model.shifts import NO_DISTRIBUTION
from medpredict.options import ReadOptions, ScoreOptions, check_options
from medpredict.tables.reading import Block, Table
from medpredict.tables.scoring import HIDDEN_ROWS, Totals, Writer, blocks_to_score
from medpredict.tables.sheet import column_of, describe_left_out
from medpredict.tables.writers.csv_writer import CsvWriter

if TYPE_CHECKING:
    from medpredict.cli.remote import RemoteModel

_WRITTEN = ".csv, .tsv, .csv.gz, .xlsx or .parquet"
# These endings promise a format that is not written. Any other, such as .txt, gets CSV.
_NOT_WRITTEN = re.compile(
    r"\.(xls[mb]?|ods|numbers|z?sav|por|dta|sas7bdat|xpt|rds|rda(ta)?|mat|arff|json|jsonl|ndjson"
    r"|xml|html?|ya?ml|feather|arrow|ipc|orc|avro|h5|hdf5?|np[yz]|pkl|pickle|joblib|db|dbf|duckdb"
    r"|sqlite3?|mdb|accdb|pdf|docx?|odt|rtf|zip|7z|rar|tar|tgz|bz2|xz|zstd?|lz4|gzip)(\.gz)?$"
    r"|\.(xlsx|parquet|pq|gz)\.gz$"
)
_PARQUET = (".parquet", ".pq")


class _Interruptible(io.FileIO):
    """A file whose reads run Python code, which is the only place where signal handlers run.

    Without it, Ctrl-C between two reads of a stalled pipe would wait until more rows came.
    """

    def readinto(self, buffer: Any) -> int | None:
        return super().readinto(buffer)


def configure_score(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits with 0 if no row failed, 1 if some did, and 2 if the file was refused."
    add_model(parser)
    parser.add_argument(
        "file",
        help="CSV, a workbook, JSON Lines, Parquet, SPSS, Stata or SAS; - for standard input",
    )
    parser.add_argument(
        "-o", "--output", type=Path, metavar="OUT", help=f"{_WRITTEN} (default: standard output)"
    )
    where = parser.add_mutually_exclusive_group()
    add_model_dir(where)
    where.add_argument("--url", help="score on a running service, such as http://127.0.0.1:8000")
    parser.add_argument(
        "--api-key",
        metavar="KEY",
        help="for --url (default: MEDPREDICT_API_KEY, or the first of MEDPREDICT_API_KEYS)",
    )
    parser.add_argument(
        "--send-ids",
        action="store_true",
        help="for --url: send the file's id column too, for the service's audit log",
    )
    add_options(parser, ScoreOptions)


def run_score(arguments: argparse.Namespace) -> int:
    check_options(ScoreOptions, given_options(arguments, ScoreOptions))
    reading = given_options(arguments, ReadOptions)
    with ExitStack() as stack:
        model = _model(arguments, stack)
        totals = Totals(model.profile)
        file = stack.enter_context(_open_input(arguments.file))
        _check_output(file, arguments.output)
        table = stack.enter_context(Table(model.task, file, owns_process=True, **reading))
        if arguments.send_ids and table.patient_column is None:
            raise InputError("--send-ids needs a column of ids, with a name such as patient_id.")
        out: IO[bytes] = sys.stdout.buffer
        if arguments.output:
            out = stack.enter_context(replacing(arguments.output))
        is_watched = sys.stderr.isatty() and not out.isatty()
        progress = stack.enter_context(closing(_progress(file, totals, is_watched)))

        with _writer(arguments, table, out, stack) as writer:
            for block in blocks_to_score(table):
                predictions = _predict(model, arguments, table, block).with_limits(block.limits)
                totals.add(block, predictions)
                writer.write(block, predictions)
                next(progress, None)
        out.flush()

    print(*_summary(table, totals, predictions, writer), sep="\n", file=sys.stderr)
    return 1 if totals.failed else 0


def _open_input(name: str) -> IO[bytes]:
    raw = _Interruptible(sys.stdin.fileno(), closefd=False) if name == "-" else _Interruptible(name)
    return io.BufferedReader(raw)


def _model(arguments: argparse.Namespace, stack: ExitStack) -> "Predictor | RemoteModel":
    if not arguments.url:
        if arguments.send_ids or arguments.api_key:
            raise InputError("--send-ids and --api-key need --url: without it, nothing is sent.")
        return load_model(arguments)
    from medpredict.cli.remote import RemoteModel  # httpx is slow to import

    first_key = os.environ.get("MEDPREDICT_API_KEYS", "").split(",")[0].strip()
    key = arguments.api_key or os.environ.get("MEDPREDICT_API_KEY") or first_key
    return stack.enter_context(closing(RemoteModel(arguments.url, key, arguments.model)))


def _predict(
    model: "Predictor | RemoteModel", arguments: argparse.Namespace, table: Table, block: Block
) -> Predictions:
    if isinstance(model, Predictor):
        return model.predict_matrix(block.X, arguments.explain, arguments.threshold)
    all_ids = table.patient_ids_of(block) if arguments.send_ids else None
    ids = [id for at, id in enumerate(all_ids or ()) if at not in block.errors]
    return model.predict_block(block, arguments.explain, arguments.threshold, ids)


def _writer(
    arguments: argparse.Namespace, table: Table, out: IO[bytes], stack: ExitStack
) -> Writer:
    """The writer for the output's name. The others are slow to import, or need an extra."""
    name = arguments.output.name.lower() if arguments.output else ""
    if name.endswith(".xlsx"):
        from medpredict.tables.writers.xlsx_writer import XlsxWriter

        return XlsxWriter(table, arguments.explain, out)
    if name.endswith(_PARQUET):
        from medpredict.tables.writers.parquet_writer import ParquetWriter

        return ParquetWriter(table, arguments.explain, out)
    if name.endswith(".gz"):
        packed = gzip.GzipFile("", "wb", compresslevel=6, fileobj=out, mtime=0)
        out = cast(IO[bytes], stack.enter_context(packed))
    is_tsv = name.removesuffix(".gz").endswith(".tsv")
    return CsvWriter(table, arguments.explain, out, "\t" if is_tsv else "")


def _summary(table: Table, totals: Totals, predictions: Predictions, writer: Writer) -> list[str]:
    failed = f"{totals.failed:,} failed"
    if totals.failed:
        failed += f" (the first is row {totals.first_failures[0].loc[-1]}; see the error column)"
    lines = [
        f"Scored {totals.scored:,} of {totals.scored + totals.failed:,} rows with "
        f"{table.task.name} {predictions.model_version}: {totals.positive:,} "
        f"{table.task.labels[1]}, {totals.warned:,} with warnings, {failed}.",
        *describe_left_out(table.left_out),
    ]
    if totals.hidden:
        lines.append(f"{HIDDEN_ROWS}: {totals.hidden:,}.")
    if (shifts := totals.shifts(table.task)) is None:
        lines.append(NO_DISTRIBUTION)
    else:
        lines += [f"Shifted: {shift['message']}" for shift in shifts]
    encoding = table.source.encoding
    if encoding and not encoding.startswith(("ascii", "utf-8")):
        lines.append(f"Read as {encoding}. If letters look wrong, name another with --encoding.")
    id_column = table.layout.id_column
    ids = [] if id_column is None else column_of(table.layout.first_rows, id_column)
    if isinstance(writer, CsvWriter) and any(re.fullmatch(r"0\d+", id) for id in ids):
        lines.append(
            "A spreadsheet drops the leading zeros of ids in CSV. -o scored.xlsx keeps them."
        )
    return lines


def _check_output(file: IO[bytes], output: Path | None) -> None:
    """Refuse an output that cannot be written, before any work is done."""
    if output is None or output.exists():
        source = os.fstat(file.fileno())
        target = output.stat() if output else os.fstat(sys.stdout.fileno())
        if stat.S_ISREG(source.st_mode) and os.path.samestat(source, target):
            raise InputError("The output would replace the input file: choose another name.")
    if output is None:
        return
    if output.is_dir():
        raise InputError(f"{output} is a folder: give the name of a file to write.")
    name = output.name.lower()
    if ending := _NOT_WRITTEN.search(name):
        raise InputError(f"A {ending[0]} file cannot be written. The output can be {_WRITTEN}.")
    if name.endswith(_PARQUET):
        require_extra("parquet", "Writing Parquet")
    if not output.exists() and not output.resolve().parent.is_dir():
        raise InputError(f"The folder {output.parent} does not exist.")


def _progress(file: IO[bytes], totals: Totals, shown: bool) -> Generator[None]:
    """Each step redraws a progress bar. It counts bytes, or rows if the input is a pipe."""
    if not shown:
        return
    from tqdm import tqdm

    size = os.fstat(file.fileno()).st_size if file.seekable() else None
    with tqdm(total=size, unit="B" if size else " rows", unit_scale=True, leave=False) as bar:
        while not file.closed:
            done = file.tell() if size else totals.scored + totals.failed
            bar.update(done - bar.n)
            yield
