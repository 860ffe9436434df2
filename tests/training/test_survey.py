"""What a draft guesses from a file's headers and values."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from tests.training.cohorts import N


def test_the_listing_gives_each_columns_share_missing_values_and_auc(rows, ask):
    rng = np.random.default_rng(0)
    rows = rows.assign(
        crp=rng.integers(5, 40, N).astype(float),
        sex=np.where(np.arange(N) == 7, 11, rng.integers(1, 3, N)),
        stay=rng.poisson(np.where(rows.gout, 12, 4)),
        nhc=rng.integers(100_000, 999_999, N // 2).repeat(2),
        bmi=np.where(np.arange(N) % 50, "#NAME?", "29.5"),
        died_on=np.where(rows.gout, rng.integers(1, 29, N), np.nan),
        seen=pd.date_range("2020-01-01", periods=N),
    )
    rows.loc[:19, "crp"], rows.loc[:39, "marker"] = 1_000_000, np.nan
    _, said = ask(rows, "--label-column=gout")
    known = rows.dropna(subset="marker")
    auc = roc_auc_score(known.gout, known.marker)
    for words in (
        f"2 marker number 10.0% {auc:.2f} {known.marker.min():.4g} to {known.marker.max():.4g}",
        "1000000 is probably a placeholder",
        "and '11' (1) ! if these are codes, name it with --categories",
        "! very strong by itself",
        "! its absence alone predicts the outcome",
        "an id that repeats: 200 values in 400 rows",
        "unusable: 98% of its cells are a spreadsheet's errors",
        "unusable: it holds dates",
    ):
        assert words in said


def test_codes_placeholders_limits_and_long_levels_are_read(rows, draft, fit):
    at = np.arange(N)
    rows = rows.assign(
        marker=rows.marker.mask(at % 10 == 0, 999),
        kind=1 + at % 4,
        crp=np.where(at % 3, (at % 97 / 7 + 1).round(1).astype(str), "<0.5"),
        pain=np.array(["no", "only when walking uphill " * 5, "nk"])[at % 3],
    )
    task, _ = draft(rows, "--categories=kind")
    _, marker, kind, crp, pain = task.features
    assert (marker.missing_codes, kind.levels, crp.levels) == ((999,), ("1", "2", "3", "4"), ())
    assert (len(pain.levels), pain.missing_codes) == (2, ("nk",))
    assert fit(task).card["data"]["rows"] == N


def test_a_range_admits_the_next_patient_and_a_refusal_says_whom_to_ask(rows, draft, fit):
    rng = np.random.default_rng(0)
    rows = rows.assign(celsius=rng.normal(37, 0.6, N).round(1), sex=rng.choice(["F", "M"], N))
    model = fit(draft(rows)[0])
    usual = {"age": 50.5, "marker": 9, "celsius": 41, "sex": "F"}
    changes = [{}, {"celsius": 98.6}, {"sex": "X"}, {"marker": None}]
    errors = model.predict([usual | change for change in changes], partial=True).errors
    assert list(errors) == [1, 2, 3]
    for error, name in zip(errors.values(), ["celsius", "sex", "marker"], strict=True):
        assert error.startswith(name)
        assert "ask the model's maker" in error


@pytest.mark.parametrize(
    "names", [["1", "2"], ["BASO#", "BASO%"], ["How old were you, " * 10, "Marker"]]
)
def test_odd_headers_keep_their_columns(rows, draft, fit, names):
    task, _ = draft(rows.set_axis([*names, "gout"], axis=1))
    assert (len(task.features), fit(task).card["data"]["rows"]) == (2, N)


def test_a_file_with_no_header_is_drafted(rows, draft, fit):
    assert "column_1 to column_3" in draft(rows, header=False)[1]
    task, _ = draft(rows, label="column_3", header=False)
    assert fit(task).card["data"]["positive_rows"] == rows.gout.sum()


def test_a_label_is_spelt_as_it_first_appears(rows, draft):
    labels = np.where(rows.gout, "Yes", "No")
    labels[np.flatnonzero(rows.gout)[5]] = "YES"
    task, _ = draft(rows.assign(gout=labels), "--positive-label=yes")
    assert task.labels == ("gout = No", "gout = Yes")
