import gzip
import json

import numpy as np
import pytest
import tritonclient.http as triton
from hypothesis import given, settings
from hypothesis import strategies as st
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from medpredict.bundled.simulate import simulate
from scripts.tasks import training_rows
from tests.helpers import BREAST, DIABETES, ROW, listed

INFER = "/v2/models/diabetes/infer"
TENSOR = {"name": "rows", "shape": [1, 8], "datatype": "FP64", "data": ROW}


@pytest.fixture
def triton_client(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        yield client


def tensor(name, values):
    made = triton.InferInput(name, values.shape, np_to_triton_dtype(values.dtype))
    return made.set_data_from_numpy(values)


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("task", [DIABETES, BREAST], ids=lambda task: task.name)
def test_tritonclient_gets_the_answers_of_predict(client, triton_client, task, dtype, compression):
    X = simulate(300, seed=5)[0] if task is DIABETES else training_rows(task)[0]
    expected = client.post(f"/predict/{task.name}/batch", json={"instances": listed(X)}).json()[
        "predictions"
    ]
    by_name = [
        tensor(name, column) for name, column in zip(task.names, X.astype(dtype).T, strict=True)
    ]
    for inputs in ([tensor("rows", X.astype(dtype))], by_name[::-1]):
        result = triton_client.infer(task.name, inputs, request_compression_algorithm=compression)
        assert result.as_numpy("predict_proba")[:, 1].tolist() == [
            a["probability"] for a in expected
        ]
        assert result.as_numpy("predict")[:, 0].tolist() == [
            a["prediction"].encode() for a in expected
        ]


@pytest.mark.parametrize("is_binary", [True, False])
def test_half_precision_is_read_as_its_decimals(server, triton_client, is_binary):
    row = [4, 155, 76, 32, 120, 34.2, 0.6, 45]
    rows = triton.InferInput("rows", [1, 8], "FP16")
    rows.set_data_from_numpy(np.array([row], np.float16), is_binary)
    risk = triton_client.infer("diabetes", [rows]).as_numpy("predict_proba")[0, 1]
    expected = server.client.post("/predict/diabetes", json={"features": row}).json()
    assert risk == expected["probability"]


def test_tritonclient_reads_health_metadata_and_errors(triton_client):
    assert triton_client.is_server_live()
    assert triton_client.is_server_ready()
    assert triton_client.get_server_metadata()["name"] == "medpredict"
    [version] = triton_client.get_model_metadata("diabetes")["versions"]
    assert triton_client.is_model_ready("diabetes", version)
    assert not triton_client.is_model_ready("diabetes", "old")
    assert not triton_client.is_model_ready("heart")
    rows = np.array([ROW, ROW], float)
    assert (
        triton_client.infer("diabetes", [tensor("x", rows)], version).get_response()[
            "model_version"
        ]
        == version
    )
    rows[1, 1] = 7.2
    with pytest.raises(InferenceServerException, match=r"Row 1: glucose .*mmol/L"):
        triton_client.infer("diabetes", [tensor("x", rows)])


def test_json_tensors_with_an_id_a_threshold_and_warnings(client):
    inputs = [TENSOR | {"shape": [2, 8], "data": [ROW, [4, 250, *ROW[2:]]]}]
    body = {
        "id": "a",
        "model_name": "diabetes",
        "parameters": {"threshold": 1},
        "inputs": inputs,
        "outputs": [{"name": "predict"}],
    }
    reply = client.post(INFER, json=body).json()
    assert (reply["id"], [output["data"] for output in reply["outputs"]]) == (
        "a",
        [["no_diabetes", "diabetes"]],
    )
    assert json.loads(reply["parameters"]["missing"]) == {"insulin": [0, 1]}
    last = json.loads(reply["parameters"]["warnings"])[-1]
    assert (last["code"], last["rows"]) == ("diagnostic_glucose", [1])


@pytest.mark.parametrize(
    "change",
    [
        *(
            {"shape": shape}
            for shape in ("-1", [-1, 8], [10**12, 8], [2, 8], [8], [4, 2], [1, 8, 1], [0, 8])
        ),
        {"shape": [10**12, 8], "data": None, "parameters": {"binary_data_size": 64 * 10**12}},
        {"datatype": "BYTES"},
        {"data": [True] * 8},
        {"data": [ROW[:4], ROW[4:]]},
        {"name": "glucose"},
    ],
    ids=str,
)
def test_a_bad_tensor_is_refused(client, change):
    reply = client.post(INFER, json={"inputs": [TENSOR | change]})
    assert (reply.status_code, reply.headers["Content-Type"], list(reply.json())) == (
        400,
        "application/json",
        ["error"],
    )


def test_a_compressed_body_is_inflated_only_up_to_the_limit(client):
    bomb, headers = gzip.compress(b" " * 50_000_000), {"Content-Encoding": "gzip"}
    assert client.post(INFER, content=bomb, headers=headers).status_code == 413
    assert "cut short" in client.post(INFER, content=bomb[:100], headers=headers).text


@settings(max_examples=400)
@given(st.data())
def test_no_tensor_gets_a_500(client, data):
    def mostly(value, other):
        return data.draw(other) if data.draw(st.integers(0, 4)) == 0 else value

    junk = st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
        st.lists,
        max_leaves=9,
    )
    datatype, width = data.draw(
        st.sampled_from([("FP64", 8), ("FP32", 4), ("INT64", 8), ("UINT8", 1)])
    )
    binary = data.draw(st.binary(min_size=8 * width, max_size=8 * width) | st.just(b""))
    payload = (
        {"parameters": {"binary_data_size": mostly(len(binary), junk)}}
        if binary
        else {"data": mostly(ROW, junk)}
    )
    made = {
        "name": mostly("x", junk),
        "shape": mostly([1, 8], st.lists(st.integers()) | junk),
        "datatype": mostly(datatype, junk),
    }
    head = json.dumps({"inputs": mostly([made | payload], junk)}).encode()
    length = mostly(len(head), st.integers() | st.just("x"))
    reply = client.post(
        INFER,
        content=head + mostly(binary, st.binary()),
        headers={"Inference-Header-Content-Length": str(length)},
    )
    assert reply.status_code in (200, 400)
    assert ("outputs" if reply.is_success else "error") in reply.json()


@pytest.mark.parametrize(
    "extra",
    [
        {"threshold": 0.9},
        {"parameters": {"Threshold": 0.9}},
        {"parameters": {"treshold": 0.9}},
        {"outputs": [{"name": "predict", "parameters": {"threshold": 0.9}}]},
    ],
    ids=str,
)
def test_a_threshold_that_would_be_ignored_is_refused(client, extra):
    assert (
        "is not read here" in client.post(INFER, json={"inputs": [TENSOR], **extra}).json()["error"]
    )
