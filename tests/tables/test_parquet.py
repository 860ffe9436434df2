"""Parquet as an input and as an output."""

import datetime as dt
import io
import sys
from decimal import Decimal

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from medpredict.errors import LimitError
from medpredict.model.store import load
from tests.helpers import (
    DIABETES,
    HEADER,
    LINE,
    PATIENT,
    ROW,
    from_csv,
    read,
)


def as_parquet(table, **options):
    out = io.BytesIO()
    pq.write_table(table, out, **options)
    return out.getvalue()


def patients(count):
    return pa.table({n: pa.array([x] * count, pa.float32()) for n, x in PATIENT.items()})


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


def test_the_command_reads_sound_parquet_without_another_process(score, monkeypatch):
    if sys.platform != "linux":
        pytest.skip("Only Linux caps a process's memory.")
    monkeypatch.delattr("subprocess.Popen")
    assert score(as_parquet(patients(1000)), "out.parquet")[0] == 0
