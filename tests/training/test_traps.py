"""An unedited draft must ask, or take the safe side."""

import os
import pty
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from medpredict import InputError, load, train
from medpredict.task.toml_file import parse_task
from tests.helpers import command

N = 400


@pytest.fixture
def rows():
    rng = np.random.default_rng(1)
    age, marker = rng.integers(30, 85, N), rng.normal(5, 1, N).round(2)
    gout = rng.random(N) < expit((age - 60) / 10 + marker - 5)
    return pd.DataFrame({"age": age, "marker": marker, "gout": gout.astype(int)})


@pytest.fixture
def draft(capsys, tmp_path):
    """The task and the decisions, or None and the question."""

    def run(rows, *options, label="gout", **saving):
        rows.to_csv(tmp_path / "rows.csv", index=False, **saving)
        status, text, said = command(
            capsys, "task", "--data", tmp_path / "rows.csv", "--label-column", label, *options
        )
        assert (status, bool(text)) in [(0, True), (2, False)]
        return parse_task(text) if text else None, " ".join(said.split())

    return run


@pytest.fixture
def fit(tmp_path):
    return lambda task, **options: train(task, tmp_path / "rows.csv", **options)


@pytest.mark.parametrize(
    "words", [("notgout", "gout"), ("no gout", "gout"), ("healthy", "G"), ("gout-free", "gout")]
)
def test_the_disease_is_taken_where_the_words_leave_no_doubt(rows, draft, fit, words):
    task, said = draft(rows.assign(gout=np.array(words)[rows.gout]))
    assert fit(task).card["data"]["positive_rows"] == rows.gout.sum()
    assert f"({rows.gout.sum()} rows), against" in said


@pytest.mark.parametrize(
    ("header", "codes"), [("gout", (2, 1)), ("gout", ("A", "B")), ("survived", (1, 0))]
)
def test_any_other_is_asked_for_and_keeps_its_code(rows, draft, fit, header, codes):
    cases = rows.pop("gout")
    rows[header] = np.array(codes)[cases]
    task, said = draft(rows, label=header)
    assert task is None
    assert f"({cases.sum()} rows)" in said
    assert "--positive-label" in said
    task, _ = draft(rows, "--positive-label", str(codes[1]), label=header)
    assert task.labels == tuple(str(code).lower() for code in codes)
    assert fit(task).card["data"]["positive_rows"] == cases.sum()


def test_a_graded_outcome_takes_several_labels(rows, draft, fit):
    graded = rows.assign(gout=rows.gout * (1 + np.arange(N) % 3))
    assert draft(graded)[0] is None
    task, _ = draft(graded, *(f"--positive-label={grade}" for grade in "123"))
    assert fit(task).card["data"]["positive_rows"] == rows.gout.sum()


def test_on_a_terminal_it_asks_until_it_gets_a_choice(rows, tmp_path):
    rows.assign(gout=2 - rows.gout).to_csv(tmp_path / "rows.csv", index=False)
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"7\n1\n")
    line = [sys.executable, "-m", "medpredict", "task", "--data=rows.csv", "--label-column=gout"]
    done = subprocess.run(
        line, stdin=terminal, stderr=terminal, stdout=subprocess.PIPE, cwd=tmp_path, check=True
    )
    os.close(keyboard)
    os.close(terminal)
    assert parse_task(done.stdout.decode()).labels == ("2", "1")


def test_a_leak_is_left_out_and_a_task_that_has_it_is_refused(rows, draft, fit):
    with_noise, _ = draft(rows.assign(recovered=np.arange(N) % 2))
    task, said = draft(rows.assign(recovered=1 - rows.gout))
    assert (task.names, "'recovered': it gives the label away" in said) == (("age", "marker"), True)
    with pytest.raises(InputError, match="recovered gives the label away"):
        fit(with_noise)
    assert fit(with_noise, force=True).card["performance"]["figures"]["auc"]["value"] > 0.99


@pytest.mark.parametrize(("header", "asks"), [("patient_nbr", False), ("kennung", True)])
def test_visits_do_not_make_random_labels_look_learnable(draft, fit, header, asks):
    rng = np.random.default_rng(0)
    people = pd.DataFrame(rng.normal(size=(80, 20))).add_prefix("lab")
    visits = people.loc[people.index.repeat(5)] + rng.normal(0, 0.05, (400, 20))
    visits = visits.round(3).assign(record_id=range(400), gout=rng.integers(2, size=80).repeat(5))
    visits[header] = 1000 + visits.index
    task, said = draft(visits)
    assert (task is None, header in said) == (asks, True)
    task = task or draft(visits, "--group-column", header)[0]
    with pytest.raises(InputError, match="no better than chance"):
        fit(task)


def test_codes_are_categories_or_gaps_and_limits_are_numbers(rows, draft, fit):
    at = np.arange(N)
    rows = rows.assign(
        marker=rows.marker.mask(at % 10 == 0, 999),
        admission_type_id=1 + at % 4,
        crp=np.where(at % 3, (at % 97 / 7 + 1).round(1).astype(str), "<0.5"),
    )
    task, _ = draft(rows)
    _, marker, kind, crp = task.features
    assert (marker.missing_codes, kind.levels, crp.levels) == ((999,), ("1", "2", "3", "4"), ())
    assert fit(task).card["data"]["rows"] == N


