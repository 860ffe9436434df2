import re
import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from medpredict import evaluate, load, report, train
from medpredict.bundled.simulate import simulate
from scripts.launch import MEDPREDICT, launch
from tests.helpers import DIABETES, PATIENT, ROOT

MODEL = load("diabetes")


def codes(model, X, y):
    return [finding["code"] for finding in evaluate(model, X, labels=y)["findings"]]


@pytest.mark.parametrize("share", [0, 0.2, 1])
def test_the_share_of_training_rows_is_found(share):
    (X, y), (new_X, new_y) = simulate(1500, seed=1), simulate(1500, seed=2)
    X[:5, 1] = np.nan  # training keeps these rows, and evaluating skips them
    model = train("diabetes", X, labels=y, options={"trees": 5})
    seen = int(share * 1500)
    result = evaluate(model, np.vstack([X[:seen], new_X[seen:]]), labels=[*y[:seen], *new_y[seen:]])
    assert [each["share"]["value"] for each in result["overlap"]] == pytest.approx(
        [share] * (share > 0), abs=0.05
    )
    assert ("training_overlap" in str(result["findings"])) == (share > 0)
    assert np.unpackbits(model.profile.filters[0].bits).mean() == pytest.approx(1 / 3, abs=0.02)


def test_the_report_holds_no_row_and_users_text_stays_text():
    X, y = simulate(30, seed=4)
    markup = "<img src=x onerror=alert(1)>"
    frame = pd.DataFrame(X, columns=DIABETES.names).assign(
        outcome=y, id="MRN-77", **{markup: markup}
    )
    frame.loc[0, "bmi"] = 33.4567
    page = report(evaluate(MODEL, frame, by=markup) | {"cohort": markup}, MODEL.card)
    assert page.count("&lt;img") >= 3
    assert not re.search(r"<img|<script|https?:|MRN-77|33\.4567", page)
    assert page.count('role="img"') == 4


def test_the_commands_of_the_docs_page(tmp_path):
    lines = re.search(r"```sh\n(.*?)```", (ROOT / "docs/validation.md").read_text(), re.DOTALL)[1]
    *steps, serve = filter(None, lines.replace("medpredict ", f"{MEDPREDICT} ").splitlines())
    for folder in ("scripts", "models"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    steps = [step.replace("python", sys.executable, step.startswith("python")) for step in steps]
    *_, before, _, after = (
        subprocess.check_output(step, shell=True, cwd=tmp_path, text=True) for step in steps
    )
    assert "overstates the risk" in before
    assert after.startswith("The model fits these patients")
    with launch(shlex.split(serve.replace("8001", "{port}")), cwd=tmp_path) as server:
        answer = server.client.post("/predict/diabetes", json=PATIENT).json()
    assert answer["model_version"] == load("diabetes", tmp_path / "my-models").version
    assert answer["probability"] < MODEL.predict(PATIENT).probability[0] - 0.2
