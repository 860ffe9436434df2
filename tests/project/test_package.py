import json
import re
import subprocess
import sys
import zipfile

import pytest

from app.settings import Settings
from scripts.launch import launch
from scripts.simulate_cohort import write_cohort
from tests.helpers import DIABETES, PATIENT, ROOT


def test_the_wheel_serves_from_any_folder(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
    )
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site := tmp_path / "site")
    command = [sys.executable, "-m", "app", "serve", "--port", "{port}"]
    with launch(command, {"PYTHONPATH": site}, cwd=tmp_path) as server:
        assert str(site / "app" / "models") in server.log
        assert server.client.post("/predict/diabetes", json=PATIENT).is_success
        assert server.client.get("/static/page.js").is_success
    assert (site / "app" / "tasks" / "data" / "diabetes.csv").exists()


def test_the_bundled_cohort_is_the_simulators_output(tmp_path):
    write_cohort(tmp_path / "cohort.csv")
    assert (tmp_path / "cohort.csv").read_text() == DIABETES.bundled.path.read_text()


def test_the_readme_shows_the_real_answer(client):
    readme = (ROOT / "README.md").read_text()
    path, body = re.search(r"curl \S*8000(\S+) -d '(.*?)'", readme, re.DOTALL).groups()
    shown = json.loads(re.search(r"```json(.*?)```", readme, re.DOTALL)[1])
    shown["probability"] = pytest.approx(shown["probability"], abs=1e-12)
    assert client.post(path, content=body).json() == shown


def test_every_setting_is_documented():
    page = (ROOT / "docs" / "operations.md").read_text()
    assert [name for name in Settings.model_fields if f"`{name.upper()}`" not in page] == []