def test_a_range_admits_the_next_patient_and_a_refusal_names_its_key(rows, draft, fit):
    rng = np.random.default_rng(0)
    rows = rows.assign(celsius=rng.normal(37, 0.6, N).round(1), sex=rng.choice(["F", "M"], N))
    model = fit(draft(rows)[0])
    usual = {"age": 50.5, "marker": 9, "celsius": 41, "sex": "F"}
    changes = [{}, {"celsius": 98.6}, {"sex": "X"}, {"marker": None}]
    errors = model.predict([usual | change for change in changes], partial=True).errors
    assert list(errors) == [1, 2, 3]
    for error, key in zip(
        errors.values(), ["celsius.range", "sex.levels", "marker.optional"], strict=True
    ):
        assert f"features.{key}" in error


def test_gaps_that_predict_are_asked_about_and_then_flagged(rows, draft, fit):
    rng = np.random.default_rng(0)
    is_tested = rng.random(N) < np.where(rows.gout, 0.8, 0.2)
    rows = rows.assign(scan=np.where(is_tested, rng.normal(9, 1, N).round(2), np.nan))
    task, said = draft(rows)
    assert (task, "--gaps" in said) == (None, True)
    patients = [{"age": 60, "marker": 5, "scan": scan} for scan in (9, None)]

    neutral = fit(draft(rows, "--gaps", "neutral")[0]).predict(patients)
    assert abs(np.diff(neutral.probability)[0]) < 0.05
    model = fit(draft(rows, "--gaps", "informative")[0])
    informed = model.predict(patients)
    assert np.diff(informed.probability)[0] < -0.4
    assert [[w.code for w in row] for row in informed.warnings] == [[], ["informative_gap"]]
    assert "The lack of scan moves the risk" in model.card["missing_values"]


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


def test_a_spreadsheets_errors_are_named(rows, draft):
    task, said = draft(rows.assign(ratio=np.where(np.arange(N) % 20, "#NAME?", rows.marker / 7)))
    assert task.features[2].range
    assert "ratio is a spreadsheet's error" in said


@pytest.mark.parametrize("same_rows", [True, False])
def test_a_surely_better_model_is_not_overwritten(rows, draft, capsys, tmp_path, same_rows):
    def train_on(rows, *options):
        draft(rows)
        _, text, _ = command(capsys, "task", "--data", tmp_path / "rows.csv", "--label-column=gout")
        (tmp_path / "task.toml").write_text(text)
        files = "--task", tmp_path / "task.toml", "--data", tmp_path / "rows.csv"
        return command(capsys, "train", *files, "--out", tmp_path / "out", *options)

    assert train_on(rows[:200])[0] == 0
    version = load("rows", tmp_path / "out").version
    later = rows[:200] if same_rows else rows[200:]
    status, _, error = train_on(later, "--c", "0.002")
    assert (status, "surely better" in error) == (2, True)
    assert load("rows", tmp_path / "out").version == version
    assert train_on(later, "--c", "0.002", "--force")[0] == 0
    assert train_on(later)[0] == 0


def test_times_and_day_numbers_are_left_out_and_not_known_is_a_gap(rows, draft):
    rng = np.random.default_rng(0)
    late = {name: rng.integers(1, 900, N) for name in ("futime", "txtime", "provnum")}
    rows = rows.assign(
        **late, diag=rng.integers(8300, 11500, N), pain=rng.choice(["n", "y", "nk"], N)
    )
    task, said = draft(rows)
    assert task.names == ("age", "marker", "pain")
    assert (task.features[2].levels, task.features[2].missing_codes) == (("n", "y"), ("nk",))
    assert "Strong by itself: 'age'" in said


def test_an_id_that_also_numbers_the_visit_is_asked_about(rows, draft):
    visits = rows[:50].loc[rows.index[:50].repeat(4)]
    visits["name"] = [f"S{at // 4:02}_{at % 4 + 1}" for at in range(200)]
    visits["age"] = visits["marker"] = np.random.default_rng(0).normal(9, 1, 200).round(3)
    assert "visits of 50 patients" in draft(visits)[1]


def test_a_very_good_model_does_not_clear_patients_who_are_probably_ill(rows, draft, fit):
    rng = np.random.default_rng(0)
    tests = {name: (9 + 2 * rows.gout + rng.normal(size=N)).round(2) for name in ("a", "b", "c")}
    assert fit(draft(rows.assign(**tests))[0]).threshold < 0.65


def test_the_reference_for_drift_is_not_the_first_visits(rows, draft, fit):
    task, _ = draft(rows.assign(patient=np.arange(N) // 2, eye=["left", "right"] * (N // 2)))
    left, right = fit(task).card["features"][-1]["distribution"]["counts"][:2]
    assert 0.7 < left / right < 1.4


def test_a_strong_score_of_ten_grades_stays_and_a_length_of_follow_up_goes(draft, rows):
    rng = np.random.default_rng(0)
    rows["cell_size"] = (3.5 + 4 * rows.gout + rng.normal(0, 1.35, N)).round().clip(1, 10)
    rows["lenfol"] = rng.integers(1, 2000, N)
    task, said = draft(rows)
    assert task.names == ("age", "marker", "cell_size")
    assert "Strong by itself: 'cell_size' (AUC 0.98)" in said


@pytest.mark.parametrize(("header", "stays"), [("edrel", False), ("CD4 (cells/µL)", True)])
def test_a_length_of_follow_up_under_any_name_is_told_by_its_values(draft, rows, header, stays):
    rng = np.random.default_rng(0)
    rows[header] = np.where(rows.gout, rng.exponential(400, N), rng.uniform(0, 5000, N)).round()
    rows["haemoglobin"] = rng.normal(14 - 2.5 * rows.gout, 1.2).round(1)
    task, _ = draft(rows)
    assert (len(task.names), task.names[-1]) == (3 + stays, "haemoglobin")
