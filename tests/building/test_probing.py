"""What `build` and loading establish about an imported model by running it."""

import asyncio
import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import onnx
import pandas as pd
import pytest
from scipy.special import expit
from skl2onnx import to_onnx
from sklearn import ensemble
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from medpredict import InputError, build, evaluate, load, recalibrate, save, train
from medpredict.api.batcher import MicroBatcher
from medpredict.model.predictor import Predictor
from medpredict.task.definition import Task
from medpredict.task.feature import Feature
from medpredict.task.toml_file import task_text
from scripts.launch import medpredict
from tests.helpers import ROOT, command, from_csv, run

FRAMINGHAM = ROOT / "docs/examples/framingham.toml"
NUMBERS = tuple(Feature(name=name, range=(-9, 9)) for name in "ab")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 2)).astype(np.float32)
IS_ILL = RNG.random(200) < expit(2 * X[:, 0])
PARTS = [("linear", LogisticRegression()), ("bayes", GaussianNB())]
KINDS = {
    "linear": LogisticRegression,
    "forest": lambda: ensemble.RandomForestClassifier(5, max_depth=3, random_state=0),
    "boosting": lambda: ensemble.GradientBoostingClassifier(n_estimators=9, random_state=0),
    "mlp": lambda: MLPClassifier((3,), solver="lbfgs", alpha=1, tol=0.01, random_state=0),
    "bayes": GaussianNB,
    "voting": lambda: ensemble.VotingClassifier(PARTS, voting="soft", flatten_transform=False),
    "stacking": lambda: ensemble.StackingClassifier(PARTS, cv=2),
    "bagging": lambda: ensemble.BaggingClassifier(LogisticRegression(), 3, random_state=0),
}
# Each pair is the healthy label and then the disease, which sorts first in half of them.
CLASSES = [("healthy", "ill"), ("well", "ill"), (0, 1), (2, 1)]


def task_for(folder, graph, risk, features=NUMBERS, example=(1, 0), **keys):
    onnx.save(graph, folder / "model.onnx")
    return Task(
        name="made-up",
        labels=("healthy", "ill"),
        threshold=0.5,
        onnx=str(folder / "model.onnx"),
        features=features,
        examples={"one": dict(zip("ab", example, strict=True))},
        expected_risks={"one": f"{risk:.4f}"},
        **keys,
    )


@cache
def exported(kind, classes, zipmap):
    """The graph, and its source's risk of the disease for the example."""
    model = KINDS[kind]().fit(X, np.array(classes)[IS_ILL.astype(int)])
    graph = to_onnx(model, X[:1], options={id(model): {"zipmap": zipmap}})
    return graph, model.predict_proba([[1, 0]])[0, list(model.classes_).index(classes[1])]


def written(body, inputs="float[N, 2] X"):
    """A graph whose risk is the sigmoid of `z`. With a matrix, `sum` is a + b."""
    if inputs.endswith(" X"):
        body = f"w = Constant<value = float[2, 1] {{1, 1}}>() sum = MatMul(X, w) {body}"
    head = '<ir_version: 8, opset_import: ["": 17]>'
    return onnx.parser.parse_model(
        f"{head} g ({inputs}) => (float[N, 1] p) {{{body} p = Sigmoid(z)}}"
    )


PLAIN = "z = Identity(sum)"
QUANTISED = "q, scale, zero = DynamicQuantizeLinear(sum) z = DequantizeLinear(q, scale, zero)"
# Both fail where a + b is 9 or more: one with an error, and the other with NaN.
RAISES = """nine = Constant<value = float {9}>() is_big = GreaterOrEqual(sum, nine)
    at = Cast<to = 7>(is_big) table = Constant<value = float[1] {0}>()
    nothing = Gather(table, at) z = Add(sum, nothing)"""
GIVES_NAN = """limit = Constant<value = float {8.9999}>() rest = Sub(limit, sum) root = Sqrt(rest)
    nothing = Sub(root, root) z = Add(sum, nothing)"""


