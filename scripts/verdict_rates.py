"""Measure the verdict as a diagnostic test, and the coverage of the intervals, by simulation.

It prints the table of docs/methods.md. Each run checks 8 groups, and the quartiles of an age
that explains half of the spread in risk, as `--by age` would.
"""

import argparse
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import product
from typing import Any, Literal, NamedTuple

import numpy as np

from medpredict.evaluation import verdict
from medpredict.evaluation.groups import Group
from medpredict.ml.arrays import Floats, Ints
from medpredict.ml.solvers import shift_to_mean, sigmoid
from medpredict.stats.censoring import Censoring
from medpredict.stats.figures import figures_of
from medpredict.stats.sample import Sample

Design = Literal["cohort", "visits", "case-control", "censored"]
Fault = Literal["none", "slope", "mean", "group", "blind"]

SIZES = 20, 50, 100, 200, 400, 1000, 5000, 50_000
PREVALENCES = 0.02, 0.1, 0.3, 0.5
DESIGNS: tuple[Design, ...] = "cohort", "visits", "case-control", "censored"

_SPREAD = 1.3  # of the true log-odds, which gives an AUC of about 0.8
_VISITS = 5  # on average
_GROUP = 2000  # the rows of a group whose risks are too low
_CASES = 200  # in a group whose risks are no better than chance
_CENSORED = 0.4  # the share of patients who are censored before the horizon


