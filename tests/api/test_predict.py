import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest

from medpredict import InputError, load, save, train
from medpredict.bundled.simulate import simulate
from scripts.tasks import example, training_rows
from tests.helpers import BREAST, DIABETES, PATIENT, ROW, in_process, listed

ONE, MANY = "/predict/diabetes", "/predict/diabetes/batch"
TEXT = json.dumps(PATIENT)


def test_the_reply(client):
    model = load("diabetes")
    assert client.post(ONE, json=PATIENT).json() == {
        "model": "diabetes",
        "model_version": model.version,
        "prediction": "diabetes",
        "probability": model.predict(PATIENT).probability[0],
        "probability_of": "diabetes",
        "threshold": model.threshold,
        "missing": ["insulin"],
        "warnings": [],
    }


def test_all_of_wdbc_gets_the_same_answers_alone_and_as_a_batch(client):
    X, y = training_rows(BREAST)
    path = "/predict/breast-cancer"
    batch = client.post(f"{path}/batch", json={"instances": listed(X)}).json()["predictions"]
    for row, answer in zip(listed(X), batch, strict=True):
        assert (
            answer.items()
            <= client.post(path, json=dict(zip(BREAST.names, row, strict=True))).json().items()
        )
    # These are training rows: this shows only that the labels are the right way round.
    assert ([answer["prediction"] == "malignant" for answer in batch] == y).mean() > 0.95


def test_callers_at_the_same_moment_each_get_their_own_answer(server):
    X = simulate(600, seed=9)[0]
    expected = load("diabetes").estimator.predict(X).tolist()
    X[::7, 1] = 7.2

    def ask(at):
        return server.client.post(
            ONE, json={"features": listed(X[at, None])[0]}, params={"threshold": at % 2}
        )

    with ThreadPoolExecutor(16) as pool:
        for at, reply in enumerate(pool.map(ask, range(600))):
            if at % 7:
                assert (reply.json()["probability"], reply.json()["threshold"]) == (
                    expected[at],
                    at % 2,
                )
            else:
                assert [problem["loc"] for problem in reply.json()["detail"]] == [
                    ["body", "glucose"]
                ]


@pytest.mark.parametrize(
    "body",
    [
        json.dumps(dict(reversed(PATIENT.items()))),
        json.dumps({"features": ROW}),
        TEXT.replace('"insulin": null, ', ""),
        TEXT.replace('"glucose": 155', '"Glucose (mmol/L)": 8.6025'),
        json.dumps(PATIENT | {"insulin": 0, "pregnancies": 4.0}),
        TEXT.replace("blood_pressure", "BloodPressure").replace("glucose", "plas (mg/dL)"),
        "\ufeff" + TEXT,
    ],
)
def test_other_ways_to_say_the_same(client, body):
    as_curl_sends = {"Content-Type": "application/x-www-form-urlencoded"}
    assert (
        client.post(ONE, content=body, headers=as_curl_sends).json()
        == client.post(ONE, json=PATIENT).json()
    )


