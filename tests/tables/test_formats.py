import bz2
import datetime as dt
import gzip
import io
import json
import lzma
import math
import sqlite3
import sys
import zipfile
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pyreadstat
import pytest

from medpredict.cohort.rows import read_cohort
from medpredict.errors import InputError, LimitError
from medpredict.model.store import load
from medpredict.options import CohortOptions, check_options
from medpredict.task.definition import Task
from medpredict.task.feature import Feature
from scripts.formats import FORMATS
from scripts.fuzz import fuzz_format
from tests.helpers import (
    DIABETES,
    HEADER,
    LINE,
    PATIENT,
    ROW,
    command,
    from_csv,
    in_process,
    program,
    read,
    run,
)

FILE = "/predict/diabetes/file"
CSV = f"{HEADER}\n{LINE}\n".encode()
OTHER = [1, 92, 68, 21, 70, 24.6, 0.254, 26]


def as_parquet(table, **options):
    out = io.BytesIO()
    pq.write_table(table, out, **options)
    return out.getvalue()


def patients(count):
    return pa.table({n: pa.array([x] * count, pa.float32()) for n, x in PATIENT.items()})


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


@pytest.fixture
def score(capsys, tmp_path):
    def score(data, output, *options):
        (tmp_path / "in").write_bytes(data)
        out = tmp_path / output
        status, _, said = command(capsys, "score", "diabetes", tmp_path / "in", "-o", out, *options)
        return status, out, said

    return score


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


def test_a_bad_line_of_json_fails_only_its_row():
    good = json.dumps({name: x for name, x in PATIENT.items() if x is not None})
    late = json.dumps(PATIENT | {"insulin": 80})
    twice = good.replace("{", '{"age": 30, ')
    lines = [good[:30], good, "", "[1]", twice, "{}", *[good] * 10_000, late]
    rows, errors = read("\n".join(lines))
    assert rows == [ROW] * 10_001
    assert list(errors) == [1, 4, 5, 6, 10_007]
    assert "not one JSON object" in errors[1]
    assert "'insulin' is new" in errors[10_007]


def test_short_lines_of_json_cannot_ask_for_many_cells():
    wide = json.dumps(PATIENT | {f"note{n}": "x" for n in range(1900)})
    with pytest.raises(LimitError, match="far fewer keys"):
        read(wide + "\n{}" * 5000)


