"""Finding a file's header, and matching its names to the features."""

import io

import pytest

from medpredict import InputError
from medpredict.tables.layout import KeyColumn, Wanted
from medpredict.tables.reading import PlainTable
from medpredict.task.definition import Task
from medpredict.task.feature import Feature
from scripts.tasks import example
from tests.evaluation.cohorts import TASK
from tests.helpers import (
    BREAST,
    DIABETES,
    HEADER,
    LINE,
    ROW,
    as_csv,
    as_workbook,
    read,
    read_all,
)

NAMES = list(DIABETES.names)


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
    ("header", "columns", "line"),
    [
        (HEADER.replace("bmi", "imc"), {"bmi": "IMC"}, LINE),
        (HEADER.replace("insulin", "weight"), {"insulin": ""}, LINE.replace(",,", ",70,")),
        (HEADER.replace("glucose", "G"), {"glucose (mmol/L)": "G"}, LINE.replace("155", "8.6025")),
        (
            HEADER.replace("glucose", "G mmol/l"),
            {"glucose": "G mmol/l"},
            LINE.replace("155", "8.6025"),
        ),
        (f"{HEADER},bmi", {"bmi": "column_6"}, f"{LINE},50"),
        ("a,b,c,d,e,f,g,h", dict(zip(NAMES, "abcdefgh", strict=True)), LINE),
    ],
)
def test_people_can_say_which_column_is_which(header, columns, line):
    with pytest.raises(InputError):
        read(f"{header}\n{line}")
    assert read(f"{header}\n{line}", columns=columns) == ([ROW], {})


@pytest.mark.parametrize("name", ["Fasting glucose", "Glucose (fasting)", "FastingGlucose", "FPG"])
def test_no_advice_leads_to_fasting_glucose_and_no_option_allows_it(name):
    text = f"{HEADER.replace('glucose', name)}\n{LINE}"
    for columns in (None, {"glucose": name}):
        with pytest.raises(InputError, match="another test") as raised:
            read(text, columns=columns)
        assert not any(problem.options for problem in raised.value.problems)


def test_a_name_that_heads_three_columns_gets_no_guess():
    measures = [name.removeprefix("mean_") for name in BREAST.names[:10]]
    top = [cell for summary in ("mean", "se", "worst") for cell in [summary, *[""] * 9]]
    with pytest.raises(InputError, match="'radius' heads 3 columns") as raised:
        read(as_csv([top, measures * 3, example(BREAST, "Lower risk")]), BREAST)
    assert "worst_radius" not in str(raised.value)


def test_a_refusal_never_repeats_values_that_stand_where_names_should():
    line = "Jane," + ",".join(f"{name}={x}" for name, x in zip(NAMES, ROW, strict=True))
    for text in (f"{line}\n{line}", f"{line}\nx,{LINE}"):
        with pytest.raises(InputError) as raised:
            read(text)
        assert "155" not in str(raised.value)


def test_an_unknown_column_that_is_empty_at_the_top_is_not_passed_over():
    text = f"{HEADER.replace('insulin', 'hormona')}\n" + f"{LINE}\n" * 9000
    assert len(read(text)[0]) == 9000
    with pytest.raises(InputError, match="Not used: 'hormona'"):
        read(text + LINE.replace(",,", ",80,"))


def task_of(**features):
    made = (Feature(name=name, range=(0, 100), **keys) for name, keys in features.items())
    return Task(name="lab", labels=("no", "yes"), features=tuple(made))


@pytest.mark.parametrize(
    ("name", "keys", "other"),
    [
        ("neutrophils", {"unit": "10^9/L"}, "Neutrophils (%)"),
        ("neut", {"unit": "%"}, "NEUT#"),
        ("cd4", {"spellings": ("CD4+",)}, "CD4-"),
        ("cd4", {"spellings": ("CD4+ cells",)}, "CD4\u2212 cells"),
        ("मूल", {}, "मल"),
    ],
)
def test_a_sign_or_a_mark_is_part_of_a_name(name, keys, other):
    task = task_of(age={}, **{name: keys})
    assert read(f"age,{keys.get('spellings', [name])[0]}\n50,7\n", task)[0] == [[50, 7]]
    with pytest.raises(InputError, match="No column is named"):
        read(f"age,{other}\n50,7\n", task)


def test_names_that_differ_only_in_a_sign_or_a_mark_can_be_features_of_one_task():
    percent = {"unit": "mmol/mol", "other_units": {"%": 10}}
    task = task_of(**{"ข้าว": {}, "ขาว": {}, "hba1c": percent})
    assert read("ขาว,ข้าว,HbA1c (%)\n1,2,3\n", task)[0] == [[2, 1, 30]]
    assert read("# ขาว,ข้าว,Hb-A1c\n1,2,3\n", task)[0] == [[2, 1, 3]]


def test_a_row_of_data_above_the_header_is_listed():
    rows = [
        ["Ward 3"],
        [None, "male", None, "P1"],
        ["marker", "sex", "lactate", "id"],
        [0, "male", 2, "P2"],
    ]
    assert read_all(as_workbook(Rows=rows), TASK)[3] == [
        {"row": 2, "reason": "It is above the header."}
    ]


def header_found_by(key, text):
    with PlainTable(Wanted(None, key=KeyColumn.named(key)), io.BytesIO(text.encode())) as table:
        return table.layout.header


@pytest.mark.parametrize("title", ["risk", "Risk,,", "Model:,risk", "Audit,risk,2026"])
def test_a_title_that_holds_the_key_columns_name_is_not_the_header(title):
    text = f"{title}\nid,risk,outcome\nP1,0.2,0\nP2,0.7,1\n"
    assert header_found_by("risk", text) == ["id", "risk", "outcome"]


def test_a_row_of_data_that_holds_the_key_columns_name_is_not_the_header():
    text = ",sex,sepsis\nP1,f,sepsis\nP2,m,well\nP3,m,sepsis\n"
    assert header_found_by("sepsis", text) == ["", "sex", "sepsis"]


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        (
            HEADER.replace("age", "age (months)"),
            "'age (months)' has a unit or a note that is unknown. age takes years.",
        ),
        (HEADER.replace("glucose", "Fasting glucose"), "'Fasting glucose' is another test"),
        (HEADER.replace("insulin", "plas"), "could each be Glucose"),
    ],
)
def test_a_pasted_header_is_refused_with_its_cause_and_without_options(client, header, cause):
    reply = client.post("/models/diabetes/read", json={"text": f"{header}\n{LINE}"})
    [problem] = reply.json()["detail"]
    assert cause in problem["msg"]
    assert " with " not in problem["msg"]


@pytest.mark.parametrize(
    ("top", "header"),
    [
        ("", ["column_1", "column_2"]),
        ("age,died\n", ["age", "died"]),
        ("Ward 3\nage,died\n", ["age", "died"]),
    ],
)
def test_with_no_name_to_look_for_the_first_row_is_not_assumed_to_be_the_header(top, header):
    with PlainTable(Wanted(None), io.BytesIO(f"{top}54,0\n61,1\n".encode())) as table:
        assert table.layout.header == header