@pytest.mark.parametrize(
    "value",
    [
        "7.2",
        "-148",
        "true",
        '"148"',
        "NaN",
        "Infinity",
        "1e999",
        "1e39",
        "9" * 400,
        "0",
        "null",
        "[148]",
    ],
    ids=lambda v: v[:9],
)
def test_a_bad_value_is_refused_with_its_field_and_range(client, value):
    reply = client.post(ONE, content=TEXT.replace("155", value))
    [problem] = reply.json()["detail"]
    assert (reply.status_code, problem["loc"]) == (422, ["body", "glucose"])
    assert "35 to 1000 mg/dL" in problem["msg"]
    assert ("'glucose (mmol/L)'" in problem["msg"]) == (value == "7.2")
    assert "34.2" not in reply.text


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        (ONE, TEXT.replace("4,", "4.5,", 1), "whole number"),
        (ONE, TEXT.replace("155", '"\\ud800"'), "not valid JSON"),
        (ONE, TEXT.encode().replace(b"age", b"\xff"), "not valid JSON"),
        (ONE, "[" * 10_000 + "]" * 10_000, "not valid JSON"),
        (ONE, TEXT.replace("155", "1" * 5000), "not valid JSON"),
        (ONE, "", "empty"),
        (ONE, TEXT.replace("155", "[155]"), "auto_unbox"),
        (ONE, TEXT.replace("null", "NaN"), "NaN is not a number in JSON. Send null"),
        (ONE, TEXT.replace("null", "{}"), "jsonlite"),
        (ONE, "glucose=155&bmi=34.2", "form post"),
        (ONE, TEXT.encode("utf-16"), "UTF-16"),
        (ONE, TEXT.encode("utf-16-le"), "UTF-16"),
        (ONE, json.dumps(TEXT), "encoded twice"),
        (ONE, str(PATIENT), "single quotes"),
        (MANY, f"{TEXT}\n{TEXT}", "JSON Lines"),
        (MANY, "glucose,bmi\n155,34.2", "file route"),
        (ONE, TEXT.replace("glucose", "fasting_glucose"), "another test"),
        (ONE, TEXT.replace("glucose", "glucose (mmol/L)"), "1.942 to 55.5 mmol/L"),
        (ONE, TEXT.replace("{", '{"glucose": 90,'), "duplicate key"),
        (ONE, TEXT.replace("{", '{"plas": 90,'), "given twice"),
        (ONE, TEXT.replace("{", '{"sex": 1,'), "'sex' is not a feature"),
        (ONE, TEXT.replace(', "age": 45', ""), "age is required"),
        (ONE, TEXT.replace("glucose", "glucose (g/L)"), "takes mg/dL or mmol/L"),
        (ONE, json.dumps({"features": ROW[1:]}), "array of 8"),
        (ONE, json.dumps({"features": ROW, "age": 3}), "no other key"),
        (ONE, f"[{TEXT}]", MANY),
        (ONE, f'{{"instances": [{TEXT}]}}', MANY),
        (MANY, TEXT, f"send the object to {ONE}"),
        (MANY, '{"instances": []}', "at least one"),
        (MANY, json.dumps({"instances": [PATIENT | {"id": True}]}), "string or an integer"),
        (f"{ONE}?treshold=0.5", TEXT, "'treshold' is unknown"),
        (f"{ONE}?threshold=35", TEXT, "less than or equal to 1"),
        (f"{ONE}?threshold=nan", TEXT, "finite"),
        (f"{ONE}?threshold=0&threshold=1", TEXT, "twice"),
    ],
    ids=lambda value: str(value)[:25],
)
def test_a_refusal_names_its_cause(client, path, body, cause):
    reply = client.post(path, content=body)
    assert reply.status_code == 422
    assert cause in reply.json()["detail"][0]["msg"]
    assert "34.2" not in reply.text


@pytest.mark.parametrize(
    ("bad", "key", "cause"),
    [
        (TEXT.replace("insulin", "insuline"), "insuline", "Did you mean insulin"),
        (TEXT.replace("45", "4"), "age", "10 to 120"),
        (TEXT.replace("45", '"45"'), "age", "without quotes"),
    ],
)
def test_one_bad_instance_refuses_the_batch_and_is_named(client, bad, key, cause):
    [problem] = client.post(MANY, content=f'{{"instances": [{TEXT}, {bad}]}}').json()["detail"]
    assert problem["loc"] == ["body", "instances", 1, key]
    assert cause in problem["msg"]