class Study(NamedTuple):
    """A way to simulate validation studies. `fault` is what is wrong with the model, if anything.

    With "slope", the calibration slope is 0.65. With "mean", observed/expected is 1.4. With
    "group", it is 1.5 in one group. With "blind", half of the risks are no better than chance.
    """

    rows: int
    prevalence: float
    design: Design = "cohort"
    fault: Fault = "none"

    def draw(self, rng: np.random.Generator) -> Sample:
        """The true log-odds `z` are normal, and change little between a patient's visits."""
        patient = np.arange(self.rows)
        if self.design == "case-control":
            z, y = self._cases_and_controls(rng)
        else:
            if self.design == "visits":
                patient = np.sort(rng.integers(max(self.rows // _VISITS, 2), size=self.rows))
            of_patient, of_visit = rng.normal(size=self.rows)[patient], rng.normal(size=self.rows)
            z = _centre(self.prevalence) + _SPREAD * (0.96 * of_patient + 0.28 * of_visit)
            y = (rng.random(self.rows)[patient] < sigmoid(z)).astype(np.intp)
        if self.design == "censored":
            return self._censored(z, y, rng)
        given = self.prevalence if self.design == "case-control" else None
        return Sample.of(self._risk(z), y, patient, given)

    def _censored(self, z: Floats, y: Ints, rng: np.random.Generator) -> Sample:
        """Event times are uniform up to a horizon of 1, and 40% of the patients are censored."""
        ends = np.where(y, rng.random(self.rows), 1)
        censoring_times = rng.random(self.rows) * (1 - self.prevalence / 2) / _CENSORED
        is_censored = censoring_times < ends
        times = np.minimum(ends, censoring_times)
        censoring = Censoring(times, is_censored, np.zeros(self.rows, np.intp))
        risk = self._risk(z)
        return Sample.of(risk, y * ~is_censored).censored(censoring.by_risk(risk))

    def _cases_and_controls(self, rng: np.random.Generator) -> tuple[Floats, Ints]:
        """Equal numbers of each, with log-odds by inverse transform sampling on a grid."""
        scores = np.linspace(-6, 6, 4001)
        grid = _centre(self.prevalence) + _SPREAD * scores
        density = np.exp(-(scores**2) / 2)
        y = np.arange(self.rows) % 2
        z = np.empty(self.rows)
        for label, chance in enumerate((1 - sigmoid(grid), sigmoid(grid))):
            cumulative = np.cumsum(density * chance)
            z[y == label] = np.interp(rng.random(self.rows // 2) * cumulative[-1], cumulative, grid)
        return z, y

    def _risk(self, z: Floats) -> Floats:
        """What the model says of patients with these true log-odds."""
        if self.fault == "slope":
            return sigmoid(z / 0.65 + _shift(self.prevalence, 1 / 0.65, self.prevalence))
        if self.fault == "mean":
            return sigmoid(z + _shift(self.prevalence, 1, self.prevalence / 1.4))
        if self.fault == "blind":  # The first rows get low risks that say nothing.
            rng = np.random.default_rng(abs(hash(z[0])))
            chance = self.prevalence * rng.uniform(0.2, 0.9, len(z))
            return np.where(np.arange(self.rows) < self.rows // 2, chance, sigmoid(z))
        if self.fault == "group":  # The first rows are understated, and the others make up for it.
            too_low = self.prevalence / 1.5
            rest = self.prevalence + (self.prevalence - too_low) * _GROUP / (self.rows - _GROUP)
            shifts = [_shift(self.prevalence, 1, mean) for mean in (too_low, rest)]
            is_in_group = np.arange(self.rows) < _GROUP
            return sigmoid(z + np.where(is_in_group, *shifts))
        return sigmoid(z)

    def judge(self, runs: int, seed: int = 0) -> Counter[str]:
        """How often each conclusion and each finding comes up."""
        rng, counts = np.random.default_rng([seed, self.rows]), Counter[str]()
        while counts["runs"] < runs:
            sample = self.draw(rng)
            if sample.has_both_classes and sample.can_be_judged:
                asked, unasked = self._asked(sample, rng), self._groups(sample, rng)
                found = verdict.Study(sample, self.prevalence, asked, unasked).findings()
                counts.update(["runs", verdict.conclude(found)["conclusion"], *found])
        return counts

    def _asked(self, sample: Sample, rng: np.random.Generator) -> list[Group]:
        if self.fault == "blind":
            return [Group("", "", rows) for rows in np.array_split(np.arange(self.rows), 2)]
        age = sample.log_odds + _SPREAD * rng.normal(size=self.rows)[sample.patient]
        parts = np.array_split(np.argsort(age), 4)
        return [Group("", "", np.sort(rows)) for rows in parts if sample.count_patients(rows) >= 5]

    def _groups(self, sample: Sample, rng: np.random.Generator) -> list[Group]:
        columns = [rng.random(self.rows)[sample.patient] < share for share in (0.5, 0.3, 0.1, 0.05)]
        if self.fault == "group":
            columns[0] = np.arange(self.rows) < _GROUP
        parts: list[Ints] = []
        for column in columns:
            parts += np.flatnonzero(column), np.flatnonzero(~column)
        return [Group("", "", rows) for rows in parts if sample.count_patients(rows) >= 5]

    def coverage(self, runs: int, seed: int = 0) -> dict[str, float]:
        """How often each figure's interval holds its value in half a million rows."""
        rng = np.random.default_rng([seed, self.rows])

        def measured(study: Study) -> Any:
            return figures_of([study.draw(rng)], self.prevalence)

        is_case_control = self.design == "case-control"  # which knows its prevalence exactly
        design = self.design if is_case_control else "cohort"
        truth = measured(Study(500_000, self.prevalence, design))
        hits = dict.fromkeys(truth, 0)
        for _ in range(runs):
            for name, figure in measured(self).items():
                hits[name] += figure["low"] <= truth[name]["value"] <= figure["high"]
        return {name: count / runs for name, count in hits.items()}


@cache
def _normal_scores() -> Floats:
    return np.random.default_rng(0).normal(size=400_000)


@cache
def _centre(prevalence: float) -> float:
    """The mean of the true log-odds at this prevalence."""
    return shift_to_mean(_SPREAD * _normal_scores(), prevalence)


@cache
def _shift(prevalence: float, factor: float, mean: float) -> float:
    """What to add to `factor` times the true log-odds, so that the risks have this mean."""
    true_log_odds = _centre(prevalence) + _SPREAD * _normal_scores()
    return shift_to_mean(factor * true_log_odds, mean)


def _all_studies(design: Design, fault: Fault) -> list[Study]:
    return [Study(rows, p, design, fault) for rows, p in product(SIZES, PREVALENCES)]


def _rows_per_patient(design: Design) -> int:
    return _VISITS if design == "visits" else 1


def _runs(study: Study, runs: int) -> int:
    return runs // 10 if study.rows >= 25_000 else runs


def _worst(studies: list[Study], what: str, runs: int, pick: Callable[..., Any]) -> str:
    """The study with the `max` or `min` rate of a conclusion or a finding."""
    rates = {s: s.judge(_runs(s, runs))[what] / _runs(s, runs) for s in studies}
    study = pick(rates, key=rates.__getitem__)
    return f"`{what}` in {rates[study]:.1%} ({study.rows:,} rows at {study.prevalence:.0%})"


def _coverage(design: Design, runs: int) -> str:
    """With about 100 patients who have the outcome, and about 400."""
    shares = {}
    for cases, prevalence in product((100, 400), PREVALENCES):
        share_of_cases = 0.5 if design == "case-control" else prevalence
        rows = round(cases / share_of_cases * _rows_per_patient(design))
        study = Study(rows, prevalence, design)
        if study.rows <= 25_000:
            for name, share in study.coverage(runs).items():
                shares[f"{name}, {study.rows:,} rows at {prevalence:.0%}"] = share
    outside = [
        f"{share:.1%} for {at}" for at, share in shares.items() if abs(share - 0.95) > 0.0301
    ]
    span = f"{min(shares.values()):.1%} to {max(shares.values()):.1%} over {len(shares)} intervals"
    return "; ".join([span, *outside])


def table(runs: int, designs: Sequence[Design]) -> Iterator[tuple[str, str]]:
    for design in designs:
        studies = _all_studies(design, "none")
        yield f"A perfect model, {design}", _worst(studies, "does_not_fit", runs, max)
    for design in designs:
        study = Study(5000 * _rows_per_patient(design), 0.3, design)
        yield f"The same on 5,000 patients, {design}", _worst([study], "fits", runs, min)
    faults: dict[Fault, str] = {"slope": "Slope 0.65", "mean": "Observed/expected 1.4"}
    for fault, title in faults.items():
        studies = _all_studies(designs[0], fault)
        yield title, _worst(studies, "fits", runs, max)
    for p in (0.02, 0.05, 0.1, 0.3, 0.5):
        found = _worst([Study(4000, p, designs[0], "group")], "subgroup_miscalibrated", runs, min)
        yield "Off by 1.5 in a group of 2,000", found
    for what in ("subgroup_low_sensitivity", "subgroup_poor_ranking"):
        studies = [Study(round(2 * _CASES / p), p, designs[0], "blind") for p in PREVALENCES]
        yield f"Chance in a group of {_CASES} cases, none flagged", _worst(studies, what, runs, min)
    for design in designs:
        yield f"Coverage, {design}", _coverage(design, runs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000, help="of each study (default: 1000)")
    parser.add_argument("--design", dest="designs", action="append", choices=DESIGNS)
    options = parser.parse_args()
    for line in table(options.runs, options.designs or DESIGNS):
        print("|", " | ".join(line), "|", flush=True)
