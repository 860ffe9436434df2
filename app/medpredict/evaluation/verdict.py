"""Every finding: when it is raised, what it concludes, and what to do about it.

Each finding is one function here, which yields the sentences of its message, or nothing. They are
in order of severity, and the most severe one that is raised gives the conclusion, the verdict and
the advice. docs/findings.md lists them, and docs/methods.md gives their error rates.

A fault must be both large and significant, so a good model raises no alarm on few rows or on very
many. A fit must be shown too, as in an equivalence test: until the 95% intervals lie inside the
tolerances, the finding is `imprecise`.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from operator import itemgetter
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from typing_extensions import TypedDict

from medpredict.cohort import doubts
from medpredict.cohort.follow_up import FollowUpCounts
from medpredict.errors import listed, mention, percent, quoted, sentences
from medpredict.evaluation.advice import Advice, Adviser
from medpredict.evaluation.groups import Group, column_title
from medpredict.evaluation.periods import Change, find_change
from medpredict.evaluation.sources import Source
from medpredict.ml.arrays import Floats, Ints
from medpredict.stats import figures
from medpredict.stats.evidence import (
    CRITICAL_Z,
    ENOUGH_EVENTS,
    LEAST_AUC,
    MEAN_TOLERANCE,
    TOLERANCE,
    GoodnessOfFit,
    bonferroni_z,
    is_shown_within,
    is_under_half,
    mean_test,
    patients_to_fit,
    patients_to_settle,
)
from medpredict.stats.figures import looks_reversed
from medpredict.stats.intervals import Interval, Z
from medpredict.stats.sample import Sample

Conclusion = Literal["fits", "inconclusive", "does_not_fit", "not_valid"]
Check = Callable[["Study"], Iterable[str | None]]

_CANNOT_JUDGE = "These rows cannot judge the model"
_DOES_NOT_FIT = "The model does not fit these patients"
_CANNOT_TELL = "These rows cannot show whether the model fits"
_FITS = "The model fits these patients"
_LOOKS_CASE_CONTROL = f"{_CANNOT_TELL}: they look like a case-control sample."

_GROUP_FALSE_ALARMS = 0.015  # the family-wise error rate of the groups' calibration tests
_SENSITIVITY_FALSE_ALARMS = 0.05  # two-sided, although only a low sensitivity is a finding
_ONE_SIDED_Z = 1.645  # for a group's AUC, since a group has fewer rows than the whole
_MOST_NAMED = 3  # groups or features in one finding
_BOUNDS = LEAST_AUC, 1 / TOLERANCE, 1 / MEAN_TOLERANCE, MEAN_TOLERANCE, TOLERANCE


class Rule(NamedTuple):
    code: str
    check: Check
    conclusion: Conclusion
    verdict: str
    advice: str | Callable[[Adviser], Advice]
    replaces: Collection[str]  # the findings that cannot be trusted beside this one


RULES: list[Rule] = []


def finding(
    conclusion: Conclusion,
    verdict: str,
    advice: str | Callable[[Adviser], Advice] = "",
    code: str = "",
    replaces: Collection[str] = (),
) -> Callable[[Check], Check]:
    """Declare a finding. Its code is the function's name, unless two checks share one."""

    def declare(check: Check) -> Check:
        RULES.append(Rule(code or check.__name__, check, conclusion, verdict, advice, replaces))
        return check

    return declare


