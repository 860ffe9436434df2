"""What must not grow with the number of models in service."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise

import pytest

import medpredict
from medpredict.tables.readers import formats
from tests.helpers import BREAST, DIABETES, ROW, as_csv, as_workbook, example, in_process

BREAST_ROW = example(BREAST, next(iter(BREAST.examples)))


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    """Twenty diabetes models, then one for breast cancer."""
    folder = tmp_path_factory.mktemp("many")
    sources = {f"m{number}": "diabetes" for number in range(20)} | {"z": "breast-cancer"}
    for name, source in sources.items():
        model = medpredict.load(source)
        renamed = replace(model, task=replace(model.task, name=name))
        medpredict.save(renamed, folder / f"{name}.joblib")
    with in_process(model_dir=folder) as client:
        yield client


def test_health_is_answered_while_the_openapi_document_is_built(many):
    with ThreadPoolExecutor(1) as pool:
        times = [time.monotonic()]
        document = pool.submit(many.get, "/openapi.json")
        while not document.done():
            assert many.get("/health").is_success
            times.append(time.monotonic())
            time.sleep(0.01)
    longest_wait = max(later - earlier for earlier, later in pairwise(times))
    assert longest_wait < (times[-1] - times[0]) / 2
    assert "/predict/z" in document.result().json()["paths"]


@pytest.mark.parametrize("rows", [[BREAST.names, BREAST_ROW], [BREAST_ROW]], ids=["named", "bare"])
def test_a_wrong_file_is_not_read_again_for_each_model(many, monkeypatch, rows):
    readings, read_text = [], formats.read_text

    def counted(*arguments):
        readings.append(arguments)
        return read_text(*arguments)

    monkeypatch.setattr(formats, "read_text", counted)
    assert "is for the z model" in many.post("/predict/m0/file", content=as_csv(rows)).text
    assert 1 <= len(readings) <= 5


def test_a_wrong_workbook_is_recognised_by_any_sheet(many):
    book = as_workbook(Notes=[["Exported"]], Data=[DIABETES.names, ROW])
    assert "is for the m0 model" in many.post("/predict/z/file", content=book).text
