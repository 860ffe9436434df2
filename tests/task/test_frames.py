"""`predict`, `evaluate`, `recalibrate` and `train` read rows in memory in one way."""

from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from medpredict import InputError, evaluate, load, recalibrate, save, train
from medpredict.bundled.simulate import simulate
from medpredict.task.feature import Feature
from medpredict.task.frames import read_column
from tests.evaluation.cohorts import ESTIMATOR, MODEL, TASK, cohort
from tests.helpers import DIABETES, PATIENT, in_process

FOREST = load("diabetes")
X, y = simulate(400, seed=3)
FRAME = pd.DataFrame(X, columns=DIABETES.names)


def auc(*rows, **options):
    return evaluate(FOREST, *rows, **options)["figures"]["auc"]["value"]


def with_levels(*levels, **keys):
    """The second level adds 1 to the log-odds."""
    effects = [np.empty(0), np.array([0.0, 1.0]), np.empty(0)]
    task = TASK.with_feature("sex", levels=levels, **keys)
    return replace(
        MODEL, task=task, estimator=replace(ESTIMATOR, level_effects=effects), examples={}
    )


def test_labels_follow_the_index():
    expected = pytest.approx(roc_auc_score(y, FOREST.predict(X).probability), abs=1e-6)
    by_age, labels = FRAME.sort_values("age"), pd.Series(y)
    assert auc(by_age, labels=labels) == auc(by_age, labels=y[by_age.index]) == expected
    assert auc(FRAME, labels=labels.to_frame()) == expected
    assert recalibrate(FOREST, by_age, labels=labels).calibration == pytest.approx(
        recalibrate(FOREST, X, labels=y).calibration
    )
    with pytest.raises(InputError, match="index does not match"):
        auc(FRAME, labels=labels.set_axis(labels.index + 1000))
    visits = FRAME.assign(outcome=y).set_index(pd.Index(np.arange(400) // 2, name="patient_id"))
    assert evaluate(FOREST, visits)["patients"] == 200


def test_masked_values_are_not_measured():
    mask = np.zeros(X.shape, bool)
    mask[::2, 5] = True
    masked, blanked = np.ma.array(X, mask=mask), np.where(mask, np.nan, X)
    assert auc(masked, labels=y) == auc(blanked, labels=y) != auc(X, labels=y)
    assert (
        recalibrate(FOREST, masked, labels=y).version
        == recalibrate(FOREST, blanked, labels=y).version
    )
    assert evaluate(FOREST, X, labels=np.ma.array(y, mask=np.arange(400) < 7))["rows"] == 393


def test_none_is_never_the_level_that_is_called_na():
    model = with_levels("EU", "NA", optional=True)
    rows = cohort(300).assign(sex=["EU", "NA", None] * 100)
    risk = model.predict(rows).probability
    assert model.predict(rows).missing[2][0] == "sex"
    assert evaluate(model, rows)["mean_probability"] == pytest.approx(risk.mean(), abs=1e-6)


@pytest.mark.parametrize(
    ("levels", "values"),
    [
        (("0", "1"), [False, True]),
        (("0", "1"), [np.False_, np.True_]),
        (("0", "1"), [0.0, 1.0]),
        (("0", "1"), ["0.0", "1.00"]),
        (("false", "true"), [0, 1]),
        (("No", "Yes"), [False, True]),
        (("A", "B"), ["\uff21", "\uff42"]),
    ],
)
def test_other_ways_to_write_a_level(levels, values, tmp_path):
    model, rows = with_levels(*levels), {"marker": [0, 0], "sex": values}
    expected = pytest.approx([0.5, 0.7310585786])
    for frame in (pd.DataFrame(rows), pl.DataFrame(rows, strict=False)):
        assert model.predict(frame).probability == expected
    save(model, tmp_path / "sepsis.joblib")
    with in_process(model_dir=tmp_path) as client:
        text = pd.DataFrame(rows).to_csv(index=False)
        reply = client.post(
            "/predict/sepsis/file", content=text, headers={"Accept": "application/json"}
        )
        assert [row["probability"] for row in reply.json()["predictions"]] == expected
        if type(values[0]) is bool:
            inputs = [
                {"name": "marker", "shape": [2], "datatype": "FP64", "data": [0, 0]},
                {"name": "sex", "shape": [2], "datatype": "BOOL", "data": values},
            ]
            reply = client.post("/v2/models/sepsis/infer", json={"inputs": inputs})
            assert reply.json()["outputs"][1]["data"][1::2] == expected


def test_1_is_not_taken_for_yes_since_many_files_code_no_as_1():
    with pytest.raises(InputError, match="one of no, yes"):
        with_levels("no", "yes").predict({"marker": 0, "sex": 1})


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        (X.astype(str), "pregnancies must be .*, not text"),
        (FRAME.assign(age=pd.to_timedelta(FRAME.age, "D")), "not a timedelta"),
        (FRAME.assign(age=pd.Timestamp("2020-01-01")), "not a datetime"),
        (FRAME.assign(bmi=True), "not a bool"),
        (FRAME.assign(age=Decimal("NaN")), "age is required"),
        (FRAME.assign(age=np.inf), "age must be a number from"),
        (object(), "Give a dict"),
    ],
)
def test_each_function_gives_the_true_reason(rows, reason):
    for read in (evaluate, recalibrate):
        with pytest.raises(InputError, match=reason):
            read(FOREST, rows, labels=y)
    with pytest.raises(InputError, match=reason):
        train("diabetes", rows, labels=y)
    with pytest.raises(InputError, match=reason):
        FOREST.predict(rows)


def test_another_librarys_model_is_refused_by_name():
    with pytest.raises(InputError, match="not a LogisticRegression"):
        evaluate(LogisticRegression(), X, labels=y)


def test_with_partial_a_bad_row_fails_alone():
    rows = [PATIENT | {"age": 500}, PATIENT | {"glucose": 210}, PATIENT | {"agee": 3}, PATIENT]
    result, good = FOREST.predict(rows, True, partial=True), FOREST.predict(rows[1::2], True)
    assert list(result.errors) == [0, 2]
    assert result.errors[0].startswith("age must be")
    assert np.isnan(result.probability[::2]).all()
    assert np.isnan(result.explanation.contributions[::2]).all()
    assert result.prediction.tolist() == ["", "diabetes", "", "diabetes"]
    assert result.records[1::2] == good.records
    assert result.records[2] == {"error": result.errors[2]}
    assert len(FOREST.predict(FRAME[:3].assign(age=-1), True, partial=True).errors) == 3
    assert FOREST.predict(FRAME[:0], partial=True).probability.shape == (0,)


def test_a_category_is_read_alike_from_every_type_of_series():
    feature = Feature(name="ward", levels=("a", "b"), optional=True, missing_codes=("nk",))
    values = ["b", None, "A", "nk", "c", "b"]
    series = [pd.Series(values, dtype=kind) for kind in (object, "str", "string", "category")]
    series += [pl.Series(values), pl.Series(values, dtype=pl.Categorical), np.array(values)]
    for column in series:
        np.testing.assert_array_equal(
            read_column(feature, column), [1, np.nan, 0, np.nan, np.inf, 1]
        )


def test_empty_text_in_a_category_is_a_missing_value():
    feature = Feature(name="work", levels=("paid", "unpaid"), optional=True)
    column = pd.Series(["unpaid", "", None])
    assert np.array_equal(read_column(feature, column), [1, np.nan, np.nan], equal_nan=True)