class Study:
    """The input to the checks. Without a `source`, as in a simulation, some checks are skipped."""

    def __init__(
        self,
        sample: Sample,
        threshold: float,
        asked: Sequence[Group] = (),
        unasked: Sequence[Group] = (),
        source: Source | None = None,
    ) -> None:
        self.sample, self.threshold, self.source = sample, threshold, source
        self.asked, self.groups = asked, [*asked, *unasked]
        self.group_z = bonferroni_z(len(self.groups), _GROUP_FALSE_ALARMS)  # the critical value
        self.fit = GoodnessOfFit(sample)
        self.is_reversed = looks_reversed(self.fit.auc)  # Every other fault would follow from it.
        self.has_probabilities = not (self.is_reversed or sample.in_points)
        self._messages: dict[Check, str] = {}
        self._titles = source.predictor.task.titles if source and source.predictor else {}

    def describe(self, group: Group) -> str:
        return f"{column_title(group.column, self._titles)} is {group.name}"

    def findings(self) -> dict[str, str]:
        """The message of each finding that is raised, by its code."""
        raised = [rule for rule in RULES if self.message(rule.check)]
        replaced = {code for rule in raised for code in rule.replaces}
        found: dict[str, str] = {}
        for rule in raised:
            if rule.code not in replaced:
                found.setdefault(rule.code, self.message(rule.check))
        return found

    def message(self, check: Check) -> str:
        if check not in self._messages:
            self._messages[check] = sentences(*check(self))
        return self._messages[check]

    def shows(self, *checks: Check) -> bool:
        return any(map(self.message, checks))

    @property
    def shows_a_fault(self) -> bool:
        of_groups = subgroup_poor_ranking, subgroup_miscalibrated
        return self.shows(poor_ranking, miscalibrated, *of_groups, no_net_benefit)

    @property
    def outcomes_as_sampled(self) -> Ints | None:
        """The outcomes to check for signs of case-control sampling, if that is in question."""
        if not self.has_probabilities or self.sample.case_control or self.sample.censoring:
            return None
        if self.change:  # Sampling by outcome would move every period alike.
            return None
        if self.source and self.source.predictor:  # Rows at a diagnostic level were sampled too.
            return self.source.all_rows.y
        return self.sample.outcome

    @cached_property
    def change(self) -> Change | None:
        """The periods whose calibration differs from the rest, if there are any."""
        return find_change(self.fit, self.asked) if self.has_probabilities else None

    @cached_property
    def groups_missed(self) -> list[tuple[Group, str]]:
        """The asked groups with significantly under half the rest's sensitivity, worst first."""
        if self.is_reversed:
            return []
        sample, found = self.sample, []
        critical_z = bonferroni_z(len(self.asked), _SENSITIVITY_FALSE_ALARMS)
        cases = "rows with the outcome" if sample.has_repeats else "cases"
        for group in self.asked:
            part = sample.where(group.rows)
            rest = sample.where(np.delete(np.arange(len(sample)), group.rows))
            if not all(each.is_case.any() and each.can_be_judged for each in (part, rest)):
                continue
            own, others = self._sensitivity(part), self._sensitivity(rest)
            if is_under_half(own, others, critical_z):
                message = (
                    f"Where {self.describe(group)}, it flags "
                    f"{_share(own.value, part.weight[part.is_case])} of the {part.outcome.sum():,} "
                    f"{cases}, against {percent(others.value)} of the other {rest.outcome.sum():,}."
                )
                found.append((own.value, group, message))
        return [(group, message) for _, group, message in sorted(found, key=itemgetter(0))]

    def _sensitivity(self, part: Sample) -> Interval:
        return figures.proportion(part, part.risk >= self.threshold, among=part.is_case)

    @cached_property
    def groups_off(self) -> list[tuple[float, str]]:
        """The z and the message of each group that would be off in a single test, worst first."""
        fit, found = self.fit, []
        whole_is_off = fit.mean_is_off or fit.slope_is_off
        z_if_recalibrated = self.group_z if whole_is_off else Z
        for group in self.groups:
            part = self.sample.where(group.rows)
            own = mean_test(part)
            if abs(own.z) <= min(self.group_z, CRITICAL_Z) or not fit.is_large(part.judgeable, own):
                continue
            # If the whole is off, so is each group. Report only what recalibration would leave.
            remaining = mean_test(fit.recalibrated.where(group.rows))
            if np.sign(own.z) * remaining.z > z_if_recalibrated:
                message = (
                    f"Where {self.describe(group)}, it predicts {percent(own.expected)}, "
                    f"and {_describe_outcomes(part)}."
                )
                found.append((abs(own.z), message))
        return sorted(found, reverse=True)


