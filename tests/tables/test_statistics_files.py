"""SPSS, Stata and SAS files: value labels, codes for missing values, and times."""

import datetime as dt
import io
import math

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pyreadstat
import pytest

from medpredict.cohort.rows import read_cohort
from medpredict.errors import InputError
from medpredict.options import CohortOptions, check_options
from medpredict.task.definition import Task
from medpredict.task.feature import Feature
from scripts.formats import FORMATS
from tests.helpers import (
    DIABETES,
    ROW,
    from_csv,
    read,
    run,
)

OTHER = [1, 92, 68, 21, 70, 24.6, 0.254, 26]


def test_dates_from_spss_stay_dates(score):
    day = dt.date(2020, 2, 29)
    data = FORMATS["sav"]([*DIABETES.names, "seen"], [[*ROW, day], [*OTHER, day]])
    assert pq.read_table(score(data, "out.parquet")[1])["seen"].to_pylist() == [day, day]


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
def test_yes_and_no_outrank_their_codes(package, labels, expected, tmp_path, use_small_blocks):
    task = Task(name="t", features=(Feature(name="smoker", levels=("0", "1")),), labels=("a", "b"))
    options = {"variable_value_labels": {"smoker": labels}}
    data = written(package, tmp_path, {"smoker": list(labels)}, **options)
    assert read(data, task)[0] == expected
    use_small_blocks(1)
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


def test_single_precision_in_stata_is_read_as_decimals():
    out = io.BytesIO()
    pd.DataFrame([OTHER], columns=DIABETES.names, dtype="float32").to_stata(out, write_index=False)
    assert read(out.getvalue()) == ([OTHER], {})
