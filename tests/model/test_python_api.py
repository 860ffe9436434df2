import pickle
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

import medpredict
from medpredict import InputError
from medpredict.bundled.simulate import simulate, simulate_csv
from tests.helpers import DIABETES, PATIENT, ROOT, ROW, listed

MODEL = medpredict.load("diabetes")
X, y = simulate(200, seed=3)
FRAME = pd.DataFrame(X, columns=DIABETES.names)


def test_importing_loads_no_web_framework_and_no_model():
    code = "import sys, medpredict; print('numpy' in sys.modules); medpredict.load('diabetes');"
    code += "print({'fastapi', 'pydantic', 'pandas', 'polars'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code]).split() == [b"False", b"set()"]


def test_every_kind_of_rows_gets_the_answers_of_http(client):
    reply = client.post("/predict/diabetes/batch", json={"instances": listed(X)}).json()
    shuffled = FRAME[list(DIABETES.names[::-1])].rename(columns={"bmi": "BMI"})
    shuffled = shuffled.assign(id=range(200), note="x", label=y)
    for rows in (
        X,
        X.astype(np.float32),
        np.ma.masked_invalid(X),
        listed(X),
        FRAME.to_dict("records"),
        shuffled,
        shuffled.convert_dtypes(),
        shuffled.astype({"age": object}),
        pl.from_pandas(shuffled),
    ):
        result = MODEL.predict(rows)
        for key in ("probability", "prediction", "missing"):
            assert list(getattr(result, key)) == [answer[key] for answer in reply["predictions"]]
    for one in (FRAME.iloc[0].to_dict(), FRAME.iloc[0]):
        assert MODEL.predict(one).probability.tolist() == [reply["predictions"][0]["probability"]]


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([PATIENT, PATIENT | {"age": 4}], {}, "Row 1: age must be a number from 10 to 120"),
        (PATIENT | {"age": "45"}, {}, "age must be a number"),
        (PATIENT | {"pregnancies": True}, {}, "pregnancies must be"),
        (PATIENT | {"insuline": 5}, {}, "'insuline' is not a feature"),
        (ROW, {}, "2-D array"),
        ("patients.csv", {}, "Give a dict"),
        (FRAME.drop(columns="age"), {}, "No column is named as Age"),
        (FRAME.rename(columns={"insulin": "INS"}), {}, r"columns=\{'insulin': 'INS'\}"),
        (PATIENT, {"threshold": 35}, "from 0 to 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named_without_flags_or_http(rows, options, message):
    with pytest.raises(InputError, match=message) as raised:
        MODEL.predict(rows, **options)
    assert not re.search(r"--\w|\?\w+=|/predict|body", str(raised.value))
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_training_on_a_frame_a_file_or_an_array_gives_one_model(tmp_path):
    frame = FRAME.assign(Outcome=y)
    frame.to_csv(tmp_path / "rows.csv", index=False)
    sources = (frame, pl.from_pandas(frame), frame.to_dict("records"), tmp_path / "rows.csv")
    versions = {medpredict.train("diabetes", s, options={"trees": 5}).version for s in sources}
    assert versions == {medpredict.train("diabetes", X, labels=y, options={"trees": 5}).version}


def test_an_unknown_model_is_named_with_the_known_ones():
    with pytest.raises(medpredict.ModelFileError, match="breast-cancer and diabetes"):
        medpredict.load("heart")


def test_the_docs_page_runs_with_dask_on_a_real_local_cluster(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    (tmp_path / "cohort.csv").write_bytes(simulate_csv(600, seed=1))
    body = "\n".join(block for block in blocks if "pyspark" not in block).replace("\n", "\n    ")
    check = "assert risks.tolist() == model.predict(frame).probability.tolist()"
    (tmp_path / "page.py").write_text(f"if __name__ == '__main__':\n    {body}\n    {check}\n")
    result = subprocess.run(
        [sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


def test_an_optional_feature_that_a_frame_lacks_is_missing_and_not_zero():
    frame = pd.DataFrame([PATIENT]).drop(columns="diabetes_pedigree_function")
    [missing] = medpredict.load("diabetes").predict(frame).missing
    assert "diabetes_pedigree_function" in missing