@finding("not_valid", f"{_CANNOT_JUDGE}: their labels look reversed.", Adviser.check_coding)
def labels_reversed(study: Study) -> Iterator[str]:
    if study.is_reversed:
        yield (
            f"The AUC is {study.fit.auc.value:.2f}, well below chance: the cases get the lower "
            "risks. Check which label means the disease."
        )


@finding(
    "not_valid",
    f"{_CANNOT_JUDGE}: it has seen some of them before.",
    "Evaluate the model on patients that it has not seen.",
)
def training_overlap(study: Study) -> Iterator[str]:
    if study.source and (overlap := study.source.keys.get("overlap")):
        shares = [f"{each['use']} on about {each['share']['value']:.0%}" for each in overlap]
        yield f"The model was {' and '.join(shares)} of these rows, so its figures are optimistic."


@finding("not_valid", f"{_CANNOT_JUDGE}: too many of them were left out.", Adviser.recover_rows)
def rows_excluded(study: Study) -> Iterator[str | None]:
    if source := study.source:
        yield doubts.too_many_excluded(source.all_rows, source.labels) or source.bias


@finding("does_not_fit", f"{_DOES_NOT_FIT}: it discriminates poorly.", Adviser.check_rows)
def poor_ranking(study: Study) -> Iterator[str]:
    auc = study.fit.auc
    if auc.high < LEAST_AUC and not study.is_reversed:
        yield f"The {_describe_low_auc(auc)}. Recalibration cannot change that."


@finding("does_not_fit", f"{_DOES_NOT_FIT}: its risks are wrong for them.", Adviser.correct_risks)
def miscalibrated(study: Study) -> Iterator[str]:
    fit = study.fit
    if not study.has_probabilities:
        return
    if fit.mean_is_wrong:
        yield _describe_mean(fit)
    if fit.slope_is_wrong:
        yield _describe_slope(fit)
    if fit.mean_is_wrong or fit.slope_is_wrong:
        return
    # The mean and the slope have their own tolerances, so ignore what they explain.
    ranges = fit.ranges_off(study.sample)
    if ranges and fit.is_nonlinear:
        too_low = [part for part in ranges if mean_test(part).z > 0]
        too_high = [part for part in ranges if part not in too_low]
        for part in too_low[:1] + too_high[:1]:
            yield f"Where it predicts about {percent(part.mean_risk)}, {_describe_outcomes(part)}."


@finding(
    "does_not_fit",
    f"{_DOES_NOT_FIT}: in one group, it misses the cases and discriminates poorly.",
    Adviser.check_group,
)
def subgroup_poor_ranking(study: Study) -> Iterator[str]:
    return _ranking_poorly(study, [group for group, _ in study.groups_missed])


def _ranking_poorly(study: Study, groups: Iterable[Group]) -> Iterator[str]:
    found = []
    for group in groups:
        part = study.sample.where(group.rows)
        if part.has_both_classes and part.can_be_judged:
            auc = figures.cautious_auc(part)
            one_sided_high = auc.value + (auc.high - auc.value) * _ONE_SIDED_Z / Z
            if one_sided_high < LEAST_AUC:
                low_auc = _describe_low_auc(auc, test=" in a one-sided test")
                found.append(f"Where {study.describe(group)}, the {low_auc}.")
    return _first_few(found, "groups have such a low AUC")


@finding("does_not_fit", f"{_DOES_NOT_FIT}: it is wrong for a group.", Adviser.correct_risks)
def subgroup_miscalibrated(study: Study) -> Iterator[str]:
    if study.has_probabilities:
        off = [message for z, message in study.groups_off if z > study.group_z]
        yield from _first_few(off, "groups are miscalibrated")
        yield from _first_few([*_wrong_slopes(study)], "groups have a wrong slope")