def built(folder, body, inputs="float[N, 2] X"):
    return build(task_for(folder, written(body, inputs), expit(1)))


@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize("classes", CLASSES, ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_the_right_risk_builds_and_the_reversed_one_is_refused(tmp_path, kind, classes, zipmap):
    graph, risk = exported(kind, classes, zipmap)
    keys = {"label_spellings": (("2",), ("1",))} if classes == (2, 1) else {}
    model = build(task_for(tmp_path, graph, risk, **keys))
    assert model.predict(X).probability[IS_ILL].mean() > 0.5
    assert model.estimator.rows_at_once > 1000
    with pytest.raises(InputError, match=f"class '{classes[0]}', and nothing says"):
        build(task_for(tmp_path, graph, 1 - risk, **keys))


def test_a_class_too_rare_to_be_any_rows_label_is_known_by_the_other(tmp_path):
    model = LogisticRegression(C=0.01).fit(X, (X[:, 0] > 1.8).astype(int))
    graph, risk = to_onnx(model, X[:1]), model.predict_proba([[1, 0]])[0, 1]
    assert build(task_for(tmp_path, graph, risk)).predict([[9, 9]]).probability[0] < 0.5
    with pytest.raises(InputError, match="class '0', and nothing says"):
        build(task_for(tmp_path, graph, 1 - risk))


def test_a_graph_without_labels_has_its_examples_put_in_words(tmp_path, caplog):
    model = built(tmp_path, PLAIN)
    assert "like 'one', about 73 are 'ill' and 27 are 'healthy'" in caplog.text
    assert "by eye" not in str(model.card)


OTHER_MODELS = {
    "quantised": lambda folder: built(folder, QUANTISED),
    "batch of one": lambda folder: built(folder, PLAIN, "float[1, 2] X"),
    "raises": lambda folder: built(folder, RAISES),
    "equation": lambda _: build(FRAMINGHAM),
    "our forest": lambda _: load("diabetes"),
    "our default": lambda _: load("breast-cancer"),
    "our textbook": lambda _: train(
        Task(name="made-up", labels=("no", "yes"), features=NUMBERS),
        X,
        labels=IS_ILL.astype(int),
        options={"c": 1.0},
    ),
}


@pytest.mark.parametrize("kind", [*KINDS, *OTHER_MODELS])
def test_a_row_gets_the_same_risk_alone_in_any_batch_and_beside_extreme_rows(tmp_path, kind):
    if kind in KINDS:
        model = build(task_for(tmp_path, *exported(kind, (0, 1), True)))
    else:
        model = OTHER_MODELS[kind](tmp_path)
    save(model, tmp_path / f"{model.name}.joblib")
    model, rng = load(model.name, tmp_path), np.random.default_rng(1)
    low, high = model.task.ranges.T
    rows = rng.uniform(low, high, (300, len(low)))
    rows = np.vstack([np.where(model.task.rules.whole[0], rows.round(), rows), low, high])
    alone = np.concatenate([model.probability(row[None]) for row in rows])
    for size in (1, 2, 7, 300):
        batch = [*rng.permutation(300)[:size], -2, -1]
        for chosen in (batch, batch[:-2]):
            risks = model.probability(rows[chosen])
            np.testing.assert_allclose(risks, alone[chosen], atol=2e-6 if model.task.onnx else 0)


def test_a_model_saved_when_its_rows_were_run_together_opens_and_runs_them_alone(tmp_path):
    model = built(tmp_path, QUANTISED)
    examples = {"one": {"a": 1, "b": 0}, "two": {"a": 8.3, "b": 9}}
    old = replace(model, estimator=model.estimator.with_rows_at_once(4096), examples=examples)
    rows = list(examples.values())
    assert old.predict(rows).probability[0] != pytest.approx(expit(1), abs=1e-4)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(model.estimator), "probed", lambda self, _: old.estimator)
        save(old, tmp_path / "made-up.joblib")
    opened = load("made-up", tmp_path)
    for each in (opened, pickle.loads(pickle.dumps(opened))):
        assert each.predict(rows).probability[0] == pytest.approx(expit(1), abs=1e-6)


