"""Reading .xlsx, .xls and .ods workbooks."""

import datetime
import io
import re
import subprocess
import threading
import time
import tomllib
import zipfile
from concurrent.futures import CancelledError

import openpyxl
import pytest

from medpredict import build, save
from medpredict.errors import InputError, LimitError
from medpredict.tables.readers.formats import read_file
from medpredict.tables.reading import Table
from medpredict.tables.writers.xlsx_writer import XLSX
from medpredict.task.definition import Task
from medpredict.task.feature import Feature
from tests.helpers import (
    DIABETES,
    ROW,
    as_workbook,
    command,
    program,
    read,
    read_all,
    run,
    saved,
)

NAMES = list(DIABETES.names)
FILE = "/predict/diabetes/file"


def rewritten(book, pattern, replacement):
    """The workbook with its XML changed, as another program would have written it."""
    out = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(book)) as old, zipfile.ZipFile(out, "w") as new:
        for name in old.namelist():
            text = re.sub(pattern, replacement, old.read(name).decode("latin-1"))
            new.writestr(name, text.encode("latin-1"))
    return out.getvalue()


def sheet_of(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book, book.active


def test_a_formula_that_was_never_calculated_does_not_pass_for_empty():
    rows, errors = read(
        as_workbook(Data=[[*NAMES, "x"], [*ROW, "=1+1"], [*ROW[:5], "=90/1.7^2", *ROW[6:]]])
    )
    assert rows == [ROW]
    assert "bmi is an uncalculated formula" in errors[3]


def test_a_sheet_is_passed_over_only_if_it_is_clearly_not_data():
    assert read(as_workbook(Budget=[range(1000, 1008)], Data=[NAMES, ROW])) == ([ROW], {})
    with pytest.raises(InputError, match="both hold data"):
        read(as_workbook(May=[NAMES, ROW], June=[[*NAMES[:7], "Age at visit"], ROW]))


def test_a_workbook_is_read_from_the_sheet_that_holds_the_features():
    rows = [
        ["Clinic"],
        [],
        [None, *NAMES],
        [None, *ROW],
        [None, *(x and str(x) for x in ROW)],
        [None, *ROW[:5], "#DIV/0!", *ROW[6:]],
    ]
    good, errors = read(as_workbook(Notes=[["Read me"]], Empty=[], Data=rows))
    assert (good, list(errors)) == ([ROW, ROW], [6])


def test_two_sheets_of_data_need_a_choice():
    book = as_workbook(May=[NAMES, ROW], June=[NAMES, ROW, ROW])
    with pytest.raises(InputError, match="'May' and 'June'"):
        read(book)
    assert read(book, sheet="June") == ([ROW, ROW], {})
    with pytest.raises(InputError, match="no sheet 'July'"):
        read(book, sheet="July")


def test_the_sheets_after_a_long_one_are_accounted_for():
    long = [NAMES, *[ROW] * 3000]
    good, _, _, left_out = read_all(as_workbook(May=long, Notes=[["Read me"]]))
    assert (len(good), [each["sheet"] for each in left_out]) == (3000, ["Notes"])
    with pytest.raises(InputError, match="both hold data"):
        read(as_workbook(May=long, June=[NAMES, ROW]))


def test_a_second_sheet_refuses_a_small_workbook_before_any_row_is_printed(tmp_path):
    (tmp_path / "in.xlsx").write_bytes(as_workbook(May=[NAMES, ROW], June=[NAMES, ROW]))
    result = run("score", "diabetes", tmp_path / "in.xlsx")
    assert (result.returncode, result.stdout) == (2, "")


def test_a_workbook_that_unpacks_past_the_limit_is_refused():
    packed = io.BytesIO(as_workbook(Data=[NAMES, ROW]))
    with zipfile.ZipFile(packed, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("padding", bytes(2_000_000))
    far_cell = openpyxl.Workbook()
    far_cell.active["A1"] = far_cell.active["CA1000000"] = 1
    for data in (packed.getvalue(), saved(far_cell)):
        with pytest.raises(LimitError, match="unpacks"):
            read(data, max_unpacked_bytes=1_000_000)


@pytest.mark.parametrize("asks_to_calculate", [True, False])
@pytest.mark.parametrize(
    ("cell", "is_read"),
    [
        ("<f>A1</f><v>34.2</v>", True),
        ("<f>A1</f>", False),
        ('<f t="shared" si="0"/>', False),
        ("<f>A1</f><v></v>", False),
    ],
)
def test_a_formula_counts_only_with_its_saved_value(cell, is_read, asks_to_calculate):
    names, row = ([*cells[:5], *cells[6:], cells[5]] for cells in (NAMES, ROW))
    book = rewritten(
        as_workbook(Data=[names, row, [*row[:7], "=A1"]]), r"<f>A1</f><v ?/?>(</v>)?", cell
    )
    if not asks_to_calculate:
        book = rewritten(book, 'fullCalcOnLoad="1"', "")
    rows, errors = read(book)
    assert (rows, list(errors)) == (([ROW, ROW], []) if is_read else ([ROW], [3]))


def test_the_zero_that_a_writer_saves_for_a_formula_is_not_a_missing_value():
    book = as_workbook(Data=[NAMES, ROW, [*ROW[:5], "=A1", *ROW[6:]]])
    assert "uncalculated" in read(rewritten(book, r"<v ?/>|<v></v>", "<v>0</v>"))[1][3]


def test_a_merged_cell_holds_for_each_of_its_rows_but_not_for_two_features():
    book, sheet = sheet_of(*([None, *cells] for cells in (NAMES, ROW, ROW, ROW)))
    sheet.merge_cells("G2:G3")
    sheet.merge_cells("D4:E4")
    rows, errors = read(saved(book))
    assert (rows, list(errors)) == ([ROW, ROW], [4])


def test_every_sheet_is_accounted_for():
    book = openpyxl.load_workbook(
        io.BytesIO(
            as_workbook(Data=[NAMES, ROW], More=[[1, 2, 3, *ROW]], Empty=[], Old=[NAMES, ROW])
        )
    )
    book["Old"].sheet_state = "hidden"
    left_out = {each["sheet"]: each["reason"] for each in read_all(saved(book))[3]}
    assert list(left_out) == ["More", "Empty", "Old"]
    assert "no header" in left_out["More"]


def with_bmi(*values):
    return [NAMES, *([*ROW[:5], value, *ROW[6:]] for value in values)]


@pytest.mark.parametrize(
    ("settings", "failed"),
    [
        ('fullCalcOnLoad="1"', [3, 4, 6]),
        ('calcMode="manual" calcOnSave="0"', [3, 4, 6]),
        ('calcCompleted="0"', [3, 4, 6]),
        ('calcMode="manual"', [6]),
        ("", [6]),
    ],
)
def test_each_cell_of_an_array_formula_needs_a_calculated_value(settings, failed):
    book = as_workbook(Data=with_bmi(34.2, "=A1", 0, 34.2, None, 0))
    book = rewritten(book, r"<f>A1</f><v ?/?>(</v>)?", '<f t="array" ref="F3:F6">A1</f><v>0</v>')
    errors = read(rewritten(book, 'fullCalcOnLoad="1"', settings))[1]
    assert list(errors) == failed
    assert all("uncalculated" in error for error in errors.values())


OWN_CELLS = {
    "seen": datetime.datetime(2024, 3, 5),
    "drawn": datetime.datetime(2024, 3, 5, 8, 30, 15),
    "at": datetime.time(8, 30),
    "ratio": 0.015427641812432,
    "phone": 612345678901,
    "consent": True,
    "ward": "12",
    "patient_id": 7,
}
OLD_DATES = [datetime.date(1899, 6, 1), datetime.datetime(1899, 12, 25, 6)]


def with_formats():
    rows = [[7, 0.07, 0.6, 92, born, 0.12, 30] for born in OLD_DATES]
    book, sheet = sheet_of(["id", "ef", "ratio", "glucose", "born", "risk", "stay"], *rows)
    codes = {"A2": "000", "B2": "0%", "C2": "0.0%", "D2": '"G"000', "F2": "0%", "G2": '0" days"'}
    for cell, code in (codes | {"B3": '0.00"%"'}).items():
        sheet[cell].number_format = code
    sheet.row_dimensions[3].hidden = True
    return saved(book)


@pytest.fixture(scope="module")
def books(tmp_path_factory):
    """One workbook in each format, as LibreOffice calculates and saves it."""
    folder = tmp_path_factory.mktemp("books")
    names, *rows = with_bmi(34.2, "=34.2", "=1/0", "=0", '=""', 34.2, None)
    book, sheet = sheet_of([*names, *OWN_CELLS], *([*row, *OWN_CELLS.values()] for row in rows))
    sheet.merge_cells("F7:F8")
    sheet["P3"].number_format = "000"
    for cell in sheet["N"]:
        cell.number_format = "General"
    book.save(folder / "in.xlsx")
    (folder / "formats.xlsx").write_bytes(with_formats())
    command = [program("soffice"), f"-env:UserInstallation={folder.as_uri()}/profile", "--headless"]
    for kind in ("xlsx", "xls", "ods"):
        arguments = ["--convert-to", kind, "--outdir", "out", "in.xlsx", "formats.xlsx"]
        subprocess.run([*command, *arguments], cwd=folder, check=True, capture_output=True)
    return {path.name.removeprefix("in"): path.read_bytes() for path in (folder / "out").iterdir()}


@pytest.mark.parametrize("kind", [".xlsx", ".xls", ".ods"])
def test_each_format_gives_the_same_rows_and_keeps_its_types(books, client, kind):
    rows, errors = read(books[kind])
    no_bmi = [*ROW[:5], None, *ROW[6:]]
    assert (rows, list(errors)) == ([ROW, ROW, no_bmi, no_bmi, ROW, ROW], [4])

    scored = client.post(FILE, content=books[kind], headers={"Accept": XLSX}).content
    header, first, second, *_ = openpyxl.load_workbook(io.BytesIO(scored)).active.values
    own = {name: first[header.index(name)] for name in OWN_CELLS}
    assert own == OWN_CELLS
    assert second[header.index("patient_id")] == "007"


@pytest.mark.parametrize("kind", [".xls", ".ods"])
def test_a_placeholder_fails_if_no_program_calculated_the_workbook(books, kind):
    if kind == ".xls":  # the record that names the calculating program becomes an unknown one
        book = books[kind].replace(b"\xc1\x01\x08\x00", b"\xff\x0f\x08\x00")
        assert list(read(book)[1]) == [4]  # as from Excel 97, since other formulas have results
        book = re.sub(rb"(?s)(\x06\0.\0.\0\x05\0.{10})\0", b"\\1\x02", book)  # calculate on load
    else:
        book = rewritten(books[kind], r"generator>[^<]+</meta", "generator>ODFPY</meta")
    errors = read(book)[1]
    assert [row for row in errors if "uncalculated" in errors[row]] == [5, 6]


def test_each_part_of_a_chunk_keeps_its_own_rows_formats(use_small_blocks):
    book, sheet = sheet_of(["ef"], [0.5], [0.6], [0.7])
    sheet["A3"].number_format = "0%"
    features = (Feature(name="ef", unit="%", range=(0, 100)),)
    task = Task(name="heart", labels=("no", "yes"), features=features)
    use_small_blocks(2)
    assert read(saved(book), task)[0] == [[0.5], [60], [0.7]]


@pytest.mark.parametrize("kind", [".xlsx", ".xls", ".ods"])
def test_the_model_reads_what_a_format_means_and_the_stored_value_is_kept(books, kind):
    features = [
        Feature(name="ef", unit="%", range=(0, 100)),
        *(Feature(name=name, range=(0, 100)) for name in ("ratio", "glucose")),
    ]
    task = Task(name="heart", labels=("no", "yes"), features=tuple(features))
    with Table(task, io.BytesIO(books[f"formats{kind}"])) as table:
        [block] = table.blocks()
    assert block.X.tolist() == [[7, 0.6, 92], [0.07, 0.6, 92]]
    assert [block.stored(c)[0] for c in range(7)] == ["007", 0.07, 0.6, 92, OLD_DATES[0], 0.12, 30]
    assert block.stored(4) == OLD_DATES
    assert (table.patient_ids_of(block), block.texts(5)) == (["007", "7"], ["0.12", "0.12"])
    assert block.chunk.hidden_rows == {3}


def test_a_draft_in_percent_has_the_range_that_training_reads(tmp_path):
    book, sheet = sheet_of(["EF (%)", "died"], *([x / 100, x % 2] for x in range(20, 80)))
    for cell in sheet["A"]:
        cell.number_format = "0%"
    book.save(tmp_path / "in.xlsx")
    options = "--label-column=died", "--positive-label=1", "--features=EF (%)", "--group-column="
    draft = run("task", "--data", tmp_path / "in.xlsx", *options)
    [feature] = tomllib.loads(draft.stdout)["features"].values()
    assert feature["unit"] == "%"
    assert feature["range"][1] >= 79


def test_a_percentage_means_the_same_as_text_and_in_a_scored_workbook(tmp_path, capsys):
    feature = Feature(name="ef", range=(0, 100), unit="%")
    rule = {"equation": {"risk": "ef / 100"}, "threshold": 0.5, "expected_risks": {"A": "0.5"}}
    task = Task(
        name="ef", labels=("no", "yes"), features=(feature,), examples={"A": {"ef": 50}}, **rule
    )
    save(build(task), tmp_path / "ef.joblib")
    book, sheet = sheet_of(["id", "ef"], ["a", 0.633], ["b", 0.5])
    sheet["B2"].number_format = "0.0%"
    book.save(tmp_path / "in.xlsx")
    command(
        capsys, "score", tmp_path / "ef.joblib", tmp_path / "in.xlsx", "-o", tmp_path / "out.xlsx"
    )
    for data in ((tmp_path / "out.xlsx").read_bytes(), "id,ef\na,63.3%\nb,0.5 %\n"):
        assert read(data, task) == ([[63.3], [0.5]], {})


def test_hidden_rows_are_scored_and_counted(client, tmp_path):
    book, sheet = sheet_of(*with_bmi(34.2, 34.2, "bad", None))
    sheet.row_dimensions[3].hidden = sheet.row_dimensions[4].hidden = True
    book.save(tmp_path / "in.xlsx")
    assert "were scored too: 1." in run("score", "diabetes", tmp_path / "in.xlsx").stderr
    assert client.post(FILE, content=saved(book)).headers["X-Rows-Hidden"] == "1"


def test_the_main_part_of_a_workbook_may_be_anywhere():
    book = rewritten(as_workbook(Data=[NAMES, ROW]), "xl/", "ss/")
    assert read(book.replace(b"xl/", b"ss/")) == ([ROW], {})


def test_the_two_headers_of_a_part_may_give_different_times():
    book = bytearray(as_workbook(Data=[NAMES, ROW]))
    for part in zipfile.ZipFile(io.BytesIO(book)).infolist():
        book[part.header_offset + 10] ^= 1
    assert read(bytes(book)) == ([ROW], {})


def with_merges(rows, count):
    merges = f'<mergeCell ref="A2:A{rows + 1}"/>' * count
    book = as_workbook(Data=[NAMES, *[ROW] * rows])
    return rewritten(book, "</sheetData>", f"</sheetData><mergeCells>{merges}</mergeCells>")


def test_overlapping_merges_do_not_multiply_the_work(monkeypatch):
    monkeypatch.setattr("medpredict.tables.readers.formats.MAX_PARSER_SECONDS", 10)
    assert read(with_merges(1000, 200_000), is_upload=True) == ([ROW] * 1000, {})


def test_the_parser_of_an_upload_has_a_time_limit(client, monkeypatch):
    monkeypatch.setattr("medpredict.tables.readers.formats.MAX_PARSER_SECONDS", 0.05)
    book = with_merges(2, 50_000)
    reply = client.post(FILE, content=book)
    assert reply.status_code == 413
    assert "more than 0.05 seconds" in reply.text
    assert read(book) == ([ROW, ROW], {})


def test_a_parser_is_killed_once_its_request_ends():
    cancelled = threading.Event()
    sheets = read_file(io.BytesIO(with_merges(2, 2_000_000)), None, None, cancelled=cancelled)
    [sheet] = next(sheets)
    cancelled.set()
    start = time.monotonic()
    with pytest.raises(CancelledError):
        sheet.read_head()
    assert time.monotonic() - start < 2


def test_an_error_that_is_saved_with_the_value_zero_fails(books):
    error = r'"string" office:string-value="" calcext:value-type="error"'
    book = rewritten(books[".ods"], error, '"float" office:value="0"')
    assert b'"error"' not in book
    assert list(read(book)[1]) == [4]


def test_a_workbook_that_cannot_be_read_is_refused_with_the_cause(books):
    xls, ods = books[".xls"], books[".ods"]
    encrypted = "<manifest:encryption-data/></manifest:manifest>"
    cases = [
        (xls.replace(b"\xe1\x00\x02\x00", b"\x2f\x00\x02\x00"), "has a password"),
        (rewritten(ods, "</manifest:manifest>", encrypted), "has a password"),
        (xls[: len(xls) // 2], "damaged"),
        (ods[: len(ods) // 2], "damaged"),
        (rewritten(ods, "</table:table>", ""), "damaged"),
        (rewritten(books[".xlsx"], "workbook.xml", "workbook.bin"), r"\.xlsb"),
        (rewritten(books[".xlsx"], r"(</?)workbook\b", r"\1drawing"), "not a workbook"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "is a picture"),
        (b"\xff\xd8\xff\xe0" + bytes(range(256)), "is a picture"),
    ]
    for data, cause in cases:
        with pytest.raises(InputError, match=cause):
            read(data)


def test_each_format_has_the_same_size_limit(books):
    repeated = '<table:table-row table:number-rows-repeated="100000" table:style-name="ro1">'
    long = rewritten(books[".ods"], '<table:table-row table:style-name="ro1">', repeated)
    array = '<f t="array" ref="A1:XFD1048576">'
    wide = rewritten(as_workbook(Data=with_bmi("=A1")), "<f>", array)
    cell = '<table:table-cell table:number-columns-repeated="16000" office:value-type="string">'
    far_row = f"<table:table-row>{cell}<text:p>x</text:p></table:table-cell></table:table-row>"
    gap = '<table:table-row table:number-rows-repeated="9999"><table:table-cell/></table:table-row>'
    wide_ods = rewritten(books[".ods"], "</table:table>", f"{gap}{far_row}</table:table>")
    cases = (books[".xls"], 4000), (long, 1_000_000), (wide, 1 << 27), (wide_ods, 1 << 27)
    for data, limit in cases:
        with pytest.raises(LimitError, match=f"unpacks to more than {limit:,} bytes"):
            read(data, max_unpacked_bytes=limit)