def _wrong_slopes(study: Study) -> Iterator[str]:
    for group in study.asked:
        if study.fit.slope_stays_wrong(group.rows, study.group_z):
            part = GoodnessOfFit(study.sample.where(group.rows))
            if part.slope_is_wrong:
                slope = _describe(part.slope)
                yield f"Where {study.describe(group)}, the calibration slope is {slope}."


@finding("does_not_fit", f"{_DOES_NOT_FIT}: its diagnostic rule fails.", Adviser.correct_risks)
def diagnostic_contradicted(study: Study) -> Iterator[str]:
    if (source := study.source) and source.predictor:
        yield from doubts.contradicted_diagnostics(source.predictor.task, source.all_rows).values()


@finding(
    "does_not_fit", f"{_DOES_NOT_FIT}: at this threshold, it does harm.", Adviser.correct_risks
)
def no_net_benefit(study: Study) -> Iterator[str]:
    """The model does harm if the flagged rows' true risk is below the threshold.

    It also does harm if the other rows' true risk is above the threshold.
    """
    sample, threshold = study.sample, study.threshold
    is_default = study.source and study.source.threshold is None  # Nobody acts on a default.
    if not study.has_probabilities or is_default or not 0 < threshold < 1:
        return
    flagged = sample.risk >= threshold
    at_threshold = sample.with_risk(np.full(len(sample), threshold))
    # Each default strategy, the rows that it would treat otherwise, and the sign of harm there.
    for treated, differing, sign in (("nobody", flagged, -1), ("everyone", ~flagged, 1)):
        if not differing.any():
            continue
        z = mean_test(at_threshold.where(differing)).z
        if sign * z > CRITICAL_Z:
            benefits = figures.benefits(sample, differing, threshold)
            loss = sample.interval(sample.mean(sign * benefits))
            yield (
                f"At the threshold of {100 * threshold:g}%, acting on the model is worse than "
                f"treating {treated}: its net benefit is lower by {loss:.2g}."
            )


@finding(
    "inconclusive",
    "This is a score in points, so only its ranking is judged.",
    "To judge its fit, give the risk that the score's authors state for each total.",
)
def ranking_only(study: Study) -> Iterator[str]:
    if study.sample.in_points and not study.is_reversed:
        yield (
            "Points are not probabilities, so they cannot be compared with the observed rate, and "
            "no fit can be shown."
        )


@finding(
    "inconclusive",
    _LOOKS_CASE_CONTROL,
    Adviser.settle_doubt,
    code="design_unclear",
    replaces=("miscalibrated", "slightly_miscalibrated", "no_net_benefit", "imprecise"),
)
def exact_ratio_of_controls(study: Study) -> Iterator[str | None]:
    """Case-control sampling can make correct risks look wrong, and overestimates look correct."""
    outcomes = study.outcomes_as_sampled
    if outcomes is None:
        return
    would_fit = not (study.shows_a_fault or study.shows(imprecise, few_events))
    if study.fit.is_enriched or would_fit:
        yield doubts.question_the_ratio(study.fit, outcomes)


@finding("inconclusive", _LOOKS_CASE_CONTROL, Adviser.settle_doubt)
def design_unclear(study: Study) -> Iterator[str | None]:
    outcomes = study.outcomes_as_sampled
    if outcomes is not None:
        yield doubts.question_the_sampling(study.fit, outcomes)


@finding("inconclusive", f"{_CANNOT_TELL}: the horizon may be wrong.", Adviser.settle_doubt)
def horizon_unclear(study: Study) -> Iterator[str | None]:
    if source := study.source:
        yield doubts.question_the_horizon(source.cohort, source.sample, source.horizon)


