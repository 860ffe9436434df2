"""What `train` refuses to save, and what it notes, for a task of the user's own."""

import numpy as np
import pandas as pd
import pytest

from medpredict import InputError, load
from medpredict.task.toml_file import task_text
from tests.helpers import command
from tests.training.cohorts import ANSWERS, N


def test_train_refuses_a_feature_that_gives_the_label_away(rows, draft, fit):
    task, said = draft(rows.assign(recovered=1 - rows.gout))
    assert "'recovered': very strong by itself" in said
    with pytest.raises(InputError, match=r"recovered gives the label away.* every other"):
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
    refusal = r"no better than chance.* cannot be shown to be above 0\.55"
    with pytest.raises(InputError, match=refusal):
        fit(task)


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


def test_train_says_if_its_threshold_clears_patients_who_are_probably_ill(rows, draft, fit):
    rng = np.random.default_rng(0)
    tests = {name: (9 + 2 * rows.gout + rng.normal(size=N)).round(2) for name in "abc"}
    task, _ = draft(rows.assign(**tests))
    for model in (fit(task), fit(task, sensitivity=0.99)):
        assert ("above 0.5" in str(model.card["notes"])) == (model.task.sensitivity == 0.8)


@pytest.mark.parametrize(
    ("ids", "copies", "expected"),
    [
        (np.arange(N), 0, "There is one row for each patient, by the column 'key'."),
        (np.arange(N) // 2, 0, "The rows count as 200 patients, by the column 'key'."),
        (np.arange(N + 80), 80, "as 400 patients, by the column 'key' and by equal measurements."),
        (None, 80, "The rows count as 400 patients, by equal measurements."),
    ],
)
def test_the_count_of_patients_says_what_it_rests_on(rows, draft, fit, ids, copies, expected):
    rows = rows.assign(marker=rows.marker + np.arange(N) / 1e5)
    rows = pd.concat([rows, rows[:copies]])
    task, _ = draft(rows) if ids is None else draft(rows.assign(key=ids), "--group-column=key")
    assert expected in " ".join(fit(task).card["notes"])
