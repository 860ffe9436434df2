"""An evaluation recognises the rows that a model has seen."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from medpredict import evaluate, recalibrate, train
from medpredict.bundled.simulate import simulate
from medpredict.task.definition import Task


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


def test_a_coarse_model_knows_its_files_and_no_others(tmp_path):
    features = {name: {"levels": ["no", "yes"]} for name in ("fever", "cough")}
    task = Task.from_dict({"name": "flu", "labels": ["well", "ill"], "features": features})
    for seed in range(3):
        rng = np.random.default_rng(seed)
        signs = rng.random((3000, 2)) < 0.4
        frame = pd.DataFrame(np.where(signs, "yes", "no"), columns=[*features])
        frame["outcome"] = (rng.random(3000) < expit(signs @ [2, 1.5] - 2)) * 1
        frame.to_csv(tmp_path / f"{seed}.csv", index=False)
    model = recalibrate(train(task, tmp_path / "0.csv"), tmp_path / "1.csv")
    results = [evaluate(model, tmp_path / f"{seed}.csv") for seed in range(3)]
    uses = [[each["use"] for each in result["overlap"]] for result in results]
    assert uses == [["trained"], ["recalibrated"], []]
