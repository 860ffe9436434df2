"""Building from an equation, against Python's own arithmetic and published examples."""

import json
import math
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from medpredict import InputError, build, save
from medpredict.task.toml_file import parse_task
from scripts.fuzz import fuzz_expressions
from tests.helpers import ROOT, from_csv, in_process, run

FRAMINGHAM = ROOT / "docs/examples/framingham.toml"


PUBLISHED = [FRAMINGHAM, *sorted(Path(__file__).with_name("published").iterdir())]


EVERY_FEATURE = "0 * (x + z + stage + (kind == 'a'))"


TASK = """
name = "made-up"
labels = ["no", "yes"]
threshold = 0.5
[features]
x = {range = [-5, 5]}
z = {range = [0, 9], optional = true, if_missing = 4}
stage = {levels = [2, 5, 7]}
kind = {levels = ["a", "B"]}
[examples]
one = {x = 1, z = 2, stage = 5, kind = "B"}
[expected_risks]
one = %s
[equation]
"""


def made(expression, expected=None):
    """A model whose log-odds are the expression."""
    text = f'{TASK}log_odds = """{expression} + {EVERY_FEATURE}"""'
    if expected is None:
        task = parse_task(text % 0.5)
        expected = f"{task.formula.predict(task.example_rows(['one']))[0]:.9f}"
    return build(parse_task(text % expected))


@pytest.mark.parametrize("path", PUBLISHED, ids=lambda path: path.stem)
def test_a_published_equation_gives_its_published_examples(path):
    model = build(path)
    assert "performance" not in model.card
    for title, risk in model.task.expected_risks.items():
        given = model.predict(model.examples[title]).probability[0]
        assert f"{given:.{len(risk) - 2}f}" == risk


def test_a_mistyped_coefficient_is_refused_and_an_unchecked_one_is_named(caplog):
    text = FRAMINGHAM.read_text()
    with pytest.raises(InputError, match=r"A smoker of 61: the model gives 0\.129.*not 0\.1048"):
        build(parse_task(text.replace("2.32888", "2.38288")))
    assert "by eye" not in str(build(FRAMINGHAM).card)
    [note] = caplog.messages
    assert "2.82263 (women), 0.69154 (women), 1.93303 (men) and 0.65451 (men)." in note


def test_a_trailing_zero_counts_as_a_digit():
    assert made("0.1", "0.5").threshold == 0.5
    with pytest.raises(InputError, match=r"not 0\.50"):
        made("0.1", "0.50")


@pytest.mark.parametrize(
    "expression",
    [
        "-x ** 2 / 7 + +z - 2 ** -x / 9",
        "log(z + 1) - log10(z + 1) + exp(x / 5) - sqrt(z) + abs(x)",
        "min(x, z, 1) - max(x, 0) ** 3 / 50",
        "(0 < x <= 2) + (z != 3) + (x >= z) - (not x > 1)",
        "(x > 0 and z > 4 and stage == 7) - (x > 3 or kind != 'a')",
        "(0.3 * stage if kind == 'B' else -1 if x < 0 else x)",
    ],
)
def test_an_expression_means_what_it_does_in_python(expression):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.integers(-5, 6, 200), "z": rng.integers(10, size=200)})
    rows = rows.assign(stage=rng.choice([2, 5, 7], 200), kind=rng.choice(["a", "B"], 200))
    patients = rows.to_dict("records")
    oracle = [1 / (1 + math.exp(-eval(expression, dict(vars(math)), row))) for row in patients]
    assert made(expression).predict(patients).probability == pytest.approx(oracle, rel=1e-12)


def test_a_missing_value_gets_its_stand_in_and_can_be_tested_for():
    result = made("z - 3 * missing(z)").predict({"x": 0, "stage": 2, "kind": "a"})
    assert (result.probability[0], result.missing) == (
        pytest.approx(1 / (1 + math.exp(-1))),
        [["z"]],
    )


