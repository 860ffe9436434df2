"""Values that single patients have are planted in a file, and must show nowhere."""

import json
import re

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from medpredict import build, evaluate, evaluate_risks, load, recalibrate, save, train
from medpredict.building.writing_out import as_equation
from medpredict.bundled.simulate import simulate_csv
from medpredict.model.predictor import Predictor
from medpredict.model.profile import Profile
from medpredict.model.shifts import Histogram
from medpredict.task.definition import Task
from scripts.launch import medpredict
from tests.helpers import ROOT, command

PLANTED = {
    "urea": {0: 61.73914, 1: 0.418273},  # the two extremes
    "platelets": {2: 918273},
    "lone": {3: 73.19482},
    "three": {4: 41.87265, 5: 52.93618, 6: 67.45931},
    "ward": {7: "Wren Canary"},
    "outcome": {8: "Finch Canary"},
}
NUMBERS = [x for each in PLANTED.values() for x in each.values() if not isinstance(x, str)]
NUMBER = re.compile(r"(?<![\w.])\d+(?:\.\d+)?(?![\w.]*\w)")
FEATURES = {
    "urea": {"range": [0, 100]},
    "platelets": {"range": [0, 2_000_000], "whole": True},
    "lone": {"range": [0, 100], "optional": True},
    "three": {"range": [0, 100], "optional": True},
    "ward": {"levels": ["north", "south", "west"]},
}
TASK = {"name": "kidney", "labels": ["well", "ill"], "features": FEATURES}


def patients(rows=400):
    rng = np.random.default_rng(0)
    urea = rng.lognormal(2, 0.4, rows).round(1)
    frame = pd.DataFrame(
        {
            "name": [f"Canary {at}" for at in range(rows)],
            "urea": urea,
            "platelets": rng.integers(100, 400, rows) * 1000,
            "lone": np.nan,
            "three": np.nan,
            "ward": ["west"] * 3 + list(rng.choice(["north", "south"], rows - 3)),
            "outcome": np.where(rng.random(rows) < expit(0.6 * (urea - 8)), "ill", "well"),
        }
    )
    for column, values in PLANTED.items():
        frame.loc[list(values), column] = list(values.values())
    return frame


def assert_no_canary(text, where):
    """A value is found if it is given to 4 digits or more."""
    assert "canary" not in text.lower(), where
    for written in set(NUMBER.findall(text)):
        digits = len(written.replace(".", "").strip("0"))
        found = [x for x in NUMBERS if digits >= 4 and float(f"{x:.{digits}g}") == float(written)]
        assert not found, f"{where} holds {written}"


def unpacked(value):
    """A model file's content, with the bytes of each array written out as numbers."""
    if isinstance(value, dict) and "dtype" in value:
        array = np.frombuffer(value["bytes"], value["dtype"])
        return [f"{x:.7g}" for x in array.tolist()]
    if isinstance(value, dict):
        return {key: unpacked(part) for key, part in value.items()}
    return list(map(unpacked, value)) if isinstance(value, list) else value


def assert_private(path):
    content = joblib.load(path)
    assert_no_canary(json.dumps(unpacked(content)), path.name)
    for feature in content["card"]["features"]:
        counts = feature["distribution"]["counts"]
        assert not {*counts} & {1, 2, 3, 4}, feature["name"]
        if feature["name"] in ("lone", "three"):
            assert feature["training_range"] in (None, feature["accepted_range"])
            assert (feature["distribution"]["edges"], counts[0]) == ([], 0)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    patients().to_csv("rows.csv", index=False)

    def run(line, status=0):
        code, out, said = command(capsys, *line.split())
        assert code == status, said
        assert_no_canary(out + said, line)
        return out

    return run


def test_a_draft_and_its_model_hold_no_canary(run, tmp_path):
    answers = "--positive-label ill --negative-label well --features all --group-column name"
    draft = run(f"task --data rows.csv --label-column outcome {answers}")
    assert "[features.urea]" in draft
    assert "[features.three]" not in draft
    (tmp_path / "rows.toml").write_text(draft)
    run("train --task rows.toml --data rows.csv --skip-bad-rows --out models")
    assert_private(tmp_path / "models/rows.joblib")


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [("logistic", {}), ("logistic", {"c": 1.0}), ("forest", {"trees": 5})],
)
def test_no_algorithm_keeps_a_feature_of_a_few_patients(algorithm, options, tmp_path):
    task = Task.from_dict(TASK | {"algorithm": algorithm})
    model = train(task, patients(), skip_bad_rows=True, options=options)
    save(model, tmp_path / "kidney.joblib")
    assert_private(tmp_path / "kidney.joblib")
    assert "does not use Lone and Three" in " ".join(model.card["notes"])
    assert {(each["lone"], each["three"]) for each in model.examples.values()} == {(None, None)}