@pytest.mark.parametrize(
    "instances",
    [
        ["x"] * 100_000,
        [["x"] * 8] * 10_000,
        [[-1] * 8] * 10_000,
        [{f"k{n}": 1 for n in range(50_000)}],
        [{"k" * 10**6: 1}],
        [[]] * 10**6,
    ],
    ids=range(6),
)
def test_a_flood_of_faults_gets_a_short_reply(client, instances):
    reply = client.post(MANY, json={"instances": instances})
    assert reply.status_code in (413, 422)
    assert len(reply.json()["detail"]) <= 20
    assert len(reply.content) < 5000


def test_ids_come_back_as_sent(client):
    ids = ["007", 3, 3, "3", "", 0, 10**30]
    reply = client.post(MANY, json={"instances": [*(PATIENT | {"id": id} for id in ids), ROW]})
    assert [answer.get("id") for answer in reply.json()["predictions"]] == [*ids, None]


def test_the_threshold_decides_unless_glucose_is_diagnostic(client):
    def ask(threshold, **changes):
        return client.post(ONE, json=PATIENT | changes, params={"threshold": threshold}).json()

    assert ask(ask(0)["probability"])["prediction"] == "diabetes"
    assert ask(1, glucose=199)["prediction"] == "no_diabetes"
    diagnosed = ask(1, glucose=200)
    assert diagnosed["prediction"] == "diabetes"
    assert [w["code"] for w in diagnosed["warnings"]] == ["diagnostic_glucose"]


def test_a_batch_for_one_feature_is_as_strict_as_any_other(tmp_path):
    (task := tmp_path / "one.toml").write_text(
        'name = "one"\nlabels = ["no", "yes"]\n[features.x]\nrange = [0, 200]'
    )
    save(
        train(task, [[x] for x in range(200)], labels=[x % 7 < x / 30 for x in range(200)]),
        tmp_path / "one.joblib",
    )
    with in_process(model_dir=tmp_path) as client:
        assert client.post("/predict/one/batch", json=[{"x": 5}]).status_code == 200
        assert client.post("/predict/one/batch", json=[{"x": [5]}]).status_code == 422


def test_breast_cancer_warnings_and_refusals(client):
    def ask(**changes):
        values = dict(zip(BREAST.names, example(BREAST, "Lower risk"), strict=True))
        return client.post("/predict/breast-cancer", json=values | changes)

    warnings = ask(worst_radius=12, mean_concavity=0, area_error=900).json()["warnings"]
    found = [(warning["code"], warning["feature"]) for warning in warnings]
    assert found == [("outside_training_range", "area_error"), ("inconsistent", "worst_radius")]
    assert ask(mean_radius=None).status_code == ask(mean_radius=0.4).status_code == 422


def test_explanations_add_up(client):
    single = client.post(ONE, json=PATIENT, params={"explain": True}).json()
    [batched] = client.post(MANY, json={"instances": [ROW]}, params={"explain": True}).json()[
        "predictions"
    ]
    for answer in (single, batched):
        unit, base, contributions = answer["explanation"].values()
        assert (unit, tuple(contributions)) == ("probability", DIABETES.names)
        assert base + sum(contributions.values()) == pytest.approx(answer["probability"], abs=1e-9)


@pytest.mark.parametrize("task", [DIABETES, BREAST], ids=lambda task: task.name)
def test_each_bound_is_accepted_and_the_next_number_is_not(client, task):
    patient, model = task.examples["Lower risk"], load(task.name)
    for feature in task.features:
        for bound, outward in ((feature.low, -np.inf), (feature.high, np.inf)):
            for value, status in ((bound, 200), (np.nextafter(bound, outward), 422)):
                changed = patient | {feature.name: float(value)}
                assert client.post(f"/predict/{task.name}", json=changed).status_code == status
                with pytest.raises(InputError) if status == 422 else nullcontext():
                    model.predict(changed)


def test_a_warning_starts_just_outside_each_end_of_the_training_range(client):
    [(low, high)] = [
        f["training_range"] for f in load("diabetes").card["features"] if f["name"] == "bmi"
    ]
    for bmi, is_outside in ((low - 0.01, True), (low, False), (high, False), (high + 0.01, True)):
        warnings = client.post(ONE, json=PATIENT | {"bmi": bmi}).json()["warnings"]
        found = [(warning["code"], warning["feature"]) for warning in warnings]
        assert found == [("outside_training_range", "bmi")] * is_outside


