import re
import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from medpredict import evaluate, load, report, train
from medpredict.bundled.simulate import simulate
from scripts.launch import MEDPREDICT, launch
from tests.helpers import DIABETES, PATIENT, ROOT, as_csv, command, listed

MODEL = load("diabetes")


def codes(model, X, y):
    return [finding["code"] for finding in evaluate(model, X, labels=y)["findings"]]


@pytest.mark.parametrize("rows", [400, 2000, 30_000])
def test_a_model_that_fits_raises_no_alarm(rows):
    assert [codes(MODEL, *simulate(rows, seed)) for seed in range(1, 6)] == [[]] * 5


def test_each_finding():
    X, y = simulate(2000, seed=1)
    assert codes(MODEL, X[:60], y[:60]) == ["few_events"]
    assert codes(MODEL, X, 1 - y) == ["labels_reversed"]
    assert codes(MODEL, *simulate(2000, 1, prevalence=0.08))[:2] == [
        "miscalibrated",
        "no_net_benefit",
    ]
    assert codes(MODEL, *simulate(2000, 1, prevalence=0.6))[0] == "miscalibrated"
    steep = np.random.default_rng(0).random(2000) < expit(2 * MODEL.estimator.log_odds(X) + 0.4)
    timid = evaluate(MODEL, X, labels=steep)
    assert "--method slope" in timid["next_command"]
    assert "too close to the average" in str(timid["findings"])
    shuffled = evaluate(MODEL, X, labels=np.random.default_rng(0).permutation(y))
    assert (
        shuffled["next_command"],
        "cannot tell these patients apart" in shuffled["verdict"],
    ) == (None, True)


def test_following_the_advice_mends_reversed_labels(tmp_path, capsys):
    X, y = simulate(500, seed=1)
    path = tmp_path / "my rows.csv"
    path.write_text(
        as_csv(
            [
                [*DIABETES.names, "ill"],
                *([*row, 1 - n] for row, n in zip(listed(X), y, strict=True)),
            ]
        )
    )
    advice = re.search(
        "Next: medpredict (.*)",
        command(capsys, "evaluate", "diabetes", path, "--label-column", "ill")[1],
    )
    assert command(capsys, *shlex.split(advice[1]))[1].startswith("The model fits")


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
    assert page.count("&lt;img") == 3
    assert not re.search(r"<img|<script|https?:|MRN-77|33\.4567", page)
    assert page.count('role="img"') == 3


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
    assert after.startswith("The model fits these patients.")
    with launch(shlex.split(serve.replace("8001", "{port}")), cwd=tmp_path) as server:
        answer = server.client.post("/predict/diabetes", json=PATIENT).json()
    assert answer["model_version"] == load("diabetes", tmp_path / "my-models").version
    assert answer["probability"] < MODEL.predict(PATIENT).probability[0] - 0.2
