import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

from app import artifact
from scripts.launch import medpredict
from tests.helpers import run

os.environ["OPENBLAS_NUM_THREADS"] = "1"
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def server():
    with medpredict() as running:
        yield running
        assert '"error"' not in running.log


@pytest.fixture(scope="session")
def client(server):
    return server.client


@pytest.fixture
def model_dir(tmp_path):
    return shutil.copytree(artifact.BUNDLED, tmp_path / "models")


@pytest.fixture(scope="session")
def other_model(tmp_path_factory):
    """The file of a diabetes model that is not the bundled one."""
    folder = tmp_path_factory.mktemp("other")
    assert run("train", "diabetes", "--out", folder, "--trees", 5).returncode == 0
    return folder / "diabetes.joblib"
