"""Training a bundled task on the user's rows."""

import json

import pytest

from medpredict.bundled.simulate import simulate, simulate_csv
from medpredict.cli import main
from medpredict.model.store import load
from scripts.launch import medpredict
from scripts.tasks import training_rows
from tests.helpers import BREAST, DIABETES, as_csv, from_csv, listed, run

X, y = simulate(300, seed=7)


NAMES = [*DIABETES.names, "Outcome"]


ROWS = [[*row, label] for row, label in zip(listed(X), y.tolist(), strict=True)]


@pytest.fixture
def train(tmp_path, capsys):
    """Train on rows. Gives the model, or the message of the refusal."""

    def train(rows, *options, task=DIABETES):
        (data := tmp_path / "mine.csv").write_text(as_csv(rows))
        small = ["--trees", "10"] if task is DIABETES else []
        files = "--data", str(data), "--out", str(tmp_path / "out")
        if main(["train", task.name, *files, *small, *options]):
            return capsys.readouterr().err
        return load(task.name, tmp_path / "out")

    return train


def auc_of(model):
    return model.card["performance"]["figures"]["auc"]["value"]


def relabelled(no, yes):
    return [NAMES, *([*row[:8], (no, yes)[row[8]]] for row in ROWS)]


def test_train_serve_and_score_as_a_user_would(tmp_path):
    (data := tmp_path / "clinic.csv").write_text(as_csv([[x or 0 for x in row] for row in ROWS]))
    result = run("train", "diabetes", "--data", data, "--out", tmp_path / "mine")
    assert "Copied the bundled breast-cancer model" in result.stdout
    assert all(
        word in result.stdout for word in ("Sensitivity", "Specificity", "AUC", "Log loss", "Brier")
    )
    with medpredict(*result.stdout.split("medpredict serve")[1].split()) as server:
        card = server.client.get("/models/diabetes").json()
        scored = run("score", "diabetes", data, "--url", server.url)
    assert len(from_csv(scored.stdout)) == card["data"]["rows"] == 300
    assert card["model_version"] in scored.stderr
    assert "clinic.csv" in card["data"]["origin"]
    assert not any(
        claim in json.dumps(card)
        for claim in ("Pima", "imulated rows", "NIDDK", "five years", str(tmp_path))
    )


def test_every_way_to_write_the_labels_gives_one_model(train):
    pairs = (
        ("neg", "pos"),
        ("No", "YES"),
        ("tested_negative", "tested_positive"),
        ("0.0", "1.0"),
        DIABETES.labels,
    )
    versions = {train(relabelled(*pair)).version for pair in pairs}
    versions |= {
        train(relabelled(*pair), "--positive-label", pair[1]).version
        for pair in (
            ("1", "2"),
            ("-1", "1"),
            ("control", "case"),
            ("-", "+"),
            ("DM-", "DM+"),
            ("None", "Diabetes"),
        )
    }
    assert versions == {train(ROWS).version} != {train(ROWS, "--seed", "1").version}


def test_numeric_breast_cancer_labels_need_the_positive_one(train):
    rows, malignant = training_rows(BREAST)
    numeric = [
        [*BREAST.names, "target"],
        *([*row, 1 - m] for row, m in zip(listed(rows), malignant, strict=True)),
    ]
    uci = [
        [n, "BM"[m], *row] for n, (row, m) in enumerate(zip(listed(rows), malignant, strict=True))
    ]
    assert "in some malignant is 0, in others 1" in train(numeric, task=BREAST)
    assert "must be the value that means malignant" in train(
        uci, "--positive-label", "B", task=BREAST
    )
    models = train(numeric, "--positive-label", "0", task=BREAST), train(uci, task=BREAST)
    assert {model.version for model in models} == {load("breast-cancer").version}


