"""Files that earlier releases saved still open, and give the answers that they gave."""

import json
from pathlib import Path

import joblib
import pytest

from medpredict import save
from medpredict.model.store import load
from scripts.tasks import example
from tests.helpers import BREAST, DIABETES, PATIENT

FORMAT_1 = Path(__file__).with_name("format-1")
FORMAT_2 = Path(__file__).with_name("format-2")
FORMAT_3 = Path(__file__).with_name("format-3")


@pytest.mark.parametrize(
    ("task", "probability"), [(BREAST, 0.953402921111), (DIABETES, 0.826419051269)]
)
def test_files_of_format_1_open_unchanged(task, probability, tmp_path):
    """These files are frozen. If this fails, write a migration: never save them again."""
    path = FORMAT_1 / f"{task.name}.joblib"
    save(load(path), tmp_path / "again.joblib")
    for model in (load(path), load(tmp_path / "again.joblib")):
        stored = joblib.load(path)["card"]
        stored["features"] = [feature | {"levels": []} for feature in stored["features"]]
        assert model.card | stored == model.card
        assert model.version == model.card["model_version"]
        result = model.predict([example(task, "Higher risk")], explain=True)
        assert result.probability[0] == pytest.approx(probability, abs=1e-9)
        assert result.threshold == model.card["threshold"]["value"]


def test_a_file_of_format_1_keeps_the_rules_that_were_in_the_code():
    diabetes, breast = (load(task.name, FORMAT_1) for task in (DIABETES, BREAST))
    spelt = PATIENT | {"plas": 200, "insu": 0}
    del spelt["glucose"], spelt["insulin"]
    result = diabetes.predict(spelt, threshold=1)
    assert (result.prediction[0], result.missing[0]) == ("diabetes", ["insulin"])
    swapped = {**BREAST.examples["Lower risk"], "radius3": 12}
    del swapped["worst_radius"]
    assert [w.code for w in breast.predict(swapped).warnings[0]] == ["inconsistent"]


@pytest.mark.parametrize("name", ["categories", "forest", "recalibrated"])
def test_files_of_format_2_open_whole(name, tmp_path):
    """These files, and the answers that their release gave, are frozen too."""
    path = FORMAT_2 / f"{name}.joblib"
    then = json.loads((FORMAT_2 / "answers.json").read_text())[name]
    save(load(path), tmp_path / "again.joblib")
    for model in (load(path), load(tmp_path / "again.joblib")):
        assert model.card | joblib.load(path)["card"] == model.card
        assert (model.profile.reference == "training") == (name != "recalibrated")
        assert model.version == then["version"]
        records = model.predict(then["rows"], explain=True).records
        assert rounded_json(records) == rounded_json(then["records"])


@pytest.mark.parametrize("name", ["default", "equation", "onnx", "horizon"])
def test_files_of_format_3_open_whole(name, tmp_path):
    path = FORMAT_3 / f"{name}.joblib"
    then = json.loads((FORMAT_3 / "answers.json").read_text())[name]
    save(load(path), tmp_path / "again.joblib")
    # These two are not stored, but written from the task when the file is opened.
    missing_values = then["card"].pop("missing_values").replace("_", " ").lower()
    if name in ("equation", "onnx"):
        then["card"]["purpose"] = "Estimates the probability of the outcome “disease”."
    if name == "horizon":
        then["card"]["purpose"] += " That replaces any other horizon in its title or description."
    for model in (load(path), load(tmp_path / "again.joblib")):
        assert model.card.pop("missing_values").lower() == missing_values
        assert (model.version, model.card) == (then["version"], then["card"])
        records = model.predict(then["rows"], explain=True).records
        for record in records:  # The frozen answers lack this key.
            record["explanation"].pop("reference", None)
        assert rounded_json(records) == rounded_json(then["records"])


def rounded_json(records):
    """Without the wording of the warnings, which belongs to the release and not to the file."""
    text = json.dumps(records, default=vars)
    records = json.loads(text, parse_float=lambda x: round(float(x), 9))
    for record in records:
        record["warnings"] = [(each["code"], each["feature"]) for each in record["warnings"]]
    return records