def test_a_graph_that_needs_much_memory_gets_few_rows_at_once(tmp_path):
    wide = """shape = Constant<value = int64[2] {1, 250000}>() wide = Expand(sum, shape)
        z = ReduceMax<axes = [1]>(wide)"""
    assert 8 <= built(tmp_path, wide).estimator.rows_at_once <= 40  # A row takes 1 MB.


@pytest.mark.parametrize("levels", [("false", "true"), ("yes", "no"), ("0", "1")])
def test_a_boolean_input_gets_the_meaning_of_its_level(tmp_path, levels):
    graph = written("c = Cast<to = 1>(b) z = Add(a, c)", "float[N, 1] a, bool[N, 1] b")
    no, yes = sorted(levels)
    features = NUMBERS[0], Feature(name="b", levels=levels)
    model = build(task_for(tmp_path, graph, expit(1), features, (1, no)))
    assert model.predict({"a": 1, "b": yes}).probability[0] == pytest.approx(expit(2))
    with pytest.raises(InputError, match="takes a boolean"):
        build(task_for(tmp_path, graph, expit(1)))


@pytest.mark.parametrize(
    "encoder",
    [
        OneHotEncoder(handle_unknown="ignore"),
        OneHotEncoder(drop="first"),
        OrdinalEncoder(),
    ],
    ids=str,
)
def test_an_integer_level_that_only_another_feature_has_is_refused(tmp_path, encoder):
    rows = pd.DataFrame({"a": np.arange(200) % 3 + 1, "b": IS_ILL + 1})
    model = make_pipeline(make_column_transformer((encoder, ["a", "b"])), LogisticRegression())
    graph = to_onnx(model.fit(rows, IS_ILL.astype(int)), rows[:1])
    risk = model.predict_proba(pd.DataFrame({"a": [1], "b": [2]}))[0, 1]
    a, b = Feature(name="a", levels=("1", "2", "3")), Feature(name="b", levels=("1", "2"))
    build(task_for(tmp_path, graph, risk, (a, b), ("1", "2")))
    with pytest.raises(InputError, match=r"b\.levels: the graph does not know '3'"):
        build(task_for(tmp_path, graph, risk, (a, replace(b, levels=a.levels)), ("1", "2")))


def test_a_model_is_verified_against_the_risks_of_its_source(tmp_path, capsys):
    task = task_for(tmp_path, written(PLAIN), expit(1))
    rows = pd.DataFrame(X, columns=["a", "b"]).assign(source=expit(X.sum(axis=1, dtype=float)))
    rows.loc[0, "source"] = np.nan
    renamed = rows.rename(columns={"a": "first"})
    model = build(task, renamed, risk_column="source", columns={"a": "first"})
    assert "verified on 199 rows" in str(model.card["notes"])
    with pytest.raises(InputError, match="must hold risks from 0 to 1"):
        build(task, rows.assign(source=rows.source * 100), risk_column="source")
    with pytest.raises(InputError, match="no effect without"):
        build(task, rows, force=True)

    rows.loc[[5, 8], "source"] += [0.002, -0.02]
    rows.to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "task.toml").write_text(task_text(task))
    arguments = "build", "--task", tmp_path / "task.toml", "--out", tmp_path / "out"
    arguments += "--data", tmp_path / "rows.csv", "--risk-column", "source"
    status, _, error = command(capsys, *arguments)
    assert (status, (tmp_path / "out").exists()) == (2, False)
    assert "row 10 (by 0.0200) and row 7 (by 0.0020)" in error
    assert command(capsys, *arguments, "--force")[0] == 0
    assert "failed verification" in str(load("made-up", tmp_path / "out").card["notes"])


