"""A card's odds ratios, against statsmodels."""

import numpy as np
import pytest
import statsmodels.formula.api as smf

from medpredict import evaluate, report, train
from medpredict.task.toml_file import parse_task
from tests.training.cohorts import HEART, cohort


def test_odds_ratios_agree_with_maximum_likelihood():
    rows = cohort(3000).dropna(subset="smoking")
    model = train(parse_task(HEART), rows, options={"c": 1e6})
    fit = smf.logit("CHD ~ Age + smoking + C(stage)", rows).fit(disp=0)
    age = next(each for each in model.card["odds_ratios"] if each["feature"] == "age")
    expected = np.exp(
        (age["value"] - age["against"]) * np.array([fit.params.Age, *fit.conf_int().loc["Age"]])
    )
    assert f"<td>{age['odds_ratio']['value']:.3g}</td>" in report(evaluate(model, rows), model.card)
    assert age["odds_ratio"]["value"] == pytest.approx(expected[0], rel=0.02)
    assert [age["odds_ratio"][end] for end in ("low", "high")] == pytest.approx(
        expected[1:], rel=0.04
    )
