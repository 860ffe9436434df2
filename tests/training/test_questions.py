"""A draft asks what only the owner of the data knows, and guesses the rest from the values."""

import os
import pty
import re
import select
import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from medpredict import InputError, evaluate, load, train
from medpredict.task.toml_file import parse_task, task_text
from tests.helpers import command, run

N = 400
ANSWERS = "--positive-label=1", "--features=all", "--group-column="


@pytest.fixture
def rows():
    rng = np.random.default_rng(1)
    age, marker = rng.integers(30, 85, N), rng.normal(5, 1, N).round(2)
    gout = rng.random(N) < expit((age - 60) / 10 + marker - 5)
    return pd.DataFrame({"age": age, "marker": marker, "gout": gout.astype(int)})


@pytest.fixture
def ask(capsys, tmp_path):
    """The task and the decisions, or None and the listing with its questions."""

    def run(rows, *options, **saving):
        rows.to_csv(tmp_path / "rows.csv", index=False, **saving)
        status, text, said = command(capsys, "task", "--data", tmp_path / "rows.csv", *options)
        assert (status, bool(text)) in [(0, True), (2, False)]
        return parse_task(text) if text else None, " ".join(said.split())

    return run


@pytest.fixture
def draft(ask):
    """The same, with the usual answer to each question that the options leave open."""

    def run(rows, *options, label="gout", **saving):
        usual = [each for each in ANSWERS if each.split("=")[0] not in str(options)]
        return ask(rows, f"--label-column={label}", *usual, *options, **saving)

    return run


@pytest.fixture
def fit(tmp_path):
    return lambda task, **options: train(task, tmp_path / "rows.csv", **options)


@pytest.mark.parametrize("left_open", ANSWERS)
def test_nothing_is_drafted_until_each_question_is_answered(rows, ask, left_open):
    task, said = ask(rows, "--label-column=gout", *(each for each in ANSWERS if each != left_open))
    assert task is None
    assert re.findall(r"- (--[-a-z]+):", said) == [left_open.split("=")[0]]


@pytest.mark.parametrize("given", [[], ["--label-column=gout"]])
def test_one_more_run_answers_every_question(rows, ask, fit, given):
    rng = np.random.default_rng(0)
    is_tested = rng.random(N) < np.where(rows.gout, 0.8, 0.2)
    rows = rows.assign(scan=rows.marker.where(is_tested), gout=rows.gout.mask(rows.index < 40, 97))
    _, said = ask(rows, *given)
    assert "only those, and not what comes later, such as treatments, complications" in said
    answers = {
        "--label-column": "gout",
        "--positive-label": "1",
        "--negative-label": "0",
        "--features": "age,scan",
        "--group-column": "",
        "--gaps": "neutral",
    }
    flags = shlex.split(said.split("Complete this command:")[1])[4::2]
    assert flags == list(answers)
    task, said = ask(rows, *(f"{flag}={answers[flag]}" for flag in flags))
    assert (task.names, "40 of the rows cannot be used" in said) == (("age", "scan"), True)
    labels = {"positive_label": 1, "negative_label": 0, "skip_bad_rows": True}
    assert fit(task, **labels).card["data"]["positive_rows"] == (rows.gout == 1).sum()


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


@pytest.mark.parametrize(
    ("lists", "names"),
    [
        (["all"], "age marker lymphocytes t3 futime"),
        (["1-4,futime"], "age marker lymphocytes futime"),
        (["T3", " 2 , Age"], "age marker t3"),
        (["row"], "row"),
    ],
)
def test_exactly_the_named_columns_are_kept_whatever_they_are_called(rows, draft, lists, names):
    rng = np.random.default_rng(0)
    low_in_cases = rng.gamma(4, np.where(rows.gout, 0.1, 0.5)).round(2)
    rows = rows.assign(lymphocytes=low_in_cases, T3=low_in_cases, futime=rows.age * 3, row=range(N))
    task, _ = draft(rows, *(f"--features={each}" for each in lists))
    assert task.names == tuple(names.split())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--features=gout"], "'gout' cannot be a feature"),
        (["--features=site"], "it has only one value"),
        (["--features=2-9"], "the columns, which are 1 to 5"),
        (["--features=weight"], "There is no column 'weight'"),
        (["--features=2"], "'2' is also a header"),
        (["--features=age", "--categories=marker"], "name it as a feature too"),
        (["--positive-label=2"], "No row has the label '2'"),
        (["--positive-label=0", "--positive-label=1"], "Each class needs a label"),
    ],
)
def test_an_answer_that_the_file_contradicts_is_refused(rows, draft, options, words):
    task, said = draft(rows.assign(site="A", **{"2": rows.age}), *options)
    assert (task, words in said) == (None, True)


def test_a_file_of_many_columns_is_listed_and_a_few_can_be_chosen(rows, draft):
    wide = rows[:60].join(
        pd.DataFrame(np.random.default_rng(0).normal(size=(60, 600))).add_prefix("g")
    )
    assert "1 to 500 features, and 602" in draft(wide)[1]
    assert len(draft(wide, "--features=1-100")[0].features) == 99