@finding("inconclusive", f"{_CANNOT_TELL}: the intervals are too wide.", Adviser.settle_doubt)
def imprecise(study: Study) -> Iterator[str]:
    if not study.has_probabilities or study.shows_a_fault:
        return
    fit, unsettled = study.fit, []
    if not is_shown_within(fit.ratio, MEAN_TOLERANCE):
        unsettled.append(f"observed/expected is {_describe(fit.ratio)}")
    if not is_shown_within(fit.slope, TOLERANCE):
        unsettled.append(f"the calibration slope is {_describe(fit.slope)}")
    ranks_well = fit.auc.low >= LEAST_AUC
    if ranks_well and not unsettled:
        return
    if unsettled:
        yield (
            "To show a fit, the 95% intervals of observed/expected and of the calibration slope "
            f"must lie from {1 / TOLERANCE:g} to {TOLERANCE:g}, and observed/expected must be "
            f"within a factor of {MEAN_TOLERANCE:g} of 1. Here, {' and '.join(unsettled)}."
        )
    if not ranks_well:
        yield f"The AUC may be below {LEAST_AUC}."
    if fit.mean_is_off or fit.slope_is_off:
        needed = patients_to_settle(fit)
        yield f"It may take about {needed:,} patients to show whether it is within tolerance."
    else:
        yield f"If the risks are right, about {patients_to_fit(fit):,} patients would show it."


@finding("inconclusive", f"{_CANNOT_TELL}: there are too few of them.", Adviser.settle_doubt)
def few_events(study: Study) -> Iterator[str]:
    if study.sample.events < ENOUGH_EVENTS and not study.is_reversed:
        others, cases = study.sample.patients_by_class
        when = " at some visit" if study.sample.has_repeats else ""
        yield (
            f"Patients with the outcome{when}: {cases:,}. Without it{when}: {others:,}. A "
            f"validation needs {ENOUGH_EVENTS} of each, so rely on the intervals rather than on "
            "the point estimates."
        )


@finding(
    "fits",
    f"{_FITS} as a whole, but at this threshold it misses far more of one group's cases.",
    "Even a well-calibrated model misses more of a low-risk group's cases, because fewer reach the "
    "threshold. Decide whether that is acceptable, and evaluate again with a lower "
    + mention("threshold")
    + " to see what finding them would cost.",
)
def subgroup_low_sensitivity(study: Study) -> Iterator[str]:
    return _first_few([text for _, text in study.groups_missed], "groups have a low sensitivity")


@finding("fits", f"{_FITS} as a whole, but may be wrong for a group.")
def subgroup_doubtful(study: Study) -> Iterator[str]:
    if study.has_probabilities and not study.shows_a_fault and study.groups_off:
        _, worst = study.groups_off[0]
        yield f"{worst} Among {len(study.groups):,} groups, that could be chance."
    if not study.shows(labels_reversed, poor_ranking, subgroup_poor_ranking):
        yield from _ranking_poorly(study, study.asked)
    unjudged = [group for group in study.asked if not study.sample.where(group.rows).can_be_judged]
    if unjudged:
        groups = listed(f"where {study.describe(group)}" for group in unjudged)
        yield f"Too few patients were followed to the horizon to show a fit {groups}."


@finding("fits", f"{_FITS}, although it is slightly miscalibrated.")
def slightly_miscalibrated(study: Study) -> Iterator[str]:
    if study.has_probabilities and not study.shows(miscalibrated):
        if study.fit.mean_is_off:
            yield _describe_mean(study.fit)
        if study.fit.slope_is_off:
            yield _describe_slope(study.fit)


@finding("fits", f"{_FITS}, although they differ from its reference population.")
def shifted(study: Study) -> Iterator[str]:
    if study.source and (shifts := study.source.keys.get("shifted")):
        yield from _first_few([shift["message"] for shift in shifts], "features have shifted")


def _first_few(messages: list[str], what: str) -> Iterator[str]:
    yield from messages[:_MOST_NAMED]
    if len(messages) > _MOST_NAMED:
        yield f"In all, {len(messages)} {what}."


def _describe_mean(fit: GoodnessOfFit) -> str:
    _, expected, z = fit.mean
    return (
        f"The model {'understates' if z > 0 else 'overstates'} the risk: it predicts "
        f"{percent(expected)} on average, and {_describe_outcomes(fit.sample)} "
        f"(observed/expected {_describe(fit.ratio)})."
    )


