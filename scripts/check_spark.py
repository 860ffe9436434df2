"""Run the Spark example of docs/python.md on Parquet files with bad rows, and check each answer.

    python -m scripts.check_spark

It needs Java 17 or later, and `pip install . "pyspark[sql]"`. Spark listens on loopback only.
"""

import math
import os
import re
import subprocess
import sys
import tempfile
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

import medpredict
from medpredict.bundled.simulate import simulate

PAGE = Path(__file__).parents[1] / "docs/python.md"
_ROWS, _FILES = 6000, 3
_FAULTS = [("glucose", 7.2), ("glucose", None), ("age", -1.0), ("insulin", float("inf"))]
_SUBMIT = "--master local[2] --conf spark.ui.enabled=false pyspark-shell"
_MODEL = medpredict.load("diabetes")


def make_patients() -> dict[str, dict[str, Any]]:
    """By id. One row in 50 is bad, and so is every row of the last file."""
    patients = {}
    for number, values in enumerate(simulate(_ROWS, seed=1)[0]):
        known = pa.array(values, from_pandas=True).to_pylist()  # NaN becomes None
        patient = dict(zip(_MODEL.task.names, known, strict=True))
        patient["pregnancies"] = int(patient["pregnancies"])
        if patient["bmi"] is not None:
            patient["bmi"] = Decimal(f"{patient['bmi']:.1f}")  # as a warehouse stores it
        if number % 50 == 0 or number >= _ROWS - _ROWS // _FILES:
            feature, value = _FAULTS[number // 50 % len(_FAULTS)]
            patient[feature] = value
        patients[f"{number:06}"] = patient
    return patients


def run_example(patients: dict[str, dict[str, Any]], folder: Path) -> list[dict[str, Any]]:
    table = pa.Table.from_pylist([{"id": id, **patient} for id, patient in patients.items()])
    (folder / "patients.parquet").mkdir()
    for start in range(0, _ROWS, _ROWS // _FILES):
        part = table.slice(start, _ROWS // _FILES)
        pq.write_table(part, folder / "patients.parquet" / f"{start}.parquet")

    blocks = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    [example] = (block for block in blocks if "pyspark" in block)
    (folder / "example.py").write_text(example)
    env = os.environ | {
        "SPARK_LOCAL_IP": "127.0.0.1",
        "PYSPARK_PYTHON": sys.executable,
        "PYSPARK_SUBMIT_ARGS": _SUBMIT,
    }
    subprocess.run([sys.executable, "example.py"], cwd=folder, env=env, check=True)
    answers: list[dict[str, Any]] = pq.read_table(folder / "risks.parquet").to_pylist()
    return answers


def is_right(answer: dict[str, Any], patient: dict[str, Any]) -> bool:
    """Whether Spark's answer is the one that this patient gets alone."""
    try:
        [risk] = _MODEL.predict(patient).probability
    except medpredict.InputError as error:
        feature = error.problems[0].loc[-1]
        return answer["risk"] is None and str(feature) in (answer["error"] or "")
    return answer["error"] is None and math.isclose(answer["risk"], risk, rel_tol=0, abs_tol=1e-12)


def main() -> None:
    patients = make_patients()
    with tempfile.TemporaryDirectory() as folder:
        answers = run_example(patients, Path(folder))
    if sorted(answer["id"] for answer in answers) != list(patients):
        sys.exit("Some rows were lost or repeated.")
    wrong = [answer for answer in answers if not is_right(answer, patients[answer["id"]])]
    if wrong:
        sys.exit(f"{len(wrong):,} answers are wrong, such as {wrong[0]}.")
    refused = sum(answer["error"] is not None for answer in answers)
    print(f"All {len(answers):,} answers are right. {refused:,} are refusals, with their reasons.")


if __name__ == "__main__":
    main()
