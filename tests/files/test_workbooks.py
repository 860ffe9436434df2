import io
import re
import subprocess
import zipfile

import openpyxl
import pytest

from medpredict.errors import InputError, LimitError
from medpredict.files.writers.xlsx_writer import XLSX
from tests.helpers import (
    DIABETES,
    ROW,
    as_csv,
    as_workbook,
    from_csv,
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
            new.writestr(name, re.sub(pattern, replacement, old.read(name).decode()))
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


@pytest.fixture
def with_ids():
    ids = ["001", 1, 7, 1234567, "Zoë Пётр", "=1+1", "a_x0041_<b>", 12345678901234]
    book, sheet = sheet_of(["id", *NAMES, "weight"], *([id, *ROW, 72.5] for id in ids))
    sheet["A7"].data_type = "s"
    sheet["A8"] = "a_x005F_x0041_<b>"
    for cell, code in (("A3", "00000"), ("A4", '"P-"000'), ("A5", "000\\-00"), ("G2", "000")):
        sheet[cell].number_format = code
    shown = ["001", "00001", "P-007", "12345-67", *map(str, ids[4:])]
    return saved(book), shown


def test_a_workbook_comes_back_with_ids_as_they_were_shown_and_no_formula(client, with_ids):
    data, shown = with_ids
    entries = client.post(FILE, content=data, headers={"Accept": "application/json"}).json()[
        "predictions"
    ]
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
    command = [soffice, f"-env:UserInstallation={tmp_path.as_uri()}/profile", "--headless"]
    command += ["--convert-to", "csv:Text - txt - csv (StarCalc):44,34,76", "--outdir", "seen"]
    # The import dialog takes UTF-8 from the byte-order mark; without the dialog, it must be told.
    for arguments in (["book.xlsx"], ["--infilter=CSV:44,34,76", "text.csv"]):
        subprocess.run([*command, *arguments], cwd=tmp_path, check=True, capture_output=True)
    book, text = (
        from_csv((tmp_path / "seen" / f"{name}.csv").read_text()) for name in ("book", "text")
    )
    assert [row["id"] for row in book] == shown
    assert [row["id"] for row in text] == ["Zoë", "'=1+1"]
    assert float(book[0]["probability"]) == pytest.approx(float(text[0]["probability"]))
    assert book[0]["bmi"] == text[0]["bmi"] == "34.2"
