"""Clients generated from the OpenAPI document take the examples in the docs."""

import json
import re
import subprocess
import sys

import pytest

from tests.helpers import ROOT, node_program, program


@pytest.fixture(scope="module")
def examples():
    """The path and body of each curl example that sends JSON."""
    text = "".join((ROOT / page).read_text() for page in ("README.md", "docs/api.md"))
    found = re.findall(r"curl '?localhost:8000([^ ?']+)\S* (?:\\\s+)?-d '(.*?)'", text, re.DOTALL)
    assert len(found) >= 4
    in_mmol = "/predict/diabetes", {"pregnancies": 1, "glucose (mmol/L)": 8.6, "age": 45}
    return [*((path, json.loads(body)) for path, body in found), in_mmol]


@pytest.fixture
def document(client, tmp_path):
    (tmp_path / "openapi.json").write_bytes(client.get("/openapi.json").content)
    return tmp_path / "openapi.json"


def succeed(*command, cwd, **options):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_typescript(examples, document, tmp_path):
    succeed(node_program("openapi-typescript"), document, "-o", "api.ts", cwd=tmp_path)
    lines = ['import type { components, paths } from "./api";']
    for at, (path, body) in enumerate(examples):
        kind = f'paths["{path}"]["post"]["requestBody"]["content"]["application/json"]'
        lines.append(f"const body{at}: {kind} = {json.dumps(body)};")
    label = 'components["schemas"]["DiabetesPrediction"]["prediction"]'
    lines += [
        f'const good: {label} = "diabetes";',
        "// @ts-expect-error",
        f'const bad: {label} = "x";',
    ]
    (tmp_path / "use.ts").write_text("\n".join(lines))
    succeed(node_program("tsc"), "--strict", "--noEmit", "use.ts", cwd=tmp_path)


USE = """
import json, sys
from generated import Client, models
from generated.api.diabetes import post_predict_diabetes as one, post_predict_diabetes_batch as many
from generated.api.v2 import post_v2_models_diabetes_infer as infer

client = Client(sys.argv[1], raise_on_unexpected_status=True)
for path, body in json.load(sys.stdin):
    if path.endswith("batch"):
        reply = many.sync(client=client, body=models.DiabetesBatch.from_dict(body))
    elif path.endswith("infer"):
        reply = infer.sync(client=client, body=models.InferenceRequest.from_dict(body))
    else:
        kind = models.DiabetesArray if "features" in body else models.DiabetesPatient
        kind = models.DiabetesPatientWithUnits if "glucose (mmol/L)" in body else kind
        reply = one.sync(client=client, body=kind.from_dict(body))
    print(json.dumps(reply.to_dict()))
"""


def test_python(examples, document, server, tmp_path):
    generator = program(ROOT / ".venv-clients/bin/openapi-python-client")
    (tmp_path / "config.json").write_text('{"post_hooks": []}')
    options = "--meta", "none", "--output-path", "generated", "--config", "config.json"
    succeed(generator, "generate", "--path", document, *options, cwd=tmp_path)
    printed = succeed(
        sys.executable, "-c", USE, server.url, cwd=tmp_path, input=json.dumps(examples)
    )
    expected = [server.client.post(path, json=body).json() for path, body in examples]
    assert list(map(json.loads, printed.splitlines())) == expected
