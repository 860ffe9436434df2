import csv
import io
import zipfile

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from medpredict.errors import InputError, LimitError
from medpredict.tables.table import Table
from medpredict.tasks.simulate import simulate
from scripts.fuzz import fuzz_files
from scripts.tasks import example
from tests.helpers import BREAST, DIABETES, HEADER, LINE, ROW, as_csv, as_workbook, listed, saved

SEMICOLONS = HEADER.replace(",", ";")
NAMES = list(DIABETES.names)


def read(data, task=DIABETES, **options):
    """The good rows' values, and the errors by row number."""
    data = data.encode() if isinstance(data, str) else data
    with Table(task, io.BytesIO(data), **options) as table:
        blocks = list(table.blocks())
    errors = {b.row_numbers[index]: error for b in blocks for index, error in b.errors.items()}
    return listed(np.concatenate([block.X for block in blocks])), errors


@settings(max_examples=300)
@given(st.data())
def test_random_tables_in_random_dialects_read_back(data):
    def pick(*options):
        return data.draw(st.sampled_from(options))

    rows = listed(simulate(pick(1, 3, 20), seed=pick(*range(20)))[0])
    separator, mark, blank = pick(*",;\t| "), pick(*".,"), pick("", "NA", "?", "null", "0", "n/a")
    note = st.text(st.sampled_from("ab é,;\t\"'\n=#1"), max_size=8)
    table = [
        [pick(f.name, f.label, f.name.upper(), *f.spellings) for f in DIABETES.features] + ["Note"]
    ]
    for row in rows:
        table.append(
            [blank if x is None else f"{x:g}".replace(".", mark) for x in row] + [data.draw(note)]
        )
    table.append([c.replace(".", mark) or blank for c in LINE.split(",")] + ["shows the mark"])
    order = data.draw(st.permutations(range(9)))
    above = pick([], [["Clinic list, 2026"], []], [["# exported"]])
    must_quote = separator == " " or pick(True, False)
    text = as_csv(
        above + [[row[c] for c in order] for row in table] + pick([], [[], [""] * 9]),
        delimiter=separator,
        lineterminator=pick("\n", "\r\n"),
        quoting=csv.QUOTE_ALL if must_quote else csv.QUOTE_MINIMAL,
    )
    encoding = pick("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252")
    assert read(text.encode(encoding)) == ([*rows, ROW], {})


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}\r{LINE}\r",
        f"sep=,\n{HEADER}\n{LINE}\n# the end\n",
        f"# {HEADER}\n{HEADER}\n{LINE}",
        f"# {HEADER}\n{LINE}",
        f"# {HEADER}\n{SEMICOLONS}\n{LINE.replace(',', ';')}",
        f"#,{','.join(NAMES[::-1])}\n# ward 2\n1,{','.join(LINE.split(',')[::-1])}",
        f"{HEADER.replace('age', 'Age (year)')}\n{LINE.replace(',,', ',#NULL!,')}",
        f"{HEADER},\n{LINE}",
        f"{HEADER}\n{LINE},",
        f'{HEADER}\n"7",{LINE}',  # R's row names
        f",{HEADER}\n0,{LINE}",  # pandas' index
        f"{HEADER},note\n{LINE}",
        f"{HEADER}\n,mg/dL,mm Hg,mm,µU/mL,kg/m²,,years\n{LINE}",
        f"{HEADER.replace('glucose', 'Glucose..mg.dL.')}\n{LINE}",
        f"{HEADER}\n{LINE.replace('155', '1.55E+02').replace('45', '４５')}",  # noqa: RUF001
        f"{HEADER.replace(',', '  ')}\n  4 155   76 32 NA 34.2 0.6 45 ",
        LINE,
        f"{LINE},1",
        f"Clinic list\nP-17,{LINE},yes",
    ],
)
def test_forms_that_people_save(text):
    assert read(text) == ([ROW], {})


