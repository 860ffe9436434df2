"""How a file's format is recognised, and what holds for every format."""

import bz2
import gzip
import io
import json
import lzma
import sqlite3
import sys
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pytest

from medpredict.errors import InputError, LimitError
from medpredict.model.store import load
from scripts.formats import FORMATS
from scripts.fuzz import fuzz_format
from tests.helpers import (
    DIABETES,
    HEADER,
    LINE,
    PATIENT,
    ROW,
    from_csv,
    in_process,
    program,
    read,
)

FILE = "/predict/diabetes/file"
CSV = f"{HEADER}\n{LINE}\n".encode()
OTHER = [1, 92, 68, 21, 70, 24.6, 0.254, 26]


def zipped(name):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        archive.writestr(name, CSV)
    return out.getvalue()


@pytest.fixture(params=FORMATS)
def each_format(request):
    if request.param in ("xls", "ods"):
        program("soffice")
    return request.param


def test_one_table_in_every_format_gives_the_same_probabilities_and_text(each_format, score):
    rows = [["007", *ROW, "Muñoz, 李"], ["008", *OTHER, "ok"]]
    status, out, _ = score(FORMATS[each_format](["id", *DIABETES.names, "note"], rows), "out.csv")
    scored = from_csv(out.read_text())
    expected = load("diabetes").predict_matrix(np.array([ROW, OTHER], float)).probability
    assert status == 0
    assert [float(row["probability"]) for row in scored] == expected.tolist()
    assert [(row["id"], row["bmi"], row["note"]) for row in scored] == [
        ("007", "34.2", "Muñoz, 李"),
        ("008", "24.6", "ok"),
    ]


@pytest.mark.parametrize("name", ["csv.gz", "parquet", "sav", "zsav", "dta", "xpt"])
def test_a_file_that_is_cut_short_is_refused(name, score):
    data = FORMATS[name](DIABETES.names, [ROW, OTHER] * 50)
    status, out, said = score(data[: len(data) - 110], "out.csv")
    assert (status, out.exists()) == (2, False)
    assert "damaged or cut short" in said


def test_damage_raises_only_our_own_errors(each_format):
    fuzz_format(each_format, seed=0, cases=4)


def test_gzip_may_have_several_members_and_padding():
    data = gzip.compress(CSV[:-9]) + gzip.compress(CSV[-9:] + LINE.encode()) + bytes(40)
    assert read(data) == ([ROW, ROW], {})


def test_only_an_upload_or_an_implausible_gzip_file_stops_at_the_unpacked_limit():
    varied = "".join(f"{n * 7919 % 10007},{LINE}\n" for n in range(2000))
    data = gzip.compress(f"id,{HEADER}\n{varied}".encode())
    assert len(read(data, max_unpacked_bytes=9999)[0]) == 2000
    with in_process(max_unpacked_bytes=9999) as client:
        assert client.post(FILE, content=data).status_code == 413
        assert client.post(FILE, content=gzip.compress(b"") * 99).status_code == 413
    with pytest.raises(LimitError, match="unpacks to more"):
        read(gzip.compress(CSV + b"\n" * 2_000_000), max_unpacked_bytes=9999)


def test_the_service_reads_gzip_and_json_lines_and_names_the_rest(client):
    for name in ("csv.gz", "jsonl", "jsonl.gz"):
        reply = client.post(FILE, content=FORMATS[name](DIABETES.names, [ROW]))
        assert reply.headers["X-Rows-Scored"] == "1"
    for name, said in {"parquet": "Parquet", "sav": "SPSS", "dta": "Stata", "xpt": "SAS"}.items():
        reply = client.post(FILE, content=FORMATS[name](DIABETES.names, [ROW]))
        assert reply.status_code == 422
        assert said in reply.text


def test_a_format_that_is_not_read_is_named():
    feather, database = io.BytesIO(), sqlite3.connect(":memory:")
    pyarrow.feather.write_feather(pa.table({"age": [45]}), feather)
    database.execute("create table t (x)")
    files = {
        "RDS": gzip.compress(b"X\n\0\0\0\3\0\4\3\1"),
        "Feather": feather.getvalue(),
        "SQLite": database.serialize(),
        "PDF": b"%PDF-1.7\n",
        "Word": zipped("word/document.xml"),
        "zip archive": zipped("patients.csv"),
        "bzip2": bz2.compress(CSV),
        "xz": lzma.compress(CSV),
        "zstd": pa.compress(CSV, "zstd", asbytes=True),
        "gzip. Unpack": gzip.compress(gzip.compress(CSV)),
        "is JSON, but": json.dumps([PATIENT] * 2000),
        "not JSON Lines": json.dumps({"rows": [PATIENT]}),
    }
    for name, data in files.items():
        with pytest.raises(InputError, match=name):
            read(data)


def test_an_output_has_the_format_that_its_name_promises(score):
    for name in ("out.sav", "out.JSON", "out.jsonl.gz", "out.csv.bz2", "out.xlsx.gz"):
        status, out, said = score(CSV, name)
        assert (status, out.exists()) == (2, False)
        assert "cannot be written" in said
    plain = score(CSV, "out.txt")[1].read_bytes()
    assert gzip.decompress(score(CSV, "out.csv.gz")[1].read_bytes()) == plain
    assert score(CSV, "out.tsv")[1].read_bytes() == plain.replace(b",", b"\t")


def test_a_missing_extra_is_named(score, monkeypatch):
    data = FORMATS["sav"](DIABETES.names, [ROW])
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    assert 'pip install ".[parquet]"' in score(CSV, "out.parquet")[2]
    assert 'pip install ".[stats]"' in score(data, "out.csv")[2]
