"""Each rule of the verdict at its boundary, on samples whose counts are set exactly."""

import re

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import norm

from medpredict.evaluation.groups import Group
from medpredict.evaluation.verdict import Study, conclude
from medpredict.stats.censoring import Censoring
from medpredict.stats.figures import cautious_auc
from medpredict.stats.sample import Sample
from tests.evaluation.cohorts import constant

LOG_ODDS = -1 + 1.3 * norm.ppf((np.arange(20) + 0.5) / 20)


def exact(rows, truth=expit, log_odds=LOG_ODDS):
    """At each risk, as nearly as can be, the share of cases is the true one."""
    z = np.repeat(log_odds, rows // len(log_odds))
    cases = np.diff(np.round(np.cumsum(truth(z))), prepend=0)
    return Sample.of(expit(z), cases.astype(int))


def scaled(factor):
    return lambda z: np.minimum(factor * expit(z), 1)


def sloped(slope):
    """With the mean risk kept."""
    shifts = np.linspace(-1, 1, 2001)
    means = expit(slope * LOG_ODDS + shifts[:, None]).mean(axis=1)
    shift = shifts[np.abs(means - expit(LOG_ODDS).mean()).argmin()]
    return lambda z: expit(slope * z + shift)


def found(sample, threshold=0.3, groups=()):
    findings = Study(sample, threshold, unasked=groups).findings()
    return {code: message for code, message in findings.items() if code != "design_unclear"}


@pytest.mark.parametrize(
    ("rows", "truth", "codes"),
    [
        (1000, expit, ""),
        (400, expit, "imprecise"),
        (300, expit, "few_events imprecise"),
        (8000, scaled(1.04), ""),
        (8000, scaled(1.08), "slightly_miscalibrated"),
        (8000, scaled(0.93), "slightly_miscalibrated"),
        (2000, scaled(1.07), ""),
        (4000, scaled(1.12), "slightly_miscalibrated imprecise"),
        (4000, scaled(1.16), "miscalibrated"),
        (4000, scaled(0.85), "miscalibrated"),
        (4000, sloped(0.92), ""),
        (8000, sloped(0.88), "slightly_miscalibrated"),
        (8000, sloped(1.14), "slightly_miscalibrated"),
        (4000, sloped(0.8), "slightly_miscalibrated imprecise"),
        (4000, sloped(1.25), "slightly_miscalibrated imprecise"),
        (4000, sloped(0.72), "miscalibrated"),
        (4000, sloped(1.37), "miscalibrated"),
    ],
)
def test_the_tolerances(rows, truth, codes):
    assert set(found(exact(rows, truth))) == set(codes.split())


def test_the_messages_give_the_figures_and_their_direction():
    assert found(exact(4000, scaled(1.16)))["miscalibrated"] == (
        "The model understates the risk: it predicts 31.8% on average, and 37.0% of 4,000 "
        "patients had the outcome (observed/expected 1.16, 95% interval 1.12 to 1.20)."
    )
    assert "overstates" in found(exact(4000, scaled(0.85)))["miscalibrated"]
    assert (
        "too extreme (calibration slope 0.72," in found(exact(4000, sloped(0.72)))["miscalibrated"]
    )
    assert "not spread widely" in found(exact(4000, sloped(1.37)))["miscalibrated"]
    few = found(exact(300))
    assert few["few_events"].startswith("Patients with the outcome: 96. Without it: 204.")
    assert "lie from 0.8 to 1.25" in few["imprecise"]
    assert re.search(r"Here, the calibration slope is 1\.0\d, 95% interval 0\.7", few["imprecise"])
    assert "the calibration slope is unknown" in found(constant(0.3, 3, 10))["imprecise"]


def test_an_interval_is_never_rounded_onto_the_bound_that_it_fails():
    samples = [exact(rows, sloped(0.95)) for rows in range(700, 1100, 20)]
    messages = [found(sample).get("imprecise", "") for sample in samples]
    lows = re.findall(r"slope is [\d.]+, 95% interval ([\d.]+)", " ".join(messages))
    assert 0.795 < max(map(float, lows)) < 0.8


def test_a_share_is_called_weighted_only_if_its_rows_differ_in_weight():
    sample = exact(4000, scaled(1.5))
    for censored_rows, is_weighted in ((0, False), (400, True)):
        is_censored = (np.arange(4000) < censored_rows) & ~sample.is_case
        censoring = Censoring(np.where(is_censored, 0.5, 1), is_censored, np.zeros(4000, int))
        message = found(sample.censored(censoring))["miscalibrated"]
        assert ("(weighted)" in message) == is_weighted


@pytest.mark.parametrize("rows", [40, 400])
def test_the_patients_that_would_show_a_fit(rows):
    """For the slope's interval to stay above 0.8 nine times in ten, by its Fisher information."""
    design = np.column_stack([np.ones(20), LOG_ODDS])
    information = design.T * (expit(LOG_ODDS) * expit(-LOG_ODDS) / 20) @ design
    needed = np.linalg.inv(information)[1, 1] * ((1.96 + 1.28) / 0.2) ** 2
    message = found(exact(rows))["imprecise"]
    asked = re.search(r"If the risks are right, about ([\d,]+00) patients", message)[1]
    assert int(asked.replace(",", "")) == pytest.approx(needed, rel=0.08)


@pytest.mark.parametrize("truth", [scaled(1.12), sloped(0.84)])
def test_the_patients_that_would_settle_a_figure_near_its_tolerance(truth):
    message = found(exact(3000, truth))["imprecise"]
    asked = int(re.search(r"It may take about ([\d,]+) patients", message)[1].replace(",", ""))
    assert "imprecise" not in found(exact(asked, truth))
    assert "imprecise" in found(exact(asked // 5, truth))


def test_ranking():
    def codes(spread, rows=8000, truth=expit):
        return list(found(exact(rows, truth, -1 + spread * (LOG_ODDS + 1) / 1.3), threshold=0))

    assert codes(0.25) == ["poor_ranking"]
    assert codes(0.36) == ["imprecise"]
    assert "The AUC may be below 0.6" in found(exact(8000, expit, LOG_ODDS * 0.28))["imprecise"]
    assert codes(1, truth=lambda z: expit(-z)) == ["labels_reversed"]
    assert codes(1, truth=lambda z: expit(-1 - z / 6))[0] == "poor_ranking"
    # Two cases that both rank low are no proof of anything.
    sample = Sample.of(np.linspace(0.01, 0.05, 50), np.isin(np.arange(50), [8, 12]).astype(int))
    assert cautious_auc(sample).high - 19 / 96 == pytest.approx(
        1.96 * (51 / (12 * 2 * 48)) ** 0.5, abs=1e-3
    )
    assert set(found(sample)) == {"few_events", "imprecise"}


def test_a_miscalibrated_range_of_risk():
    def distorted(up, down, at=(12, 8)):
        def truth(z):
            factors = np.select([z == LOG_ODDS[at[0]], z == LOG_ODDS[at[1]]], [up, down], 1)
            return factors * expit(z)

        pairs = np.repeat(LOG_ODDS[::2], 2)
        return exact(10_000, truth, pairs)

    high, low = expit(LOG_ODDS[[12, 8]])
    assert found(distorted(1.3, 0.6))["miscalibrated"] == (
        f"Where it predicts about {high:.1%}, {1.3 * high:.1%} of 1,000 patients had the outcome. "
        f"Where it predicts about {low:.1%}, {0.6 * low:.1%} of 1,000 patients had the outcome."
    )
    assert found(distorted(1.2, 0.85)) == {}
    assert "miscalibrated" not in found(distorted(1, 0.05, at=(12, 0)))  # It is under 3 points.


def test_groups():
    def with_group(factor, rows, rest=1.0, copies=1, code="subgroup_miscalibrated"):
        part, others = exact(rows, scaled(factor)), exact(20_000, scaled(rest))
        sample = Sample.of(
            *(np.append(getattr(part, a), getattr(others, a)) for a in ("risk", "outcome"))
        )
        groups = [Group("ward", "A", np.arange(rows))] * copies
        return found(sample, groups=groups).get(code, "")

    assert with_group(0.7, 400) == (
        "Where ward is A, it predicts 31.8%, and 22.2% of 400 patients had the outcome."
    )
    assert not with_group(0.7, 80)  # It is large, but not significant.
    assert not with_group(0.87, 1000)  # It is significant, but not large.
    assert with_group(0.84, 3000)  # It is significantly beyond 1.1.
    assert with_group(0.7, 140)
    assert not with_group(0.7, 140, copies=20)  # Among many checks, that could be chance.
    assert with_group(0.7, 400, copies=4).endswith("In all, 4 groups are miscalibrated.")
    assert with_group(0.7, 400, copies=4).count("Where") == 3
    assert not with_group(0.6, 1000, rest=0.6)  # Recalibration would fix it.
    assert not with_group(0.75, 1000, rest=0.45)  # It would then be off the other way.
    assert with_group(0.3, 1000, rest=0.6)
    assert with_group(0.7, 140, copies=20, code="subgroup_doubtful").endswith(
        "of 140 patients had the outcome. Among 20 groups, that could be chance."
    )


def test_harm_needs_evidence_on_the_rows_that_the_threshold_decides():
    def harm(flagged_cases, spared_cases, threshold=0.3):
        outcome = np.append(np.arange(200) < flagged_cases, np.arange(200) < spared_cases)
        sample = Sample.of(np.repeat([0.3, 0.1], 200), outcome.astype(int))
        return found(sample, threshold).get("no_net_benefit", "")

    assert not harm(46, 20)
    assert f"treating nobody: its net benefit is lower by {(160 * 3 / 7 - 40) / 400:.2g}," in harm(
        40, 20
    )
    assert not harm(150, 74)
    assert (
        f"treating everyone: its net benefit is lower by {(80 - 120 * 3 / 7) / 400:.2g},"
        in harm(150, 80)
    )
    assert not harm(40, 20, threshold=0)
    assert not harm(40, 20, threshold=1)


@pytest.mark.parametrize(
    ("codes", "kept", "conclusion", "words"),
    [
        ("", "", "fits", "The model fits these patients."),
        ("shifted few_events", "few_events shifted", "inconclusive", "too few"),
        ("slightly_miscalibrated", None, "fits", "slightly miscalibrated"),
        ("slightly_miscalibrated imprecise", None, "inconclusive", "by how much"),
        ("miscalibrated design_unclear", None, "does_not_fit", "a case-control sample"),
        ("poor_ranking miscalibrated design_unclear", None, "does_not_fit", "discriminates poorly"),
        ("rows_excluded miscalibrated shifted", "rows_excluded shifted", "not_valid", "left out"),
        (
            "training_overlap miscalibrated few_events",
            "training_overlap miscalibrated",
            "not_valid",
            "seen some",
        ),
    ],
)
def test_the_conclusion_follows_from_the_findings(codes, kept, conclusion, words):
    judged = conclude({code: code.upper() for code in codes.split()})
    expected = (codes if kept is None else kept).split()
    assert judged["findings"] == [{"code": code, "message": code.upper()} for code in expected]
    assert (judged["conclusion"], words in judged["verdict"]) == (conclusion, True)


@pytest.mark.parametrize("flip", [False, True])
def test_a_group_whose_gap_is_tiny_beside_the_prevalence_is_no_fault(flip):
    risk = np.repeat([0.01, 0.5], 40_000)
    y = np.concatenate([np.arange(40_000) < 400, np.arange(40_000) % 2])
    sample = Sample.of(1 - risk, 1 - y) if flip else Sample.of(risk, y)
    groups = [Group("ward", "a", np.arange(20_000))]
    assert "subgroup_miscalibrated" not in found(sample, 0, groups)


def test_a_model_that_flags_nobody_can_be_worse_than_treating_everyone():
    message = found(constant(0.1, 93, 200))["no_net_benefit"]
    assert "At the threshold of 30%, acting on the model is worse than treating everyone" in message


@pytest.mark.parametrize(("cases", "is_few"), [(99, True), (100, False)])
def test_a_hundred_events_are_enough(cases, is_few):
    assert ("few_events" in found(constant(0.25, cases, 400))) == is_few
