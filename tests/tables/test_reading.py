"""Which files are read or refused, and which of their rows fail."""

import json
import threading
from concurrent.futures import CancelledError
from dataclasses import replace

import pytest

from medpredict.cohort.rows import RawInput, read_cohort
from medpredict.errors import InputError
from scripts.fuzz import fuzz_files
from tests.helpers import (
    DIABETES,
    HEADER,
    LINE,
    PATIENT,
    ROW,
    as_csv,
    read,
    read_all,
)

SEMICOLONS = HEADER.replace(",", ";")
NAMES = list(DIABETES.names)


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
        f"{HEADER}\n,mmol/L,,,pmol/L,,,\n{LINE.replace('155', '8.6025')}",
        f"{HEADER.replace('glucose', 'glucose_mmol_l')}\n{LINE.replace('155', '8.6025')}",
        f"{HEADER.replace('insulin', 'ward')},Patient ID,Outcome\n{LINE.replace(',,', ',B,')},17,1",
        f"{HEADER},Fasting glucose\n{LINE},90",
        f'{HEADER.replace(",", ", ")}, note\n{LINE.replace(",", ", ")}, "a, b"',
        "Pregnancies,PlasmaGlucose,DiastolicBloodPressure,TricepsThickness,SerumInsulin,BMI,"
        f"DiabetesPedigree,Age\n{LINE}",
        LINE,
        f"{LINE},1",
        f"Clinic list\nP-17,{LINE},yes",
    ],
)
def test_forms_that_people_save(text):
    assert read(text) == ([ROW], {})


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("", "empty"),
        (HEADER, "no rows"),
        (f"{HEADER},plas\n{LINE},140", "could each be Glucose"),
        (f"{HEADER.replace('glucose', 'Glucose (g/L)')}\n{LINE}", "takes mg/dL or mmol/L"),
        (f"{HEADER}\n,mg/dL,,,ng/mL,,,\n{LINE}", "gives 'ng/mL' for 'insulin'"),
        (f"{HEADER.replace('glucose', 'glucoes')}\n{LINE}", "'glucose': 'glucoes'"),
        (f"{HEADER.replace('bmi', 'imc')}\n{LINE}", "No column is named as BMI. Not used: 'imc'"),
        (f"{HEADER},Glucose (mmol/L)\n{LINE},8.6", "could each be Glucose"),
        (f"{HEADER},bmi.1\n{LINE},30", "could each be BMI"),
        (
            f"{HEADER.replace('skin_', 'skin,')}\n4,155,76,1.3,32,,34.2,0.6,45",
            "'skin' and 'thickness'",
        ),
        (f"embarazos,azúcar,presión,piel,hormona,imc,familia,edad\n{LINE}", "None of the 8"),
        (f"#,embarazos,azúcar,presión,piel,hormona,imc,familia,edad,2024\n1,{LINE},0", "None of"),
        (f"{HEADER}\n{LINE}\n{','.join(NAMES[::-1])}\n{LINE}", "Row 3 is a second header"),
        (f"# {HEADER}\n{LINE}\n# {','.join(NAMES[::-1])}\n{LINE}", "Row 3 is a second header"),
        (f"{HEADER},2024\n{LINE},1\n{','.join(NAMES[::-1])},2024\n{LINE},1", "second header"),
        (
            f"{HEADER}\n{LINE}\n{HEADER.replace('insulin', 'insulin_pmol_l')}\n{LINE}",
            "second header",
        ),
        (
            f"{HEADER}\n{LINE}\nemb,hormona,presión,piel,azúcar,imc,familia,edad\n{LINE}",
            "second header",
        ),
        (f"{HEADER}{',x' * 1900}\n" + "1\n" * 249_000, "far fewer cells"),
        ('[{"glucose": 155}]', "is JSON"),
        (f"{LINE}\n{HEADER}\n{LINE}", "above the header"),
        ("0.1,0.5,0.2,0.3,0.1,0.2,0.2,0.1,no", "not scaled"),
        (f"1,2,3,{LINE}", "columns, 11, does not fit the 8 features"),
        (b"155", "columns, 1, does not fit the 8 features"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\1", "is a picture"),
        (b"\xd0\xcf\x11\xe0" + bytes(50), "damaged or cut short"),
        (b"PK\x03\x04 cut short", "damaged or cut short"),
        (f"{HEADER}{',x' * 2000}\n{LINE}", "2,000 columns"),
        ("x" * 300_000, "line of"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_refusal_names_its_cause(data, cause):
    with pytest.raises(InputError, match=cause):
        read(data)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (LINE.replace("155", "7.2") + ",x", "mmol/L"),
        *((LINE.replace("155", cell) + ",x", "glucose is required") for cell in ("", "0", "NA")),
        *(
            (LINE.replace("34.2", cell) + ",x", "bmi is not a number")
            for cell in ("#x", "inf", "3_4", "34²", '"34')
        ),
        (LINE.replace("34.2", "34,2") + ",", "10 cells where 9"),
        (LINE.replace("76,", "") + ",", "8 cells where 9"),
        (",,,,,,,,#A4", "no measurements"),
    ],
)
def test_a_bad_row_does_not_sink_or_shift_the_others(line, cause):
    rows, errors = read(f"{HEADER},note\n{LINE},a\n\n{line}\n{LINE},b\n")
    assert (rows, list(errors)) == ([ROW, ROW], [4])
    assert cause in errors[4]