@pytest.mark.parametrize(
    "name",
    [
        lambda measure, at: f"{measure}_{('mean', 'se', 'worst')[at]}",
        lambda measure, at: f"{measure}{at + 1}",
        lambda measure, at: f"{measure.title()} ({('mean', 'standard error', 'worst')[at]})",
    ],
)
def test_breast_cancer_spellings_and_the_uci_layout(name):
    row = list(example(BREAST, "Lower risk"))
    header = [name(n.removeprefix("mean_"), at) for at in range(3) for n in BREAST.names[:10]]
    assert read(as_csv([header[::-1], row[::-1]]), BREAST) == ([row], {})
    assert read(as_csv([[842302, "M", *row]]), BREAST) == ([row], {})


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("", "empty"),
        (HEADER, "no rows"),
        (f"{HEADER},plas\n{LINE},140", "could each be glucose"),
        (f"{HEADER.replace('glucose', 'Glucose (mmol/L)')}\n{LINE}", "no column for glucose"),
        (f"{HEADER}\n,mg/dL,,,pmol/L,,,\n{LINE}", "no column for insulin"),
        (f"{HEADER.replace('glucose', 'glucoes')}\n{LINE}", "'glucose': 'glucoes'"),
        (f"{HEADER.replace('insulin', 'ward')}\n{LINE}", "No column is named as insulin"),
        (f"embarazos,azúcar,presión,piel,hormona,imc,familia,edad\n{LINE}", "No header names"),
        (
            f"#,embarazos,azúcar,presión,piel,hormona,imc,familia,edad,2024\n1,{LINE},0",
            "No header names",
        ),
        (f"#,{HEADER}\n,,mg/dL,,,pmol/L,,,\n1,{LINE}", "no column for insulin"),
        (f"{HEADER}\n{LINE}\n{','.join(NAMES[::-1])}\n{LINE}", "Row 3 is a second header"),
        ('[{"glucose": 155}]', "is JSON"),
        (f"{LINE}\n{HEADER}\n{LINE}", "above the header"),
        ("0.1,0.5,0.2,0.3,0.1,0.2,0.2,0.1,no", "not scaled"),
        (f"1,2,3,{LINE}", "11 columns"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\1", "not text"),
        (b"\xd0\xcf\x11\xe0" + bytes(50), r"old \.xls"),
        (b"PK\x03\x04 cut short", "not a readable .xlsx"),
        (f"{HEADER}{',x' * 2000}\n{LINE}", "2,000 columns"),
        ("x" * 300_000, "line of"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_refusal_names_its_cause(data, cause):
    with pytest.raises(InputError, match=cause):
        read(data)


@pytest.mark.parametrize(
    ("bmi", "insulin", "expected"),
    [
        ("34.2", "1,200", 1200),
        ("34,2", "1,200", 1.2),
        ("34,2", "1.200", 1200),
        ("34,2", "1 200", 1200),
        ("34", "1,200", None),
        ("34", "1.200", None),
    ],
)
def test_a_mark_before_three_digits_is_read_as_the_file_shows(bmi, insulin, expected):
    rows, errors = read(f"{SEMICOLONS}\n4;155;76;32;{insulin};{bmi};1;45")
    assert [row[4] for row in rows] == ([expected] if expected else [])
    assert ("insulin is ambiguous" in errors.get(2, "")) == (not expected)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (LINE.replace("155", "7.2") + ",x", "mmol/L"),
        *((LINE.replace("155", cell) + ",x", "glucose is required") for cell in ("", "0", "NA")),
        *(
            (LINE.replace("34.2", cell) + ",x", "bmi is not a number")
            for cell in ("#DIV/0!", "inf", "3_4", "34²", '"34')
        ),
        (LINE.replace("34.2", "34,2") + ",", "10 cells where 9"),
        (LINE.replace("76,", "") + ",", "8 cells where 9"),
        (f"{HEADER},note", "no measurements"),
    ],
)
def test_a_bad_row_does_not_sink_or_shift_the_others(line, cause):
    rows, errors = read(f"{HEADER},note\n{LINE},a\n\n{line}\n{LINE},b\n")
    assert (rows, list(errors)) == ([ROW, ROW], [4])
    assert cause in errors[4]


def test_stray_quotes_do_not_swallow_the_rows_between_them():
    assert read(f'{HEADER},note\n{LINE},"tall\n{LINE},\n{LINE},5 ft 9"\n') == ([ROW] * 3, {})


def test_stray_quotes_in_different_columns_lose_no_row():
    text = f'id,{HEADER},note\n1,{LINE},"open\n2,{LINE},x\n3",{LINE},y\n'
    assert read(text) == ([ROW] * 3, {})


@pytest.mark.parametrize(
    "first", ["4,155", "P1,,,,,,,,", "P1,4,155,,,,,,", "#1,,,,,,,,", "NA," * 8 + "NA"]
)
def test_a_bad_first_row_without_a_header_is_reported(first):
    rows, errors = read(f"{first}\nP2,{LINE}\nP3,{LINE}")
    assert (rows, list(errors)) == ([ROW, ROW], [1])


@pytest.mark.parametrize("shift", range(3))
def test_utf_8_is_known_wherever_the_first_look_at_it_ends(shift):
    header = f"name{'_' * shift},{HEADER.replace('insulin', 'Insulin (µU/mL)')}\n"
    assert read(header + f"{'山' * 3000},{LINE}\n" * 130) == ([ROW] * 130, {})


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


def test_a_workbook_that_unpacks_past_the_limit_is_refused():
    packed = io.BytesIO(as_workbook(Data=[NAMES, ROW]))
    with zipfile.ZipFile(packed, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("padding", bytes(2_000_000))
    far_cell = openpyxl.Workbook()
    far_cell.active["A1"] = far_cell.active["CA1000000"] = 1
    for data in (packed.getvalue(), saved(far_cell)):
        with pytest.raises(LimitError, match="unpacks"):
            read(data, max_unpacked_bytes=1_000_000)


def test_damaged_files_raise_only_our_errors():
    outcomes = fuzz_files(seed=0, cases=400)
    assert outcomes["read"] > 50
    assert outcomes["refused"] > 20
