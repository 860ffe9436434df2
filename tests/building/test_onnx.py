"""Models from scikit-learn and LightGBM give their own risks through every interface."""

import json
from functools import cache

import numpy as np
import onnx
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from onnxmltools import convert_lightgbm
from onnxmltools.convert.common import data_types
from scipy.special import expit
from skl2onnx import to_onnx
from skl2onnx.common.data_types import FloatTensorType, StringTensorType
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from medpredict import InputError, build, evaluate, load, recalibrate
from medpredict.task.definition import Task
from medpredict.task.feature import Feature
from scripts.launch import medpredict
from tests.helpers import command, from_csv, run

TASK = """
name = "heart"
labels = ["healthy", "disease"]
threshold = 0.3
onnx = "model.onnx"
[features]
age = {range = [18, 110]}
chol = {range = [50, 700], optional = true}
smoking = {levels = LEVELS}
[examples]
old = {age = 80, smoking = SMOKER}
[expected_risks]
old = RISK
"""


def patients(levels, n=600):
    rng = np.random.default_rng(0)
    age, chol, smoking = rng.integers(30, 85, n), rng.integers(150, 300, n), rng.integers(3, size=n)
    is_ill = rng.random(n) < expit((age - 60) / 10 + (chol - 220) / 50 + (smoking == 2))
    rows = pd.DataFrame({"age": age * 1.0, "chol": np.where(rng.random(n) < 0.2, np.nan, chol)})
    return rows.assign(smoking=np.array(levels)[smoking]), np.where(is_ill, "disease", "healthy")


@cache
def fitted(library):
    """The graph, its levels, and its library's risk for rows. The disease is the FIRST class."""
    levels = ["never", "former", "current"] if library == "sklearn" else [1, 5, 9]
    rows, y = patients(levels)
    if library == "sklearn":
        numbers = make_pipeline(SimpleImputer(), StandardScaler()), ["age", "chol"]
        words = OneHotEncoder(handle_unknown="ignore"), ["smoking"]
        model = make_pipeline(make_column_transformer(numbers, words), LogisticRegression()).fit(
            rows, y
        )
        inputs = [("smoking", StringTensorType([None, 1]))]
        inputs += [(name, FloatTensorType([None, 1])) for name in ("chol", "age")]
        graph = to_onnx(model, initial_types=inputs)
    else:
        model = LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1).fit(rows, y)
        graph = convert_lightgbm(
            model, initial_types=[("X", data_types.FloatTensorType([None, 3]))]
        )
    return graph, levels, lambda rows: model.predict_proba(rows)[:, 0]


def write(folder, library="sklearn", flipped=False, change=("", "")):
    graph, levels, risk_of = fitted(library)
    risk = risk_of(pd.DataFrame({"age": [80.0], "chol": [np.nan], "smoking": levels[2]}))[0]
    text = TASK.replace("LEVELS", json.dumps(levels)).replace("SMOKER", json.dumps(levels[2]))
    text = text.replace("RISK", f"{1 - risk if flipped else risk:.4f}").replace(*change)
    (folder / "task.toml").write_text(text)
    onnx.save(graph, folder / "model.onnx")
    return folder / "task.toml"


