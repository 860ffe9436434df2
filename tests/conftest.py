import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

from medpredict import save, train
from medpredict.bundled.simulate import simulate_csv
from medpredict.model.store import BUNDLED_MODELS
from scripts.launch import medpredict
from tests.helpers import in_process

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
def client():
    with in_process() as client:
        yield client


@pytest.fixture
def model_dir(tmp_path):
    return shutil.copytree(BUNDLED_MODELS, tmp_path / "models")


@pytest.fixture(scope="session")
def other_model(tmp_path_factory):
    """The file of a diabetes model that is not the bundled one."""
    folder = tmp_path_factory.mktemp("other")
    save(
        train("diabetes", simulate_csv(1000, seed=1), options={"trees": 5}),
        folder / "diabetes.joblib",
    )
    return folder / "diabetes.joblib"
