"""Awkward cells in every input format, scored to every output format."""

import datetime
import io
import math

import numpy as np
import openpyxl
import pytest
from pyarrow import parquet

from medpredict import load
from medpredict.tables.reading import Table
from medpredict.tables.scoring import scored_header
from scripts.formats import FORMATS
from tests.helpers import ROW, as_csv, command, from_csv, program

MODEL = load("diabetes")
HEADER = ["id", *MODEL.task.names, "stay", "until", "consent", "note"]
HAS_DATES = "xlsx", "xls", "ods", "parquet"
DAYS = [datetime.date(1905, 1, 2), datetime.date(2026, 3, 31), datetime.date(9999, 12, 31)]
NOTES = ["", "Zoë", 'a "b", c', "<b>", "1e5", "NA", "two\nlines"]


def awkward_rows(seed, has_dates):
    """The rows, and the patient that each of them means."""
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    rows, patients = [], []
    for _ in range(12):
        insulin, meant = pick(("<15", 15), (">300", 300), ("80", 80), ("NA", None), ("0", None))
        values = [pick(0, 4), pick(99.5, 155), 76, pick(None, 32), insulin, pick(34.2, 20), 0.6, 45]
        stay, day = datetime.timedelta(hours=pick(5, 30, 100)), pick(*DAYS)
        times = [stay, day] if has_dates else [as_written(stay), str(day)]
        id = pick("007", "18446744073709551617", "P-1", "1.50")
        rows.append([id, *values, *times, pick(1, 98, 99), pick(*NOTES)])
        patients.append(dict(zip(MODEL.task.names, values, strict=True)) | {"insulin": meant})
    return rows, patients


def read_back(path):
    if path.suffix == ".parquet":
        return parquet.read_table(path).to_pylist()
    if path.suffix == ".csv":
        return from_csv(path.read_bytes().decode())
    header, *rows = openpyxl.load_workbook(io.BytesIO(path.read_bytes())).active.values
    return [dict(zip(header, row, strict=True)) for row in rows]


def as_written(value):
    """One spelling for a value, whichever type a format gives it."""
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    if isinstance(value, datetime.timedelta):
        value = f"{value.total_seconds() / 3600:g}:00:00"
    if isinstance(value, str | datetime.time) and str(value).endswith(":00:00"):
        return str(value).removeprefix("0")  # An .ods file stores a short duration as a time.
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.15g}"
    return "" if value is None else str(value)


@pytest.mark.parametrize("kind", FORMATS)
def test_the_risks_agree_and_every_cell_comes_back(kind, tmp_path, capsys):
    is_converted = kind in ("xls", "ods")
    if is_converted:
        program("soffice")
    for seed in range(1 if is_converted else 2):
        rows, patients = awkward_rows(seed, kind in HAS_DATES)
        (tmp_path / "in").write_bytes(FORMATS[kind](HEADER, rows))
        for ending in ("csv", "xlsx", "parquet"):
            out = tmp_path / f"out.{ending}"
            status, _, said = command(capsys, "score", "diabetes", tmp_path / "in", "-o", out)
            assert status == 0, said
            scored = read_back(out)
            risks = [float(row["probability"]) for row in scored]
            assert risks == pytest.approx(MODEL.predict(patients).probability.tolist(), abs=1e-12)
            for row, back in zip(rows, scored, strict=True):
                given = list(back.values())[: len(HEADER)]
                assert list(map(as_written, given)) == list(map(as_written, row)), ending


@pytest.mark.parametrize("kind", [kind for kind in FORMATS if kind not in ("xls", "ods")])
@pytest.mark.parametrize("note", ['a "b", c', "two\nlines"])  # Text has a reader for each.
def test_the_size_of_a_block_changes_nothing(kind, note, score, use_small_blocks):
    rows, _ = awkward_rows(0, kind in HAS_DATES)
    rows = [[*row[:-1], note] for row in rows]
    rows[7][2] = 9999.0  # The message about this glucose gives the row's number.
    data = FORMATS[kind](HEADER, rows)

    def results():
        runs = [score(data, f"out.{ending}") for ending in ("csv", "xlsx", "parquet")]
        return [(status, read_back(out), said) for status, out, said in runs]

    whole = results()
    use_small_blocks(5 * len(MODEL.task.names))
    assert results() == whole


@pytest.mark.parametrize("ending", ["csv", "xlsx", "parquet"])
def test_a_ragged_row_fails_and_loses_no_cell(ending, tmp_path, capsys):
    rows, _ = awkward_rows(0, has_dates=False)
    rows[3], rows[5] = [*rows[3][:-1], "one", "more"], rows[5][:4]
    (tmp_path / "in.csv").write_text(as_csv([HEADER, *rows]), newline="")
    out = tmp_path / f"out.{ending}"
    assert command(capsys, "score", "diabetes", tmp_path / "in.csv", "-o", out)[0] == 1
    scored = read_back(out)
    assert [at for at, row in enumerate(scored) if row["error"]] == [3, 5]
    expected = {3: [*rows[3][:-2], "one,more"], 5: [*rows[5], *[None] * (len(HEADER) - 4)]}
    for at, cells in expected.items():
        assert [as_written(scored[at][name]) for name in HEADER] == list(map(as_written, cells))


@pytest.mark.parametrize("ending", ["csv", "xlsx", "parquet"])
def test_failed_rows_have_every_column_even_if_a_whole_block_fails(ending, score):
    too_old = [*ROW[:-1], 999]
    data = as_csv([["note", *MODEL.task.names], *[["x" * 30_000, *too_old]] * 5, ["", *ROW]])
    first, *_, last = read_back(score(data.encode(), f"out.{ending}", "--explain")[1])
    assert (bool(first["error"]), bool(first["base"])) == (True, False)
    assert (bool(last["error"]), bool(last["base"])) == (False, True)
    assert first["model_version"] == last["model_version"] == MODEL.version


def test_no_two_columns_of_a_scored_file_share_a_name():
    own = ["error", "input_error", "input_input_error", "prediction"]
    data = as_csv([[*own, *MODEL.task.names], ["a", "b", "c", "d", *ROW]]).encode()
    with Table(MODEL.task, io.BytesIO(data)) as table:
        header = scored_header(table, explain=True)
    assert header[:4] == ["input_input_input_error", *own[1:3], "input_prediction"]
    assert len(set(header)) == len(header)