@pytest.mark.parametrize("library", ["sklearn", "lightgbm"])
def test_it_gives_its_own_risks_through_every_interface(library, tmp_path, capsys):
    _, levels, risk_of = fitted(library)
    rows, y = patients(levels)
    file, expected = tmp_path / "rows.csv", pytest.approx(risk_of(rows), abs=1e-6)
    rows.assign(outcome=y).to_csv(file, index=False)
    arguments = "--task", write(tmp_path, library), "--out", tmp_path, "--data", file
    status, said, error = command(capsys, "build", *arguments)
    assert (status, "class 'disease'" in " ".join(said.split())) == (0, True), error
    (tmp_path / "model.onnx").unlink()

    model = load("heart", tmp_path)
    assert model.predict(rows).probability == expected
    records = json.loads(rows.to_json(orient="records"))
    with medpredict(model_dir=tmp_path) as server:
        post = server.client.post
        answers = post("/predict/heart/batch?explain=true", json=records).json()["predictions"]
        assert [each["probability"] for each in answers] == expected
        parts = [each["explanation"] for each in answers]
        assert [part["base"] + sum(part["contributions"].values()) for part in parts] == expected
        one = post("/predict/heart", json=records[0]).json()["probability"]
        assert one == pytest.approx(answers[0]["probability"], abs=1e-6)
        inputs = [
            {
                "name": name,
                "shape": [len(rows)],
                "datatype": kind,
                "data": [r[name] for r in records],
            }
            for name, kind in [("age", "FP64"), ("chol", "FP64"), ("smoking", "BYTES")]
        ]
        inputs[2]["data"] = list(map(str, inputs[2]["data"]))
        outputs = post("/v2/models/heart/infer", json={"inputs": inputs}).json()["outputs"]
        assert next(o["data"] for o in outputs if o["name"] == "predict_proba")[1::2] == expected
        texts = [
            post(
                "/predict/heart/file", content=file.read_bytes(), headers={"accept": "text/csv"}
            ).text
        ]
        texts.append(run("score", "heart", file, "--url", server.client.base_url).stdout)
        assert len(post("/predict/heart/what-if", json=records[0]).json()["curves"]) == 3
        assert server.client.get("/openapi.json").status_code == 200
    for text in texts:
        assert [float(row["probability"]) for row in from_csv(text)] == expected

    result = evaluate(model, file)
    assert (result["shifted"], "cannot tell whether it was trained" in result["method"]) == (
        [],
        True,
    )
    assert recalibrate(model, file).card["lineage"][0]["parent"] == model.version


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"flipped": True}, "class 'healthy', and nothing says"),
        ({"change": ("age = 80", "age = 70")}, "the model gives"),
        ({"change": ('"former"', '"Former"')}, "does not know 'Former'"),
        ({"change": ("chol = ", "ldl = ")}, "input 'chol' is no feature"),
        ({"change": ("[18, 110]", "[18, 110], optional = true")}, "does with a missing value"),
        ({"change": ("[18, 110]", '[18, 110], direction = "down"')}, "moves the other way"),
        ({"change": ("model.onnx", "task.toml")}, "not an ONNX file"),
    ],
)
def test_a_task_that_does_not_fit_the_graph_is_refused(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        build(write(tmp_path, **options))


@pytest.mark.parametrize(
    ("estimator", "classes", "example", "message"),
    [
        (LogisticRegression(), (1, 0), [1, 0], "class '0', and nothing says"),
        (LogisticRegression(), ("lived", "other"), [1, 0], "nothing says"),
        (LogisticRegression(), (0, 1), [1, 1], "a and b are in the graph's order"),
        (LinearRegression(), (0, 1), [1, 0], "must be a classifier"),
    ],
)
def test_what_an_example_cannot_show_is_asked_for(tmp_path, estimator, classes, example, message):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2)).astype(np.float32)
    estimator.fit(X, np.array(classes)[(rng.random(200) < expit(X[:, 0])).astype(int)])
    onnx.save(to_onnx(estimator, X[:1]), tmp_path / "model.onnx")
    risk = np.max(getattr(estimator, "predict_proba", estimator.predict)([example]))
    task = Task(
        name="made-up",
        labels=("healthy", "disease"),
        threshold=0.5,
        onnx=str(tmp_path / "model.onnx"),
        features=tuple(Feature(name=name, range=(-9, 9)) for name in "ab"),
        examples={"one": dict(zip("ab", example, strict=True))},
        expected_risks={"one": f"{risk:.4f}"},
    )
    with pytest.raises(InputError, match=message):
        build(task)


def test_a_graph_cannot_reach_outside_itself(tmp_path):
    task = write(tmp_path)
    graph = onnx.load(tmp_path / "model.onnx")
    graph.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros(9), "weights"))
    onnx.save(graph, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    with pytest.raises(InputError, match="in another file"):
        build(task)
    graph = onnx.load(tmp_path / "model.onnx")
    graph.graph.node[0].domain = "com.example"
    onnx.save(graph, tmp_path / "model.onnx")
    with pytest.raises(InputError, match="Only the standard operators"):
        build(task)
