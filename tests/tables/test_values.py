"""Decimal marks, codes for a missing value, and a laboratory's limits."""

import pytest

from medpredict import save
from tests.evaluation.cohorts import MODEL, TASK
from tests.helpers import HEADER, as_csv, command, from_csv, in_process, read, read_all

SEMICOLONS = HEADER.replace(",", ";")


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


def test_missing_codes_are_found_before_the_unit_is_converted(tmp_path):
    keys = {"missing_codes": (99, -1, "refused"), "unit": "mmol/L", "other_units": {"mg/dL": 0.111}}
    task = TASK.with_feature("lactate", **keys).with_feature(
        "sex", missing_codes=(9,), optional=True
    )
    rows = "marker,sex,lactate{}\n0,9,99\n0,male,-1\n0,9.0,Refused\n0,male,9\n"
    assert read(rows.format(""), task)[0] == [
        [0, None, None],
        [0, 1, None],
        [0, None, None],
        [0, 1, 9],
    ]
    assert [row[2] for row in read(rows.format(" (mg/dL)"), task)[0]] == [None, None, None, 0.999]
    save(model := type(MODEL)(task, MODEL.estimator, 0.3), tmp_path / "sepsis.joblib")
    with in_process(model_dir=tmp_path) as client:
        for name in ("lactate", "lactate (mg/dL)"):
            patient = {"marker": 0, "sex": 9, name: 99}
            answer = client.post("/predict/sepsis", json=patient).json()
            assert answer["missing"] == model.predict(patient).missing[0] == ["sex", "lactate"]
    required = task.with_feature("lactate", optional=False)
    assert "99, -1 and refused counts as not measured" in read(rows.format(""), required)[1][2]


def test_a_limit_is_read_as_its_number_with_a_warning(client, server, capsys, tmp_path):
    cells = ["<2,5", "2,5", "> 330", "<=2,5", "<low"]
    text = HEADER.replace(",", ";") + "".join(f"\n4;155;76;32;{x};34,2;0,6;45" for x in cells)
    assert [row[4] for row in read(text)[0]] == [2.5, 2.5, 330, 2.5]
    (file := tmp_path / "rows.csv").write_text(text)
    command(capsys, "score", "diabetes", file, "--url", server.url, "-o", tmp_path / "out.csv")
    for scored in (
        client.post("/predict/diabetes/file", content=text).text,
        (tmp_path / "out.csv").read_text(),
    ):
        rows = from_csv(scored, delimiter=";")
        assert ["at_limit:insulin" in row["warnings"] for row in rows] == [1, 0, 1, 1, 0]
        assert rows[0]["probability"] == rows[1]["probability"]
        assert [row["insulin"] for row in rows] == cells
    command(capsys, "score", "diabetes", file, "-o", tmp_path / "out.xlsx")
    assert read_all((tmp_path / "out.xlsx").read_bytes())[2][0][1][4] == "<2,5"


@pytest.mark.parametrize(("header", "level"), [("glucose", 200), ("glucose (mmol/L)", 11.2)])
def test_a_value_under_a_limit_is_no_diagnosis(client, header, level):
    cells = [f"<{level}", f"≤{2 * level}", f">{level}", level, f"<{level / 2}"]
    text = as_csv([["pregnancies", header, "age"], *([1, cell, 25] for cell in cells)])
    rows = from_csv(client.post("/predict/diabetes/file", content=text).content.decode("utf-8-sig"))
    assert ["under a limit" in row["error"] for row in rows] == [1, 1, 0, 0, 0]
    assert [row["probability"] == "1.0" for row in rows] == [0, 0, 1, 1, 0]


def test_a_missing_code_that_is_written_as_text_also_matches_the_number():
    task = TASK.with_feature("lactate", missing_codes=("9",))
    assert read("marker,sex,lactate\n0,male,9\n", task)[0] == [[0, 1, None]]
    model = type(MODEL)(task, MODEL.estimator, 0.3)
    assert model.predict({"marker": 0, "sex": "male", "lactate": 9}).missing[0] == ["lactate"]