def test_one_reply_holds_every_kind_of_problem(client):
    bad = PATIENT | {"age": "x", "glucose": 7, "weight": 70}
    problems = client.post(ONE, json=bad, params={"threshold": 2}).json()["detail"]
    assert [p["loc"][-1] for p in problems] == ["threshold", "weight", "glucose", "age"]
    instances = [PATIENT | {"age": "x"}, PATIENT, ROW[1:], PATIENT | {"bmi": 3, "typo": 1}]
    problems = client.post(MANY, json={"instances": instances}).json()["detail"]
    assert [p["loc"][2:] for p in problems] == [[0, "age"], [2], [3, "typo"], [3, "bmi"]]


@pytest.mark.parametrize("path", [ONE, f"{ONE}/what-if"])
def test_a_range_is_checked_when_nothing_else_in_the_body_is_wrong(client, path):
    def refused(**query):
        problems = client.post(path, json=PATIENT | {"age": 4}, params=query).json()["detail"]
        return [problem["loc"] for problem in problems]

    assert refused() == [["body", "age"]]
    assert refused(typo=1) == [["query", "typo"], ["body", "age"]]


def test_a_partial_batch_keeps_its_order_whatever_is_wrong(client):
    ages = [4, 30, "x", 40, 500, None, 50]
    instances = [PATIENT | {"age": age} for age in ages]
    answers = client.post(f"{MANY}?partial=true", json=instances).json()["predictions"]
    assert ["error" in answer for answer in answers] == [age not in (30, 40, 50) for age in ages]
    expected = load("diabetes").predict([instances[at] for at in (1, 3, 6)]).probability
    assert [answers[at]["probability"] for at in (1, 3, 6)] == expected.tolist()
    problems = client.post(MANY, json=instances).json()["detail"]
    assert [p["loc"] for p in problems] == [["body", at, "age"] for at in (0, 2, 4, 5)]


def test_declared_units_are_converted_in_json_tensors_and_frames(client):
    si = {"pregnancies": 1, "glucose_mmol_l": 11.1, "Insulin (pmol/L)": 666, "age": 30}
    assert client.post(ONE, json=si).json()["probability"] == 1  # 11.1 is exactly 200 mg/dL
    si["glucose_mmol_l"] = 7.881
    usual = {"pregnancies": 1, "glucose": 142, "insulin": 111, "age": 30}
    inputs = [{"name": k, "shape": [1], "datatype": "FP64", "data": [v]} for k, v in si.items()]
    assert (
        client.post(ONE, json=usual).json()["probability"]
        == client.post(ONE, json=si).json()["probability"]
        == client.post("/v2/models/diabetes/infer", json={"inputs": inputs}).json()["outputs"][1][
            "data"
        ][1]
        == load("diabetes").predict(pd.DataFrame([si])).probability[0]
    )


def test_an_id_a_bare_array_and_a_partial_batch(client):
    assert client.post(ONE, json=PATIENT | {"id": "007"}).json()["id"] == "007"
    records = pd.DataFrame(
        [PATIENT | {"id": 1}, PATIENT | {"id": 2, "age": 4}, PATIENT | {"id": 3}]
    )
    body = records.to_json(orient="records")
    assert client.post(MANY, content=body).json()["detail"][0]["loc"] == ["body", 1, "age"]
    first, second, third = client.post(f"{MANY}?partial=true", content=body).json()["predictions"]
    assert second == {"id": 2, "error": "age must be a number from 10 to 120 years."}
    assert third == first | {"id": 3}
    assert list(client.post(f"{MANY}?partial=true", json=[[1]]).json()["predictions"][0]) == [
        "error"
    ]
