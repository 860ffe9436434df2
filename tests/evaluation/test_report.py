"""The text around the figures: denominators, captions, tables and the HTML report."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from medpredict import evaluate, load, report, train
from medpredict.bundled.simulate import simulate
from medpredict.evaluation import wording
from tests.evaluation.cohorts import (
    FOLLOWED,
    MODEL,
    TASK,
    cases_and_controls,
    censored,
    cohort,
    findings,
    line,
)
from tests.helpers import DIABETES


def test_rows_are_called_patients_only_when_they_are():
    frame = cohort(900, line(1))
    assert "of the 900 patients" in wording.usefulness_note(evaluate(MODEL, frame))
    result = evaluate(MODEL, frame.assign(patient_id=np.arange(900) // 3))
    assert f"{(expit(frame.marker) >= 0.3).mean():.1%} of the 900 rows" in report(result)
    assert (
        f"{frame.outcome.mean():.1%} of 900 rows of 300 patients"
        in findings(result)["miscalibrated"]
    )


def test_the_verdict_states_the_horizon_and_weights_are_captioned():
    frame = censored(3000)
    result = evaluate(MODEL, frame, by="sex", **FOLLOWED)
    share = ((frame.t < 5) & (frame.outcome == 0)).mean()
    assert f"is 5, in the unit of the column 't', and {share:.1%} of the" in result["verdict"]
    assert result["verdict"].startswith("The model fits")
    assert wording.confusion_table(result)[0][0] == "Uncensored rows, unweighted"
    assert report(result).count("are weighted for censoring") == 3
    rows, prevalence = cases_and_controls(300, 700)
    assert "Rows, unweighted" in report(evaluate(MODEL, rows, prevalence=prevalence))


def test_the_table_of_patients_has_three_digits():
    frame = cohort(400).assign(marker=[2, 7, 32.5, 131.75, 400] * 80)
    assert evaluate(MODEL, frame)["characteristics"][0]["cohort"] == "32.5 (7 to 132)"


def test_the_report_stands_alone():
    model = train(TASK, cohort(2000, seed=2))
    frame = cohort(1000).rename(columns={"outcome": "died"}).assign(patient_id=np.arange(1000) // 2)
    frame.loc[:9, "sex"] = "x"
    result = evaluate(model, frame, label_column="died")
    page = report(result, model.card).replace("&#x27;", "'")
    used = frame[10:]
    flagged = model.predict(used[list(TASK.names)]).probability >= model.threshold
    is_male = used.sex == "male"
    first = used.groupby("patient_id").marker.first()
    low, median, high = first.quantile([0.25, 0.5, 0.75])
    for text in (
        result["date"],
        "the column 'died', with '1' for ill and '0' for well",
        "id is the column 'patient_id'",
        "Rows read</th><td>1,000<",
        "Sex must be one of female, male.</th><td>10<",
        "Rows in the figures</th><td>990<",
        "Patients in the figures</th><td>495<",
        f"Marker</th><td>{median:.3g} ({low:.3g} to {high:.3g})</td><td>about -1.",
        f"Sex: male</th><td>{is_male.sum()} ({is_male.mean():.0%})</td><td>",
        f"(not recorded)</th><td>{used.lactate.isna().sum()} (",
        f"it flags {flagged.mean():.1%} of",
        "A row may lack Lactate. Nothing is imputed",
        'aria-label="Observed/expected in each group"',
    ):
        assert text in page
    [males] = [group for group in result["checked_groups"] if group["group"] == "male"]
    rows = used[is_male]
    risk = model.predict(rows[["marker", "sex", "lactate"]]).probability
    assert males["observed_expected"]["value"] == pytest.approx(rows.died.sum() / risk.sum(), 1e-5)
    assert (males["patients"], males["positive_rows"]) == (
        rows.patient_id.nunique(),
        rows.died.sum(),
    )


def test_the_report_holds_no_row_and_users_text_stays_text():
    X, y = simulate(30, seed=4)
    markup = "<img src=x onerror=alert(1)>"
    frame = pd.DataFrame(X, columns=DIABETES.names).assign(
        outcome=y, id="MRN-77", **{markup: markup}
    )
    frame.loc[0, "bmi"] = 33.4567
    page = report(
        evaluate("diabetes", frame, by=markup) | {"cohort": markup}, load("diabetes").card
    )
    assert page.count("&lt;img") >= 3
    assert not re.search(r"<img|<script|https?:|MRN-77|33\.4567", page)
    assert page.count('role="img"') == 4
