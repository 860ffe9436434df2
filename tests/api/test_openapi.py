import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema_rs
import pytest
from jsonschema import Draft202012Validator

from tests.helpers import BREAST, DIABETES, PATIENT, eventually, in_process

OPTIONS = """
    --checks not_a_server_error,status_code_conformance
    --checks content_type_conformance,response_schema_conformance
    --seed 0 --max-examples 10 --phases examples,fuzzing --suppress-health-check all
"""


def test_schemathesis_finds_no_fault(server, tmp_path):
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
    result = subprocess.run(
        [*command, *OPTIONS.split()], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout


def test_every_example_runs_and_both_sides_fit_their_schemas(client):
    document, tried = client.get("/openapi.json").json(), 0

    def validate(content, value):
        jsonschema_rs.validate(content["schema"] | {"components": document["components"]}, value)

    for path, operations in document["paths"].items():
        if "post" not in operations or "{" in path:
            continue
        post = operations["post"]
        request = post["requestBody"]["content"]
        if "text/csv" in request:
            bodies = [{"content": request["text/csv"]["example"] + "a bad row"}]
        else:
            bodies = [
                {"json": e["value"]} for e in request["application/json"]["examples"].values()
            ]
        for body in bodies:
            if "json" in body:
                validate(request["application/json"], body["json"])
            query = {"explain": True} if "explain" in str(post.get("parameters")) else {}
            required = [each for each in post.get("parameters", ()) if each.get("required")]
            query |= {each["name"]: each["schema"]["examples"][0] for each in required}
            reply = client.post(path, params=query, headers={"Accept": "application/json"}, **body)
            validate(post["responses"]["200"]["content"]["application/json"], reply.json())
            tried += 1
    assert tried == 19


def test_each_group_is_described_and_the_models_stay_together(model_dir, tmp_path):
    aside = shutil.move(model_dir / "diabetes.joblib", tmp_path)
    with in_process(model_dir=model_dir) as client:
        assert len(client.get("/openapi.json").json()["tags"]) == 3
        shutil.copy(aside, model_dir)
        eventually(lambda: client.get("/models/diabetes").is_success)
        document = client.get("/openapi.json").json()
    groups = {tag["name"]: tag["description"] for tag in document["tags"]}
    operations = [each for path in document["paths"].values() for each in path.values()]
    assert {tag for each in operations for tag in each["tags"]} == groups.keys()
    assert list(groups) == ["breast-cancer", "diabetes", "service", "v2"]
    assert all(groups.values())


def test_each_field_has_its_meaning_unit_and_range(client):
    schemas = client.get("/openapi.json").json()["components"]["schemas"]
    for task, name in ((DIABETES, "DiabetesPatient"), (BREAST, "BreastCancerPatient")):
        for feature in task.features:
            about = schemas[name]["properties"][feature.name]["description"]
            for part in feature.meaning, feature.unit or "", f"{feature.high:g}":
                assert part in about


def test_the_schema_publishes_the_ranges(client):
    schemas = client.get("/openapi.json").json()["components"]["schemas"]
    validator = jsonschema_rs.validator_for(schemas["DiabetesPatient"])
    for good in ({"glucose": 35}, {"glucose": 1000}, {"insulin": 0}, {"insulin": None}):
        assert validator.is_valid(PATIENT | good)
    for bad in ({"glucose": 34}, {"glucose": 1001}, {"insulin": 0.5}, {"pregnancies": 1.5}):
        assert not validator.is_valid(PATIENT | bad)


@pytest.mark.parametrize(
    ("glucose", "is_valid"),
    [
        ({"glucose (mmol/L)": 8.6}, True),
        ({"glucose": 155, "insulin (pmol/L)": 480}, True),
        ({"glucose (mmol/L)": 155}, False),
        ({"glucose (mmol/L)": 8.6, "glucose": 155}, False),
        ({}, False),
    ],
)
def test_the_schema_and_the_service_agree_on_other_units(client, glucose, is_valid):
    document, body = client.get("/openapi.json").json(), {"pregnancies": 1, "age": 45, **glucose}
    request = document["paths"]["/predict/diabetes"]["post"]["requestBody"]
    schema = request["content"]["application/json"]["schema"]
    schema["components"] = document["components"]
    assert Draft202012Validator(schema).is_valid(body) == is_valid
    assert client.post("/predict/diabetes", json=body).is_success == is_valid
