import numpy as np
import pytest
from scipy import stats

from medpredict import load
from medpredict.bundled.simulate import simulate
from medpredict.model.profile import Profile
from medpredict.model.shifts import _compare_ranks, _compare_shares
from medpredict.task.definition import Task
from medpredict.task.feature import Feature

# Ten normal features, ten skewed ones that are often missing, five counts and five categories.
TASK = Task(
    name="wide",
    labels=("no", "yes"),
    features=(
        *(Feature(name=f"n{at}", range=(-99, 99)) for at in range(10)),
        *(Feature(name=f"s{at}", range=(0, 1e9), optional=True) for at in range(10)),
        *(Feature(name=f"w{at}", range=(0, 99), whole=True) for at in range(5)),
        *(Feature(name=f"c{at}", levels=("a", "b", "c")) for at in range(5)),
    ),
)


def draw(rng, n):
    skewed = np.where(rng.random((n, 10)) < 0.2, np.nan, rng.lognormal(size=(n, 10)))
    levels = rng.choice(3, (n, 5), p=[0.8, 0.17, 0.03])
    return np.hstack([rng.normal(size=(n, 10)), skewed, rng.poisson(1.5, (n, 5)), levels])


def shifts(profile, X, task=TASK):
    return {shift["feature"]: shift for shift in profile.shifts(task, profile.count(X))}


@pytest.mark.parametrize(("rows", "files"), [(30, 300), (200, 300), (3000, 100), (100_000, 4)])
def test_under_5_percent_of_unshifted_files_get_any_alarm(rows, files):
    rng = np.random.default_rng(rows)
    alarms = [bool(shifts(Profile.of(TASK, draw(rng, 569)), draw(rng, rows))) for _ in range(files)]
    assert np.mean(alarms) < 0.05


def test_from_200_rows_half_a_standard_deviation_is_found():
    rng, found = np.random.default_rng(0), []
    for _ in range(200):
        X = draw(rng, 200)
        X[:, 0] -= 0.5
        profile = Profile.of(TASK, draw(rng, 569))
        shift = shifts(profile, X).get("n0", {})
        found.append(shift.get("kind") == "lower")
    assert np.mean(found) >= 0.95


def test_a_million_rows_do_not_make_a_small_shift_an_alarm():
    model = load("diabetes")
    X = np.tile(simulate(50_000, seed=1)[0], (20, 1)) + np.eye(8)[1] * 3
    assert shifts(model.profile, X, model.task) == {}


def test_each_kind_of_shift_in_words():
    rng = np.random.default_rng(0)
    profile, X = Profile.of(TASK, draw(rng, 2000)), draw(rng, 1000)
    X[:, 0] *= 3
    X[:, 10] = np.nan
    X[:, 20] += 2
    X[:400, 25] = 2
    found = {name: shift["message"] for name, shift in shifts(profile, X).items()}
    assert found.pop("n0") == "n0 has a different spread than in training."
    assert found.pop("s0").startswith("s0 is missing more often than in training: 100% of rows")
    assert found.pop("w0").startswith("w0 is higher than in training")
    assert found.pop("c0").startswith("c0 is c more often than in training: 42% of rows")
    assert found == {}


def test_the_medians_in_a_message_are_near_the_true_ones():
    model, X = load("diabetes"), simulate(1000, seed=1)[0]
    X[:, 1] = (X[:, 1] * 0.82).round()
    message = shifts(model.profile, X, model.task)["glucose"]["message"]
    now, then = (float(word.strip(",.")) for word in message.split()[-3::2])
    assert message.startswith("glucose is lower than in training: median about ")
    population = simulate(20_000, seed=0)[0]
    assert now == pytest.approx(np.median(X[:, 1]), abs=1.5)
    assert then == pytest.approx(np.median(population[:, 1]), abs=1.5)


def test_both_tests_agree_with_scipy():
    old, new = np.array([50, 120, 200, 90, 40]), np.array([30, 35, 50, 15, 5])
    old_values, new_values = np.repeat(range(5), old), np.repeat(range(5), new)
    ranks = stats.mannwhitneyu(old_values, new_values, use_continuity=False)
    assert _compare_ranks(old, new)[1] == pytest.approx(ranks.pvalue, rel=0.03)
    g_test = stats.chi2_contingency([old, new], lambda_="log-likelihood")
    assert _compare_shares(old, new)[1] == pytest.approx(g_test.pvalue, rel=0.15)