def test_repeated_rows_do_not_inflate_the_figures(train):
    once, often = (train(ROWS * copies, "--min-leaf", "1") for copies in (1, 4))
    assert often.card["data"]["repeated_rows"] == 900
    assert auc_of(often) < auc_of(once) + 0.03


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (relabelled(0, 0), [], "No usable row is labelled diabetes"),
        (relabelled(1, 2), [], "--positive-label"),
        (ROWS[:30], [], "Too few rows"),
        (relabelled(1, 0), [], "--positive-label 0"),
        ([NAMES, *([*row[:8], n % 2] for n, row in enumerate(ROWS))], [], "no better than chance"),
        ([NAMES, *ROWS, [1, 7.2, *ROWS[0][2:]]], [], "Row 302: glucose"),
        ([NAMES, *ROWS, [*ROWS[0][:8], "maybe"]], [], "Row 302: The label"),
        ([row[:8] for row in [NAMES, *ROWS]], [], "no label column"),
        ([[*NAMES, "class"], *([*row, 1 - row[8]] for row in ROWS)], [], "--label-column"),
        (
            [
                [*NAMES[:8], "Result", "Outcome"],
                *([*row[:8], "yn"[n % 2], row[8] + 1] for n, row in enumerate(ROWS)),
            ],
            [],
            "could each be the label",
        ),
        ([[*NAMES, "Outcome"], *([*row, 1 - row[8]] for row in ROWS)], [], "and differ"),
        (ROWS, ["--solver", "batch"], "is for the algorithm logistic"),
        (ROWS, ["--max-depth", "0"], "at least 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failed_run_says_why_and_leaves_the_old_model(train, tmp_path, rows, options, cause):
    old = train(ROWS).version
    assert cause in train(rows, *options)
    assert load(tmp_path / "out" / "diabetes.joblib").version == old


def test_rows_without_glucose_are_kept_and_bad_ones_skipped_only_on_request(train):
    without_glucose, in_another_unit = [1, 0, *ROWS[0][2:]], [1, 7.2, *ROWS[0][2:]]
    data = train([*ROWS, without_glucose, in_another_unit], "--skip-bad-rows").card["data"]
    assert (data["rows"], data["skipped_rows"]) == (301, 1)


def test_force_saves_a_model_of_labels_that_look_wrong(train):
    assert train(relabelled(1, 0), "--force").version != train(ROWS).version


def test_the_threshold_can_be_given_or_picked_for_a_sensitivity(train):
    given, picked = train(ROWS, "--threshold", "0.2"), train(ROWS, "--sensitivity", "0.95")
    assert (given.threshold, given.card["threshold"]["target_sensitivity"]) == (0.2, None)
    assert 0.95 <= picked.card["threshold"]["sensitivity"] < 0.96


@pytest.mark.parametrize(
    ("column", "options"), [("Patient ID", []), ("who", ["--group-column", "who"])]
)
def test_one_patients_visits_stay_in_one_fold(train, column, options):
    def auc(rows, *options):
        return auc_of(train(rows, "--min-leaf", "1", *options))

    visits = [
        [f"P{n}", *row[:6], row[6] + visit / 1000, *row[7:]]
        for visit in range(4)
        for n, row in enumerate(ROWS)
    ]
    grouped, ungrouped = auc([[column, *NAMES], *visits], *options), auc([["x1", *NAMES], *visits])
    assert grouped < auc(ROWS) + 0.03 < ungrouped - 0.05


def test_it_says_what_it_ignored_how_stable_it_is_and_how_it_compares(train, capsys, tmp_path):
    old = train(ROWS[:200])
    capsys.readouterr()
    new = train([[*NAMES, "ward"], *([*row, "B"] for row in ROWS[:250])])
    printed = " ".join(capsys.readouterr().out.split())
    for words in (
        "Ignored the columns 'ward'",
        "few events",
        f"Against version {old.version}",
        "has seen these rows",
    ):
        assert words in printed
    assert load(tmp_path / "out/previous" / f"diabetes-{old.version}.joblib").version == old.version
    many_rows, few_rows = load("diabetes").card["stability"], new.card["stability"]
    assert many_rows["mean_change"] < few_rows["mean_change"] < few_rows["high_change"]


def test_the_version_is_the_same_on_one_core_and_on_all(tmp_path):
    (tmp_path / "rows.csv").write_bytes(simulate_csv(700, seed=1))
    arguments = "train", "diabetes", "--data", tmp_path / "rows.csv", "--max-depth=3", "--out"
    for cores in "12":
        run(*arguments, tmp_path / cores, env={"LOKY_MAX_CPU_COUNT": cores}).check_returncode()
    assert load("diabetes", tmp_path / "1").card == load("diabetes", tmp_path / "2").card


def test_a_bundled_task_trains_without_an_optional_feature(train):
    rows = [[*row[:4], *row[5:]] for row in [NAMES, *ROWS]]
    assert "does not use Insulin" in " ".join(train(rows).card["notes"])