def _describe_slope(fit: GoodnessOfFit) -> str:
    how = "too extreme" if fit.slope.value < 1 else "not spread widely enough"
    return f"Its risks are {how} (calibration slope {_describe(fit.slope)}, where 1 is ideal)."


def _describe_low_auc(auc: Interval, test: str = "") -> str:
    value = format(auc.value, _faithful_format(auc.value))
    return f"AUC is {value}, which is significantly below {LEAST_AUC}{test} (chance gives 0.5)"


def _describe_outcomes(sample: Sample) -> str:
    known = sample.judgeable
    rate = _share(known.observed_rate, known.weight)
    rows = sample.describe() if sample.patients < len(sample) else f"{len(sample):,} patients"
    return f"{rate} of {rows} {'had' if sample.can_be_judged else 'have already had'} the outcome"


def _share(share: float, weights: Floats) -> str:
    """A share is marked as weighted if the rows that it is a share of differ in weight."""
    return f"{percent(share)} (weighted)" if np.ptp(weights) else percent(share)


def _describe(figure: Interval) -> str:
    return "unknown" if np.isnan(figure.value) else format(figure, _faithful_format(*figure))


def _faithful_format(*values: float) -> str:
    """Two decimals, or more if rounding would move a value onto or across a bound of the rules."""
    exact = np.array(values)[:, None]
    for decimals in range(2, 7):
        rounded = exact.round(decimals)
        if np.array_equal(np.sign(rounded - _BOUNDS), np.sign(exact - _BOUNDS)):
            break
    return f".{decimals}f"


_RULE_OF = {rule.code: rule for rule in RULES}

if TYPE_CHECKING:
    Code = str
else:
    Code = Literal[tuple(_RULE_OF)]  # OpenAPI lists them


class Finding(TypedDict):
    code: Code
    message: str


def conclude(
    found: Mapping[str, str], follow_up: FollowUpCounts | None = None, rows: int = 0
) -> dict[str, Any]:
    """The `conclusion`, the `verdict` and the `findings` that are shown, the most severe first."""
    rules = [rule for code, rule in _RULE_OF.items() if code in found]
    if "rows_excluded" in found:  # The rows that are left may make a good model look bad.
        rules = [each for each in rules if each.conclusion == "not_valid" or each.code == "shifted"]
    if "training_overlap" in found:  # More rows like these would show nothing.
        rules = [each for each in rules if each.conclusion != "inconclusive"]
    codes = [rule.code for rule in rules]
    conclusion = rules[0].conclusion if rules else "fits"
    verdict = rules[0].verdict if rules else f"{_FITS}."
    if conclusion == "inconclusive" and "slightly_miscalibrated" in found:
        codes.sort(key=lambda code: code != "slightly_miscalibrated")  # It goes first.
        verdict = "The model is miscalibrated here, but these rows cannot show by how much."
    if codes[:1] == ["miscalibrated"] and "design_unclear" in found:
        verdict = f"{_DOES_NOT_FIT}, unless the rows are a case-control sample."
    if conclusion == "does_not_fit" and "horizon_unclear" in found:
        verdict = f"{_DOES_NOT_FIT}, unless it predicts for a different horizon."
    if follow_up:
        verdict += (
            f" The prediction horizon is {follow_up['horizon']:g}, in the unit of the column "
            f"{quoted(follow_up['time_column'])}, and {percent(follow_up['censored_rows'] / rows)} "
            "of the rows were censored before it."
        )
    findings = [{"code": code, "message": found[code]} for code in codes]
    return {"conclusion": conclusion, "verdict": verdict, "findings": findings}


def advise(source: Source, study: Study, result: Mapping[str, Any]) -> Advice:
    """The advice of the most severe finding that is shown."""
    codes = {each["code"] for each in result["findings"]}
    advice = next((rule.advice for rule in RULES if rule.code in codes), "")
    if isinstance(advice, str):
        return Advice(advice)
    return advice(Adviser(source, study.fit, study.change, codes))