def test_parquet_keeps_its_types_and_single_precision_is_read_as_decimals(score):
    count = 20_000
    table = patients(count).set_column(7, "age", pa.array([45] * 9000 + [-1] + [45] * 10_999))
    own = {
        "id": pa.array(range(2**62, 2**62 + count), pa.uint64()),
        "seen": pa.array([1] * count, pa.timestamp("ns", "Europe/Paris")),
        "far": pa.array([2**30] * count, pa.date32()),
        "cost": pa.array([Decimal("1.50")] * count),
        "ward": pa.array(["a", None] * (count // 2)).dictionary_encode(),
        "codes": pa.array([[1, 2]] * count),
    }
    for name, column in own.items():
        table = table.append_column(name, column)
    data = as_parquet(table, row_group_size=150)
    status, out, _ = score(data, "out.parquet", "--explain")
    scored = pq.read_table(out)
    assert status == 1
    assert scored.select(table.column_names).equals(pq.read_table(io.BytesIO(data)))
    expected = load("diabetes").predict_matrix(np.array([ROW], float)).probability[0]
    assert scored["probability"].to_pylist() == pytest.approx(
        [expected] * 9000 + [None] + [expected] * 10_999, abs=1e-12
    )
    assert "age" in scored["error"][9000].as_py()


def test_text_to_parquet_keeps_ids_and_a_column_that_turns_out_mixed(score):
    lines = [f"id,{HEADER},x,x", *[f"007,{LINE},1,"] * 9000, f"8,{LINE[:-2]}old,two,"]
    status, out, _ = score("\n".join(lines).encode(), "out.parquet")
    scored = pq.read_table(out, columns=["id", "bmi", "age", "x", "x_2"]).to_pylist()
    assert status == 1
    assert scored[0] == {"id": "007", "bmi": 34.2, "age": "45", "x": "1", "x_2": None}
    assert scored[-1] == {"id": "8", "bmi": 34.2, "age": "old", "x": "two", "x_2": None}


def test_dates_from_spss_stay_dates(score):
    day = dt.date(2020, 2, 29)
    data = FORMATS["sav"]([*DIABETES.names, "seen"], [[*ROW, day], [*OTHER, day]])
    assert pq.read_table(score(data, "out.parquet")[1])["seen"].to_pylist() == [day, day]


def test_a_workbook_keeps_the_types_of_parquet(score):
    own = {"ward": "12", "id": 7, "seen": dt.datetime(2020, 2, 29, 8, 30), "consent": True}
    data = as_parquet(pa.Table.from_pylist([PATIENT | own]))
    header, row = openpyxl.load_workbook(score(data, "out.xlsx")[1]).active.values
    assert {name: row[header.index(name)] for name in own} == own


def test_a_small_parquet_file_cannot_ask_for_gigabytes(score):
    indices = pa.array(np.zeros(9000, np.int32))
    notes = pa.DictionaryArray.from_arrays(indices, ["x" * 1_000_000])
    long_text = patients(9000).append_column("note", notes)
    many_rows = pa.table({name: pa.nulls(5_000_000) for name in DIABETES.names})
    items = pa.ListArray.from_arrays([0, 10_000_000], np.zeros(10_000_000, np.bool_))
    long_list = patients(1).append_column("note", items)
    cases = (long_text, True), (long_text, False), (many_rows, True), (long_list, True)
    for table, store_schema in cases:
        data = as_parquet(table, compression="zstd", store_schema=store_schema)
        assert "unpacks to more than" in score(data, "out.csv")[2]
        with pytest.raises(LimitError, match="unpacks to more than"):
            read(data)


def test_a_small_spss_file_cannot_ask_for_gigabytes():
    data = bytearray(FORMATS["sav"](DIABETES.names, [ROW, OTHER]))
    data[80:84] = (10**9).to_bytes(4, "little")  # the count of rows
    with pytest.raises(InputError, match="SPSS file"):
        read(bytes(data))


@pytest.mark.parametrize("levels", [("1", "2"), ("female", "male")])
@pytest.mark.parametrize("package", ["sav", "dta"])
def test_value_labels_and_missing_codes(package, levels, tmp_path):
    features = (
        Feature(name="sex", levels=levels),
        Feature(name="age", range=(0, 120), optional=True),
    )
    task = Task(name="t", features=features, labels=("well", "ill"))
    unknown, missing = (999, "missing_ranges") if package == "sav" else ("a", "missing_user_values")
    frame = pd.DataFrame({"sex": [2, 1, 1], "age": [90, 40, unknown], "outcome": [0, 1, 1]})
    labels = {"sex": {1: "Female", 2: "Male"}, "age": {90: "90+"}, "outcome": {0: "Ill", 1: "Ok"}}
    write = getattr(pyreadstat, f"write_{package}")

    def cohort(outcome, **options):
        given = {
            missing: {"age": [unknown]},
            "variable_value_labels": labels | {"outcome": outcome},
        }
        write(frame, tmp_path / "in", **given)
        return read_cohort(task, tmp_path / "in", check_options(CohortOptions, options))

    found = cohort({0: "Ill", 1: "Well"})
    np.testing.assert_array_equal(found.X, [[1, 90], [0, 40], [0, math.nan]])
    assert found.y.tolist() == [1, 0, 0]
    assert cohort({0: "Fine", 1: "Ill"}).y.tolist() == [0, 1, 1]
    assert cohort({0: "A", 1: "B"}, positive_label="A").y.tolist() == [1, 0, 0]
    assert cohort({0: "A", 1: "B"}, positive_label=0).y.tolist() == [1, 0, 0]
    with pytest.raises(InputError, match="Say which value"):  # the label contradicts the code
        cohort({0: "Ill", 1: "Fine"})
    many = pd.concat([frame.drop(columns="age")] * 20)
    write(many.assign(sex=[1, 2] * 30), tmp_path / "in", variable_value_labels=labels)
    answers = "--positive-label=Ill", "--features=all", "--group-column="
    draft = run("task", "--data", tmp_path / "in", "--label-column=outcome", *answers).stdout
    assert '["Female", "Male"]' in draft
    assert '"outcome = Ill"]' in draft


def written(package, folder, columns, **options):
    """Two patients with these columns too, as a statistics package saves them."""
    frame = pd.DataFrame([ROW, OTHER], columns=DIABETES.names, dtype=float).assign(**columns)
    getattr(pyreadstat, f"write_{package}")(frame, folder / "written", **options)
    return (folder / "written").read_bytes()


@pytest.mark.parametrize(
    ("package", "labels", "expected"),
    [
        ("sav", {0: "Yes", 1: "No"}, [[1], [0]]),
        ("dta", {1: "no", 2: "yes"}, [[0], [1]]),
        ("sav", {0: "no", 1: "current"}, [[0], [1]]),
        ("sav", {0: "yes", 1: "never"}, [[1]]),  # the second row fails
    ],
)
def test_yes_and_no_outrank_their_codes(package, labels, expected, tmp_path):
    task = Task(name="t", features=(Feature(name="smoker", levels=("0", "1")),), labels=("a", "b"))
    options = {"variable_value_labels": {"smoker": labels}}
    data = written(package, tmp_path, {"smoker": list(labels)}, **options)
    assert read(data, task)[0] == expected


def test_a_transport_file_that_ends_within_a_row_is_refused(score):
    data = FORMATS["xpt"](DIABETES.names, [ROW, OTHER] * 50)
    assert "cut short" in score(data[:-160], "out.csv")[2]


@pytest.mark.parametrize(
    ("package", "shown_as", "numbers", "expected"),
    [
        ("sav", "TIME8", [108_000, 60], [dt.timedelta(hours=30), dt.timedelta(minutes=1)]),
        ("sav", "DATETIME20", [86_400, 6e12], ["1582-10-15 00:00:00", "6000000000000"]),
        ("sav", "DATE11", [0, 3600], [dt.datetime(1582, 10, 14), dt.datetime(1582, 10, 14, 1)]),
        ("dta", "%tdDD/NN/CCYY", [1, math.nan], [dt.date(1960, 1, 2), None]),
        ("dta", "%tcDDmonCCYY_HH:MM", [60_000, None], [dt.datetime(1960, 1, 1, 0, 1), None]),
        ("xport", "DATE11.", [1, 1e9], ["1960-01-02", "1000000000"]),
    ],
)
def test_dates_and_durations_come_back(package, shown_as, numbers, expected, score, tmp_path):
    data = written(package, tmp_path, {"x": numbers}, variable_format={"x": shown_as})
    assert pq.read_table(score(data, "out.parquet")[1])["x"].to_pylist() == expected


def test_text_gives_a_duration_in_hours(score, tmp_path):
    data = written("sav", tmp_path, {"x": [360_000, -90.5]}, variable_format={"x": "TIME8"})
    rows = from_csv(score(data, "out.csv")[1].read_text())
    assert [row["x"] for row in rows] == ["100:00:00", "'-0:01:30.500000"]


def test_a_missing_code_is_not_measured_and_comes_back(score, tmp_path):
    codes = {"insulin": [99.0, 70], "consent": [1.0, 98]}
    spss = written("sav", tmp_path, codes, missing_ranges={"insulin": [99], "consent": [98]})
    tags = {"insulin": ["a", 70]}
    stata = written("dta", tmp_path, tags, missing_user_values={"insulin": ["a"]})
    for data, expected in ((spss, codes), (stata, {"insulin": [".a", "70"]})):
        scored = pq.read_table(score(data, "out.parquet")[1])
        assert scored.select(list(expected)).to_pydict() == expected
        assert scored["missing"].to_pylist() == ["insulin", ""]


def test_unusual_parquet_columns_come_back(score):
    own = {
        "valid_to": pa.array([dt.datetime(9999, 12, 31)]),
        "id": pa.array([b"a"]),
        "hash": pa.array([b"\xff\x00"]),
        "far": pa.array([[2**30]], pa.list_(pa.date32())),
    }
    table = pa.table(patients(1).to_pydict() | own)
    data = as_parquet(table, use_deprecated_int96_timestamps=True, store_schema=False)
    [row] = from_csv(score(data, "out.csv")[1].read_text())
    assert (row["valid_to"], row["id"], row["hash"]) == ("9999-12-31 00:00:00", "a", "0xff00")
    assert str(2**30) in row["far"]
    assert pq.read_table(score(data, "out.parquet")[1]).select(list(own)).equals(pa.table(own))


def test_limits_and_surplus_cells_stay_text_in_typed_output(score):
    header = "pregnancies,glucose,insulin,age"
    data = f"{header}\n1,100,<2,40\n1,100,300,41\n1,100,80,42,500\n".encode()
    unmeasured = [f"--column={name}=" for name in DIABETES.names if name not in header]
    scored = pq.read_table(score(data, "out.parquet", *unmeasured)[1])
    assert scored["insulin"].to_pylist() == ["<2", "300", "80"]
    assert scored["age"].to_pylist() == ["40", "41", "42,500"]
    sheet = openpyxl.load_workbook(score(data, "out.xlsx", *unmeasured)[1]).active
    assert [row[2:4] for row in sheet.values][1:] == [("<2", 40), (300, 41), (80, "42,500")]


def test_parquet_output_has_blocks_in_which_every_row_failed(score):
    lines = [HEADER, *[f"{LINE[:-2]}old"] * 9000, LINE]
    scored = pq.read_table(score("\n".join(lines).encode(), "out.parquet", "--explain")[1])
    assert (scored["prediction"].null_count, scored["error"].null_count) == (9000, 1)


def test_the_command_reads_sound_parquet_without_another_process(score, monkeypatch):
    if sys.platform != "linux":
        pytest.skip("Only Linux caps a process's memory.")
    monkeypatch.delattr("subprocess.Popen")
    assert score(as_parquet(patients(1000)), "out.parquet")[0] == 0


def test_single_precision_in_stata_is_read_as_decimals():
    out = io.BytesIO()
    pd.DataFrame([OTHER], columns=DIABETES.names, dtype="float32").to_stata(out, write_index=False)
    assert read(out.getvalue()) == ([OTHER], {})


def test_a_format_that_is_not_read_is_named():
    feather, database = io.BytesIO(), sqlite3.connect(":memory:")
    pyarrow.feather.write_feather(patients(1), feather)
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