def test_no_command_or_route_shows_a_canary(run, tmp_path):
    (tmp_path / "trained").mkdir()
    save(train(Task.from_dict(TASK), patients(), skip_bad_rows=True), "trained/kidney.joblib")
    equation = run("equation kidney --model-dir trained")
    (tmp_path / "equation.toml").write_text(equation.replace("Reference", "Usual"))
    run("build --task equation.toml --data rows.csv --out built")
    for folder in ("trained", "built"):
        run(f"recalibrate kidney rows.csv --model-dir {folder} --skip-bad-rows --out re{folder}")
        run(f"evaluate kidney rows.csv --model-dir {folder} --by ward --by three --json")
        run(f"evaluate kidney rows.csv --model-dir {folder} --by urea --report report.html")
        report = (tmp_path / "report.html").read_text()
        without_plots = re.sub("<svg.*?</svg>", "", report, flags=re.DOTALL)
        assert_no_canary(without_plots, "report")
    for wrong in ("--by name:month", "--by name", "--label-column name", "--risk-column name"):
        model = "" if "risk" in wrong else "kidney --model-dir trained"
        run(f"evaluate {model} rows.csv {wrong}", status=2)
    for path in tmp_path.glob("*/kidney.joblib"):
        assert_private(path)

    with medpredict("--model-dir", tmp_path / "built") as server:
        client, files = server.client, {"file": (tmp_path / "rows.csv").read_bytes()}
        assert client.post("/predict/kidney/file", files=files).status_code == 200
        example = load("kidney", "built").examples["Usual"]
        replies = [
            client.post("/evaluate/kidney?by=three", files=files),
            client.post("/predict/kidney?explain=true", json=example | {"urea": 99}),
            client.post("/predict/kidney/what-if", json=example),
            *map(client.get, ["/openapi.json", "/metrics", "/models", "/v2/models/kidney"]),
            *(client.get(f"/models/kidney{part}") for part in ("", "/task", "/drift")),
        ]
        for reply in replies:
            assert reply.status_code == 200, reply.url
            assert_no_canary(reply.text, reply.url)
        assert_no_canary(server.log, "the log")


def test_recalibration_rounds_the_exact_extremes_of_an_old_file():
    old = load("diabetes", ROOT / "tests/model/format-1")
    exact = old.profile.ranges[old.task.names.index("diabetes_pedigree_function")]
    new = recalibrate(old, simulate_csv(600, seed=3))
    assert not {*exact} & {*new.profile.ranges.ravel()}
    assert (new.profile.ranges[:, 0] <= old.profile.ranges[:, 0]).all()
    assert (new.profile.ranges[:, 1] >= old.profile.ranges[:, 1]).all()
    again = recalibrate(new, simulate_csv(600, seed=4))
    assert (again.profile.ranges == new.profile.ranges).all()


def test_recalibration_drops_what_an_old_file_kept_of_a_few_patients(tmp_path):
    task = Task.from_dict(TASK)
    model, values = train(task, patients(), skip_bad_rows=True), [*PLANTED["three"].values()]
    ranges, histograms = model.profile.ranges.copy(), [*model.profile.histograms]
    ranges[3] = values[0], values[-1]
    histograms[3] = Histogram(np.array([*values[:2], np.inf]), np.array([1, 1, 1, 395]))
    examples = {title: each | {"three": values[1]} for title, each in model.examples.items()}
    profile = Profile(ranges, histograms, [])
    old = Predictor(task, model.estimator, 0.5, profile=profile, examples=examples)
    for rows in (90, 400):  # The larger cohort replaces the bins, and the smaller one does not.
        new = recalibrate(old, patients(rows), skip_bad_rows=True, force=True)
        save(new, tmp_path / "new.joblib")
        assert_private(tmp_path / "new.joblib")


@pytest.mark.parametrize("seed", range(30))
def test_bins_count_every_row_and_none_holds_a_few(seed):
    rng, feature = np.random.default_rng(seed), Task.from_dict(TASK).features[2]
    values = rng.poisson(rng.choice([0.1, 3, 50]), rng.integers(5, 80)).astype(float)
    values[rng.random(len(values)) < rng.choice([0, 0.05, 0.9])] = np.nan
    histogram, missing = Histogram.of(feature, values), np.isnan(values).sum()
    assert histogram.counts.sum() == len(values)
    assert not {*histogram.counts} & {1, 2, 3, 4}
    if len(values) - missing >= 5 and not 0 < missing < 5:
        assert (histogram.count(values) == histogram.counts).all()


def test_a_patient_with_many_visits_is_in_no_quartile():
    model, frame = train(Task.from_dict(TASK), patients(), skip_bad_rows=True), patients()
    frame = frame.loc[[2] * 200 + list(range(9, 400))].rename(columns={"name": "patient_id"})
    result = evaluate(model, frame, by="platelets")
    names = [group["group"] for group in result["subgroups"]]
    shown = " ".join([*names, *(each["cohort"] for each in result["characteristics"])])
    assert max(map(float, NUMBER.findall(shown))) < 400_000


def test_a_class_of_one_patient_gets_no_other_threshold():
    result = evaluate_risks([*range(60), 77.31], [1] + [0] * 60, threshold=70)
    assert [row["threshold"] for row in result["thresholds"]] == [70]


def test_one_outlier_does_not_coarsen_the_bins():
    values = np.append(np.arange(500.0), 1e10)
    assert len(Histogram.of(Task.from_dict(TASK).features[1], values).edges) == 10


def test_build_counts_patients_and_not_their_visits(tmp_path):
    model = train(Task.from_dict(TASK), patients(), skip_bad_rows=True)
    frame = patients().loc[[3] * 9 + list(range(9, 400))].rename(columns={"name": "patient_id"})
    save(build(as_equation(model), frame), tmp_path / "built.joblib")
    assert_private(tmp_path / "built.joblib")