@pytest.mark.parametrize("body", [RAISES, GIVES_NAN], ids=["raises", "nan"])
def test_a_row_on_which_the_graph_fails_fails_alone_on_every_route(tmp_path, body):
    model = built(tmp_path, body)
    save(model, tmp_path / "made-up.joblib")
    rows = [{"a": 1, "b": 2}, {"a": 5, "b": 5}, {"a": 99, "b": 0}, {"a": -5, "b": 8.5}]
    reason = "The model gives no probability for this B with the other values."
    expected = [None, reason, "a must be from -9 to 9.", None]
    result = model.predict(rows, explain=True, partial=True)
    expected[2] = result.errors[2]
    assert [result.errors.get(at) for at in range(4)] == expected
    explained = result.explanation.base + result.explanation.contributions.sum(axis=1)
    assert explained[[0, 3]] == pytest.approx(expit([3, 3.5]))

    file = tmp_path / "rows.csv"
    pd.DataFrame(rows).to_csv(file, index=False)
    with medpredict(model_dir=tmp_path) as server:
        post, path = server.client.post, "/predict/made-up"
        answers = post(f"{path}/batch?partial=true&explain=true", json=rows).json()["predictions"]
        assert [each.get("error") for each in answers] == expected
        assert answers[0]["explanation"]["reference"] == {"a": 1, "b": 0}
        assert [post(path, json=row).status_code for row in rows] == [200, 422, 422, 200]
        tensor = {"name": "rows", "shape": [2, 2], "datatype": "FP64", "data": [1, 2, 5, 5]}
        refusal = post("/v2/models/made-up/infer", json={"inputs": [tensor]}).json()
        assert refusal["error"] == f"Row 1: {reason}"
        curve = post(f"{path}/what-if", json=rows[0]).json()["curves"]["a"]
        assert (6 < max(curve["values"]) < 7, None in curve["probability"]) == (True, False)
        texts = [
            post(f"{path}/file", content=file.read_bytes(), headers={"accept": "text/csv"}).text,
            run("score", "made-up", file, "--explain", "--url", server.client.base_url).stdout,
        ]
    for text in texts:
        assert [row["error"] or None for row in from_csv(text)] == expected

    cohort, labels = np.vstack([X, [5, 5]]), [*IS_ILL.astype(int), 1]
    assert evaluate(model, cohort, labels=labels)["rows"] == len(X)
    assert recalibrate(model, cohort, labels=labels).predict(rows, partial=True).errors[1] == reason


def test_a_row_on_which_the_graph_fails_spares_the_callers_in_its_batch(tmp_path):
    model, batcher = built(tmp_path, RAISES), MicroBatcher(Predictor.predict_matrix)

    async def ask_together():
        answers = [batcher.predict(model, row, False, None) for row in ([5, 5], [1, 2])]
        return await asyncio.gather(*answers, return_exceptions=True)

    refusal, (predictions, index) = asyncio.run(ask_together())
    assert isinstance(refusal, InputError)
    assert predictions.probability[index] == pytest.approx(expit(3))


def test_the_reference_is_the_example_so_titled_or_the_typical_patient_or_the_first(tmp_path):
    def reference(model):
        return model.predict(list(model.examples.values()), explain=True).explanation.reference

    task = task_for(tmp_path, written(PLAIN), expit(1))
    assert reference(build(task)) == {"a": 1, "b": 0}
    assert reference(build(task, X + 3)) == pytest.approx({"a": 3, "b": 3}, abs=0.5)
    titled = replace(task, examples=task.examples | {"Reference": {"a": -2, "b": 2}})
    assert reference(build(titled, X + 3)) == {"a": -2, "b": 2}
    assert reference(load("diabetes")) is None

    model = build(FRAMINGHAM)
    patient = reference(model) | {"cholesterol": 245, "systolic": 148}
    contributions = model.predict(patient, explain=True).records[0]["explanation"]["contributions"]
    assert min(contributions["cholesterol"], contributions["systolic"]) > 0
