"""The scored file as a workbook."""

import datetime
import io
import subprocess
import zipfile
from decimal import Decimal

import openpyxl
import pytest

import medpredict
from medpredict.tables.reading import Table
from medpredict.tables.sheet import Sheet, TypedChunk
from medpredict.tables.writers.xlsx_writer import XLSX, XlsxWriter
from tests.helpers import (
    DIABETES,
    ROW,
    as_csv,
    from_csv,
    program,
    read_all,
    run,
    saved,
)

NAMES = list(DIABETES.names)
FILE = "/predict/diabetes/file"


@pytest.fixture
def with_ids():
    ids = ["001", 1, 7, 1234567, "Zoë Пётр", "=1+1", "a_x0041_<b>", 12345678901234]
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.append(["id", *NAMES, "weight"])
    for id in ids:
        sheet.append([id, *ROW, 72.5])
    sheet["A7"].data_type = "s"
    sheet["A8"] = "a_x005F_x0041_<b>"
    for cell, code in (("A3", "00000"), ("A4", '"P-"000'), ("A5", "000\\-00"), ("G2", "000")):
        sheet[cell].number_format = code
    shown = ["001", "00001", "P-007", "12345-67", *map(str, ids[4:])]
    return saved(book), shown


def test_a_workbook_comes_back_with_ids_as_they_were_shown_and_no_formula(client, with_ids):
    data, shown = with_ids
    reply = client.post(FILE, content=data, headers={"Accept": "application/json"})
    entries = reply.json()["predictions"]
    assert [entry["id"] for entry in entries] == shown
    scored = client.post(
        FILE, content=data, headers={"Accept": XLSX}, params={"explain": True}
    ).content
    assert [cells[0] for _, cells in read_all(scored)[2]] == shown

    sheet = openpyxl.load_workbook(io.BytesIO(scored)).active
    assert {cell.data_type for row in sheet for cell in row} == {"s", "n"}
    first = dict(zip(*list(sheet.values)[:2], strict=True))
    assert (first["id"], first["bmi"], first["weight"]) == ("001", 34.2, 72.5)
    assert first["probability"] == entries[0]["probability"]
    parts = [x for name, x in first.items() if name.startswith(("base", "contribution"))]
    assert sum(parts) == pytest.approx(first["probability"])


def test_libreoffice_shows_the_right_ids_accents_and_numbers(with_ids, tmp_path):
    soffice, (data, shown) = program("soffice"), with_ids
    (tmp_path / "in.xlsx").write_bytes(data)
    (tmp_path / "in.csv").write_text(as_csv([["id", *NAMES], ["Zoë", *ROW], ["=1+1", *ROW]]))
    for source, target in (("in.xlsx", "book.xlsx"), ("in.csv", "text.csv")):
        assert run("score", "diabetes", tmp_path / source, "-o", tmp_path / target).returncode == 0
    convert = [soffice, f"-env:UserInstallation={tmp_path.as_uri()}/profile", "--headless"]
    convert += ["--convert-to", "csv:Text - txt - csv (StarCalc):44,34,76", "--outdir", "seen"]
    # The import dialog takes UTF-8 from the byte-order mark; without the dialog, it must be told.
    for arguments in (["book.xlsx"], ["--infilter=CSV:44,34,76", "text.csv"]):
        subprocess.run([*convert, *arguments], cwd=tmp_path, check=True, capture_output=True)
    book, text = (
        from_csv((tmp_path / "seen" / f"{name}.csv").read_text()) for name in ("book", "text")
    )
    assert [row["id"] for row in book] == shown
    assert [row["id"] for row in text] == ["Zoë", "'=1+1"]
    assert float(book[0]["probability"]) == pytest.approx(float(text[0]["probability"]))
    assert book[0]["bmi"] == text[0]["bmi"] == "34.2"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (False, False),
        (1 / 3, 1 / 3),
        (Decimal("1.25"), 1.25),
        ("12", "12"),
        (datetime.date(2024, 3, 5), datetime.datetime(2024, 3, 5)),
        (datetime.timedelta(hours=30), datetime.timedelta(hours=30)),
        # A workbook cannot hold these.
        (2**60 + 1, "1152921504606846977"),
        (float("inf"), "inf"),
        (datetime.date(1899, 1, 1), "1899-01-01"),
        (datetime.datetime(2024, 3, 5, tzinfo=datetime.UTC), "2024-03-05 00:00:00+00:00"),
    ],
)
def test_a_typed_cell_from_any_reader_is_written_with_its_type(value, expected, monkeypatch):
    chunk, out = TypedChunk([2], [[x] for x in [*ROW, value]]), io.BytesIO()
    sheets = ([Sheet(iter([chunk]), header=[*NAMES, "note"])] for _ in range(1))
    monkeypatch.setattr("medpredict.tables.reading.read_file", lambda *_: sheets)
    with Table(DIABETES, io.BytesIO()) as table, XlsxWriter(table, False, out) as writer:
        writer.write(next(table.blocks()), medpredict.load("diabetes").predict([ROW]))
    written = openpyxl.load_workbook(out).active["I2"].value
    assert (written, type(written)) == (expected, type(expected))


def test_a_sheet_that_is_too_large_for_the_archive_is_refused(score, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 20_000)
    status, out, said = score(as_csv([NAMES, *[ROW] * 100]).encode(), "out.xlsx")
    assert (status, out.exists()) == (2, False)
    assert "Ask for CSV" in said
