"""A draft asks what only the owner of the data knows, and refuses answers that do not fit."""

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

from medpredict import InputError, evaluate
from medpredict.task.toml_file import parse_task
from tests.helpers import run
from tests.training.cohorts import ANSWERS, N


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


def test_missing_values_that_predict_are_asked_about_and_then_flagged(rows, draft, fit):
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


def test_values_missing_at_random_stay_neutral_with_a_graded_outcome(rows, draft):
    grades = rows.gout * (1 + np.arange(N) % 2)
    rows = rows.assign(gout=grades, marker=rows.marker.mask(rows.index % 5 == 0))
    positive = "--positive-label=1", "--positive-label=2"
    task, said = draft(rows, *positive)
    assert task, said
    task, _ = draft(rows, *positive, "--gaps=informative")
    assert not any(feature.missing_is_informative for feature in task.features)