def test_the_model_says_what_it_predicts_in_the_files_words(rows, draft, fit):
    cases = rows.pop("gout")
    task, said = draft(rows.assign(survived=1 - cases), "--positive-label=0", label="survived")
    model = fit(task)
    assert f"the probability of survived = 0 ({cases.sum()} rows)" in said
    assert model.predict({"age": 84, "marker": 7}).prediction.tolist() == ["survived = 0"]
    with pytest.raises(InputError, match="Say which value means survived = 0"):
        evaluate(model, rows.assign(survived=np.where(cases, "no", "yes")))


def test_a_graded_outcome_takes_several_labels(rows, draft, fit):
    graded = rows.assign(gout=rows.gout * (1 + np.arange(N) % 3))
    assert "--negative-label:" in draft(graded)[1]
    task, _ = draft(graded, *(f"--positive-label={grade}" for grade in "123"))
    assert task.labels[1] == "gout = 1 or 2 or 3"
    assert fit(task).card["data"]["positive_rows"] == rows.gout.sum()


def test_on_a_terminal_it_asks_in_turn_until_each_answer_fits(rows, tmp_path):
    rows.assign(gout=2 - rows.gout).to_csv(tmp_path / "rows.csv", index=False)
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"gout\n7\n1\n\nage\n''\n")
    line = [sys.executable, "-m", "medpredict", "task", "--data=rows.csv"]
    streams = {"stdin": terminal, "stderr": terminal, "stdout": subprocess.PIPE}
    done = subprocess.run(line, **streams, cwd=tmp_path, check=True, timeout=60)
    screen = b""
    while select.select([keyboard], [], [], 0.2)[0]:
        screen += os.read(keyboard, 1 << 16)
    os.close(keyboard)
    os.close(terminal)
    assert parse_task(done.stdout.decode()).labels == ("gout = 2", "gout = 1")
    again = shlex.split(re.search("Next time, run: medpredict (.*)", screen.decode())[1])
    assert run(*again, cwd=tmp_path).stdout == done.stdout.decode()


def test_train_refuses_a_feature_that_gives_the_label_away(rows, draft, fit):
    task, said = draft(rows.assign(recovered=1 - rows.gout))
    assert "'recovered': very strong by itself" in said
    with pytest.raises(InputError, match="recovered gives the label away"):
        fit(task)
    assert fit(task, force=True).card["performance"]["figures"]["auc"]["value"] > 0.99


@pytest.mark.parametrize(
    ("header", "asks"), [("patient_nbr", False), ("kennung", True), ("id", True)]
)
def test_visits_do_not_make_random_labels_look_learnable(ask, fit, header, asks):
    rng = np.random.default_rng(0)
    people = pd.DataFrame(rng.normal(size=(80, 20))).add_prefix("lab")
    visits = people.loc[people.index.repeat(5)] + rng.normal(0, 0.05, (400, 20))
    visits = visits.round(3).assign(record_id=range(400), gout=rng.integers(2, size=80).repeat(5))
    visits[header] = 1000 + visits.index
    answers = "--label-column=gout", *ANSWERS[:2]
    task, said = ask(visits, *answers)
    assert (task is None, "--group-column" in said) == (asks, asks)
    task = task or ask(visits, *answers, "--group-column", header)[0]
    assert len(task.features) == 20
    with pytest.raises(InputError, match="no better than chance"):
        fit(task)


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
    assert "The lack of Scan moves the risk" in model.card["missing_values"]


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


@pytest.mark.parametrize("same_rows", [True, False])
def test_a_significantly_better_model_is_not_overwritten(rows, draft, capsys, tmp_path, same_rows):
    def train_on(rows, *options):
        (tmp_path / "task.toml").write_text(task_text(draft(rows)[0]))
        files = "--task", tmp_path / "task.toml", "--data", tmp_path / "rows.csv"
        return command(capsys, "train", *files, "--out", tmp_path / "out", *options)

    assert train_on(rows[:200])[0] == 0
    version = load("rows", tmp_path / "out").version
    later = rows[:200] if same_rows else rows[200:]
    status, _, error = train_on(later, "--c", "0.002")
    assert (status, "significantly better" in error) == (2, True)
    assert load("rows", tmp_path / "out").version == version
    assert train_on(later, "--c", "0.002", "--force")[0] == 0
    assert train_on(later)[0] == 0


def test_the_reference_for_drift_is_not_the_first_visits(rows, draft, fit):
    task, _ = draft(
        rows.assign(patient=np.arange(N) // 2, eye=["left", "right"] * (N // 2)),
        "--group-column=patient",
    )
    left, right = fit(task).card["features"][-1]["distribution"]["counts"][:2]
    assert 0.7 < left / right < 1.4


def test_train_says_if_its_threshold_clears_patients_who_are_probably_ill(rows, draft, fit):
    rng = np.random.default_rng(0)
    tests = {name: (9 + 2 * rows.gout + rng.normal(size=N)).round(2) for name in "abc"}
    task, _ = draft(rows.assign(**tests))
    for model in (fit(task), fit(task, sensitivity=0.99)):
        assert ("above 0.5" in str(model.card["notes"])) == (model.task.sensitivity == 0.8)