def test_a_missing_value_is_never_read_as_false():
    text = TASK.replace(", if_missing = 4", "") % 0.5
    with pytest.raises(InputError, match=r"features\.z\.optional: the equation has no risk"):
        build(parse_task(text + "log_odds = \"(z > 3) + 0 * (x + stage + (kind == 'a'))\""))


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("__import__('os').system('true')", "at character 1, .* cannot contain this"),
        ("x.real", "cannot contain this"),
        ("[x for x in z]", "cannot contain this"),
        ("1 +\n 2 * weight", "at character 6 of line 2, 'weight': it is not a feature"),
        ("ln(x)", "log is the natural one"),
        ("(x ^ 2)", r"with \*\*"),
        ("0,5 * x", "Write decimals with a point"),
        ("2 x", "cannot be read"),
        ("kind * 2", "compare a category with a level"),
        ("(kind == 'c')", "the levels of kind are a and B"),
        ("(stage == 3)", "the levels of stage are"),
        ("1+" * 4000 + "1", "Split it"),
        ("1+" * 6000 + "1", "10,000 characters"),
    ],
    ids=lambda text: text[:20],
)
def test_an_error_names_the_step_and_the_place(expression, message):
    with pytest.raises(InputError, match=f"^equation.log_odds: .*{message}"):
        made(expression, "0.5")


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (f'lost = "x"\nlog_odds = "{EVERY_FEATURE}"', "lost: no later step uses it"),
        ('log_odds = "x + z + stage"', "no step uses the feature kind"),
        (f'score = "{EVERY_FEATURE}"', "must be called risk or log_odds"),
    ],
)
def test_a_forgotten_term_is_refused(steps, message):
    with pytest.raises(InputError, match=message):
        parse_task(TASK % 0.5 + steps)


def test_damaged_expressions_raise_only_our_errors():
    assert set(fuzz_expressions(0, 300)) == {"read", "refused"}


def test_a_division_by_zero_is_not_infinity_even_where_that_would_give_a_risk():
    row = {"x": 0, "z": 2, "stage": 5, "kind": "a"}
    assert list(made("min(1 / x, 2)").predict([row], partial=True).errors) == [0]


def test_a_row_with_no_probability_fails_by_itself(tmp_path):
    model = made("log(z) / 4 + 1 / x")
    save(model, tmp_path / "made-up.joblib")
    usual = {"x": 1, "z": 2, "stage": 5, "kind": "a"}
    rows = [usual, usual | {"z": 0}, usual | {"x": 0}, usual]
    reasons = [f"The model gives no probability for this {x} with the other values." for x in "ZX"]
    expected = [None, *reasons, None]
    assert model.predict(rows, partial=True).errors == dict(enumerate(reasons, 1))

    pd.DataFrame(rows).to_csv(tmp_path / "rows.csv", index=False)
    text = run("score", "made-up", tmp_path / "rows.csv", "--model-dir", tmp_path).stdout
    assert [row["error"] or None for row in from_csv(text)] == expected
    with in_process(model_dir=tmp_path) as client:
        answers = client.post("/predict/made-up/batch?partial=true", json=rows).json()
        assert [each.get("error") for each in answers["predictions"]] == expected
        assert client.post("/predict/made-up", json=rows[1]).status_code == 422
        curve = client.post("/predict/made-up/what-if", json=usual).json()["curves"]["z"]
        assert (curve["values"][0] > 0, None in curve["probability"]) == (True, False)
        assert "NaN" not in json.dumps(client.post("/predict/made-up?explain=1", json=usual).json())


def test_explanations_are_the_shapley_values_where_features_interact_in_pairs():
    model = made("x * z / 9 + stage * (kind == 'a') / 3 + x ** 2 / 9")
    row, start = np.array([3.0, 7, 2, 1]), model.estimator.reference
    shapley = np.zeros(4)
    for order in permutations(range(4)):
        walk = [np.where(np.isin(range(4), order[:step]), row, start) for step in range(5)]
        shapley[list(order)] += np.diff(model.estimator.log_odds(np.array(walk))) / 24
    explanation = model.predict_matrix(row[None], explain=True).explanation
    assert explanation.contributions[0] == pytest.approx(shapley)


def test_a_diagnostic_level_does_not_hide_that_a_row_has_no_probability(tmp_path):
    text = TASK.replace("[-5, 5]", "[-5, 5], diagnostic_from = 3") % 0.2
    model = build(parse_task(f'{text}risk = "x / 5 + (z > 8) + {EVERY_FEATURE}"'))
    save(model, tmp_path / "made-up.joblib")
    patient = {"x": 4, "z": 9, "stage": "5", "kind": "a"}
    with in_process(model_dir=tmp_path) as client:
        assert client.post("/predict/made-up", json=patient).status_code == 422
        assert client.post("/predict/made-up/batch", json=[patient]).status_code == 422
        assert client.post("/predict/made-up", json=patient | {"z": 1}).json()["probability"] == 1
