"""How an evaluation reads the labels and the patients' ids."""

import numpy as np
import pytest

from medpredict import InputError, evaluate
from tests.evaluation.cohorts import (
    MODEL,
    cohort,
)
from tests.evaluation.test_verdicts import CASES, EVERY, FIT, with_visits


@pytest.mark.parametrize("codes", [(44054006, 44054011), (10**17 + 1, 10**17 + 2)])
def test_codes_are_compared_exactly(codes):
    frame = cohort(500)
    coded = frame.assign(outcome=[str(codes[label]) for label in frame.outcome])
    assert evaluate(MODEL, coded, positive_label=codes[1])["positive_rows"] == frame.outcome.sum()


def test_a_third_label_is_a_question_unless_it_is_a_slip():
    frame = cohort(1000).replace({"outcome": {0: "alive", 1: "died"}})
    frame.loc[:4, "outcome"] = "pending"
    assert evaluate(MODEL, frame, positive_label="died")["rows"] == 995
    frame.loc[:599, "outcome"] = "pending"
    with pytest.raises(InputError, match="negative_label"):
        evaluate(MODEL, frame, positive_label="died")
    result = evaluate(MODEL, frame, positive_label="died", negative_label="alive")
    assert (result["conclusion"], result["rows"]) == ("not_valid", 400)


def test_several_spellings_of_each_label():
    frame = CASES["another spelling"][0]
    coding = evaluate(MODEL, frame, positive_label="T2DM", negative_label=0)["outcome"]
    assert coding["positive"] == ["T2DM"]
    with pytest.raises(InputError, match="which mean well"):
        evaluate(MODEL, frame, positive_label="T2DM")
    result = evaluate(MODEL, frame, positive_label=["T2DM", 1])
    assert result["figures"] == evaluate(MODEL, FIT)["figures"]
    assert result["outcome"] == {"column": "outcome", "positive": ["1", "T2DM"], "negative": ["0"]}
    spanish = cohort(500, centre=-4).replace({"outcome": {0: "No", 1: "Sí"}})
    with pytest.raises(InputError, match="Say which value means ill"):
        evaluate(MODEL, spanish)
    assert evaluate(MODEL, spanish, positive_label="sí")["outcome"]["negative"] == ["No"]


def test_unknown_labels_may_mean_that_another_column_is_the_outcome():
    rows = cohort(200).rename(columns={"outcome": "dm_5y"})
    rows["class"] = np.resize(["inpatient", "outpatient"], 200)
    with pytest.raises(InputError, match=r"another column holds the outcome.*label_column"):
        evaluate(MODEL, rows)


def test_the_patient_is_found_by_name_and_by_values():
    def patients(frame, **options):
        result = evaluate(MODEL, frame, **options)
        return result["patient_column"], result["patients"]

    visits = with_visits(60, 5)
    assert patients(visits.assign(record_id=range(300))) == ("patient_nbr", 60)
    assert patients(visits, group_column="") == (None, 300)
    for name in ("patient", "Subject ID", "RANDID", "id"):
        assert patients(visits.rename(columns={"patient_nbr": name})) == (name, 60)
    assert patients(visits.rename(columns={"patient_nbr": "who"}), group_column="who") == (
        "who",
        60,
    )
    assert patients(FIT.assign(admission_type_id=EVERY % 6, patient=EVERY % 2)) == (None, 3000)
