"""Save a table in each format that is read, with other people's writers, for tests and fuzzing."""

import csv
import gzip
import io
import json
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import openpyxl
import pandas as pd
import pyreadstat

Rows = Sequence[Sequence[Any]]
Save = Callable[[Sequence[str], Rows], bytes]


def _csv(header: Sequence[str], rows: Rows) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([header, *rows])
    return text.getvalue().encode()


def _json_lines(header: Sequence[str], rows: Rows) -> bytes:
    records = [dict(zip(header, row, strict=True)) for row in rows]
    return "\n".join(map(json.dumps, records)).encode()


def _xlsx(header: Sequence[str], rows: Rows) -> bytes:
    book, out = openpyxl.Workbook(), io.BytesIO()
    for row in [header, *rows]:
        book.active.append(row)
    book.save(out)
    return out.getvalue()


def _converted(ending: str, header: Sequence[str], rows: Rows) -> bytes:
    """It needs LibreOffice."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "table.xlsx").write_bytes(_xlsx(header, rows))
        profile = f"-env:UserInstallation={folder.as_uri()}/profile"
        command = ["soffice", profile, "--headless", "--convert-to", ending, "table.xlsx"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        return (folder / f"table.{ending}").read_bytes()


def _gzipped(save: Save, header: Sequence[str], rows: Rows) -> bytes:
    return gzip.compress(save(header, rows), mtime=0)


def _from_frame(write: Any, header: Sequence[str], rows: Rows, **options: Any) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table")
        write(pd.DataFrame(rows, columns=list(header)), path, **options)
        return path.read_bytes()


FORMATS: dict[str, Save] = {
    "csv": _csv,
    "csv.gz": partial(_gzipped, _csv),
    "jsonl": _json_lines,
    "jsonl.gz": partial(_gzipped, _json_lines),
    "xlsx": _xlsx,
    "xls": partial(_converted, "xls"),
    "ods": partial(_converted, "ods"),
    "parquet": partial(_from_frame, pd.DataFrame.to_parquet),
    "sav": partial(_from_frame, pyreadstat.write_sav),
    "zsav": partial(_from_frame, pyreadstat.write_sav, compress=True),
    "dta": partial(_from_frame, pyreadstat.write_dta),
    "xpt": partial(_from_frame, pyreadstat.write_xport),
}