def test_a_row_of_dashes_is_no_patient_even_if_every_feature_is_optional():
    task = replace(DIABETES, features=[replace(f, optional=True) for f in DIABETES.features])
    rows, errors = read(f"id,{HEADER}\n{',-' * 8}\nA1{',-' * 8}\n", task)
    assert (rows, errors) == ([[None] * 8], {2: "The row holds no measurements."})


def test_a_valid_quoted_cell_is_one_cell_whatever_it_holds():
    note = "Home readings: 110, 124, 131, 118, 122, 1, 2, 3\nrecheck, in May"
    good, errors, cells, _ = read_all(as_csv([["id", "note", *NAMES], ["A1", note, *ROW]]))
    assert (good, errors, cells[0][1][:2]) == ([ROW], {}, ["A1", note])


@pytest.mark.parametrize("separator", ", ")
def test_stray_quotes_that_join_whole_rows_fail_and_say_so(separator):
    lines = [f"{HEADER},note", *(f"{LINE},{note}" for note in ("a", '"tall', "b", '5ft9"'))]
    rows, errors = read("\n".join(lines).replace(",,", ",NA,").replace(",", separator))
    assert rows == [ROW]
    assert "Quotes join 3 lines" in errors[3]


def test_a_quote_that_is_never_closed_spoils_no_other_row():
    assert read(f'{HEADER},note\n{LINE},"open\n{LINE},x\n{LINE},"a, b"\n') == ([ROW] * 3, {})


def test_arff_is_read_by_its_declared_names():
    lines = ["% one, two, three, four, five, six, seven, eight", "@RELATION x"]
    lines += [f"@attribute '{name}' real [0, 9]" for name in [*NAMES[::-1], "note"]]
    values = ", ".join(cell or "?" for cell in LINE.split(",")[::-1])
    lines += ["@data", f"% {values}, x", f"{values}, 'a, b'"]
    good, errors, cells, left_out = read_all("\n".join(lines))
    assert (good, errors, cells[0][1][-1]) == ([ROW], {}, "a, b")
    assert left_out == [{"row": 13, "reason": "It is a comment."}]


@pytest.mark.parametrize(
    "first", ["4,155", "P1,,,,,,,,", "P1,4,155,,,,,,", "#1,,,,,,,,", "NA," * 8 + "NA"]
)
def test_a_bad_first_row_without_a_header_is_reported(first):
    rows, errors = read(f"{first}\nP2,{LINE}\nP3,{LINE}")
    assert (rows, list(errors)) == ([ROW, ROW], [1])


def test_a_cohort_is_not_read_once_its_request_is_cancelled():
    data = RawInput(f"{HEADER},outcome\n{LINE},0\n{LINE},1".encode(), cancelled=threading.Event())
    assert read_cohort(DIABETES, data).y.tolist() == [0, 1]
    data.cancelled.set()
    with pytest.raises(CancelledError):
        read_cohort(DIABETES, data)


def test_damaged_files_raise_only_our_errors():
    outcomes = fuzz_files(seed=0, cases=400)
    assert outcomes["read"] > 50
    assert outcomes["refused"] > 20


@pytest.mark.parametrize(
    ("note", "words"),
    [("[" * 300 + "]" * 300, "over 200 deep"), (f"[{'[],' * 1000}[]]", "1,000 lists")],
)
def test_json_lines_that_nest_too_much_are_refused_with_the_limit(client, note, words):
    line = json.dumps(PATIENT | {"note": "NOTE"}).replace('"NOTE"', note)
    reply = client.post("/predict/diabetes/file", content=line)
    assert (reply.status_code, words in reply.text) == (413, True)
