"""Every finding: when it is raised, what it concludes, and what to do about it.

A finding is one function here, which yields its sentences. They stand in order of gravity, and the
gravest that is raised gives the conclusion, the verdict and the advice. docs/validation.md has each
rule, and how often it errs.

A fault is found only if it is both large and significant, so a model that fits raises no alarm on
few rows or on very many. And a fit has to be earned: until the intervals lie inside the tolerances,
the finding is `imprecise`.
"""

import math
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
from medpredict.ml.arrays import Ints
from medpredict.stats import figures
from medpredict.stats.evidence import (
    ENOUGH_EVENTS,
    LEAST_AUC,
    MEAN_TOLERANCE,
    SURE,
    TOLERANCE,
    GoodnessOfFit,
    gap,
    is_shown_within,
    is_surely_under_half,
    patients_to_fit,
    patients_to_settle,
    sure_among,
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
_GROUP_FALSE_ALARMS = 0.015
_MISSED_FALSE_ALARMS = 0.05  # in both directions, of which only one is a finding
_ONE_SIDED = 1.645  # standard errors, at 5%: a group has fewer rows than the whole
_MOST_NAMED = 3  # groups or features in one finding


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
    """What the checks look at. Without a `source`, as in a simulation, some of them cannot run."""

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
        self.fit = GoodnessOfFit(sample)
        self.is_reversed = looks_reversed(self.fit.auc)  # Every other fault would follow from it.
        self.has_probabilities = not (self.is_reversed or sample.in_points)
        self._messages: dict[Check, str] = {}
        self._titles = source.predictor.task.titles if source and source.predictor else {}

    def title(self, column: str) -> str:
        return column_title(column, self._titles)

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
        """All the rows' outcomes, unless it is known how the rows were sampled."""
        if not self.has_probabilities or self.sample.quotas or self.sample.censoring:
            return None
        if self.change:  # Sampling by outcome would move every period alike.
            return None
        if self.source and self.source.predictor:  # Rows at a diagnostic level were sampled too.
            return self.source.all_rows.y
        return self.sample.outcome

    @cached_property
    def change(self) -> Change | None:
        """The periods that are off unlike the others, if there are any."""
        return find_change(self.fit, self.asked) if self.has_probabilities else None

    @cached_property
    def groups_missed(self) -> list[tuple[Group, str]]:
        """Each group that was asked for whose sensitivity is surely under half that of the rest."""
        sample, found = self.sample, []
        sure = sure_among(len(self.asked), _MISSED_FALSE_ALARMS)
        for group in [] if self.is_reversed else self.asked:
            part = sample.where(group.rows)
            rest = sample.where(np.delete(np.arange(len(sample)), group.rows))
            if not all(each.is_case.any() and each.can_be_judged for each in (part, rest)):
                continue
            own, others = (
                figures.proportion(each, each.risk >= self.threshold, each.is_case)
                for each in (part, rest)
            )
            if is_surely_under_half(own, others, sure):
                weighted = " (weighted)" if sample.censoring else ""
                cases = "rows with the outcome" if sample.has_repeats else "cases"
                message = (
                    f"Where {self.title(group.column)} is {group.name}, it flags "
                    f"{percent(own.value)}{weighted} of the {int(part.outcome.sum()):,} {cases}, "
                    f"against {percent(others.value)} of the other {int(rest.outcome.sum()):,}."
                )
                found.append((own.value, group, message))
        return [(group, message) for _, group, message in sorted(found, key=itemgetter(0))]

    @cached_property
    def group_significance(self) -> float:
        return sure_among(len(self.groups), _GROUP_FALSE_ALARMS)

    @cached_property
    def groups_off(self) -> list[tuple[float, str]]:
        """Each group that would be off if it alone were checked: its z and its sentence."""
        fit, significance = self.fit, self.group_significance
        if_recalibrated = significance if fit.mean_is_off or fit.slope_is_off else Z
        found = []
        for column, name, rows in self.groups:
            part = self.sample.where(rows)
            own = gap(part)
            if abs(own.z) <= min(significance, SURE) or not fit.is_large(part.judgeable, own):
                continue
            # Where the whole is off, so is each group. Only what recalibration would leave is news.
            remaining = gap(fit.recalibrated.where(rows))
            if math.copysign(1, own.z) * remaining.z > if_recalibrated:
                had = "had" if part.can_be_judged else "have already had"
                message = (
                    f"Where {self.title(column)} is {name}, it predicts {percent(own.expected)}, "
                    f"and {part.describe_share(own.observed)} {had} the outcome."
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
        yield f"The model was {' and '.join(shares)} of these rows, so its figures are too good."


@finding("not_valid", f"{_CANNOT_JUDGE}: too many of them were left out.", Adviser.recover_rows)
def rows_excluded(study: Study) -> Iterator[str | None]:
    if source := study.source:
        yield doubts.too_many_excluded(source.all_rows, source.labels) or source.bias


@finding("does_not_fit", f"{_DOES_NOT_FIT}: it can hardly tell them apart.", Adviser.check_rows)
def poor_ranking(study: Study) -> Iterator[str]:
    auc = study.fit.auc
    if auc.high < LEAST_AUC and not study.is_reversed:
        yield (
            f"The AUC is {auc.value:.2f}, and surely below {LEAST_AUC}, where chance gives 0.5. "
            "Recalibration cannot change that."
        )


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
    # What the mean and the slope explain is left to their own tolerances.
    ranges = sorted(fit.ranges_off(study.sample), key=lambda each: -abs(each.z))
    if ranges and fit.is_bent:
        weighted = " (weighted)" if study.sample.quotas or study.sample.censoring else ""
        too_low = [each for each in ranges if each.z > 0]
        too_high = [each for each in ranges if each.z < 0]
        for observed, expected, _ in too_low[:1] + too_high[:1]:
            yield f"Where it predicts about {percent(expected)},"
            yield f"{percent(observed)}{weighted} of the rows had the outcome."


@finding(
    "does_not_fit",
    f"{_DOES_NOT_FIT}: it misses the cases of a group, and can hardly tell them apart.",
    "Do not use the model for that group: neither recalibration nor another threshold can mend "
    "its ranking there. Check that the group's measurements and outcomes are recorded as the "
    "others' are. If they are, the group needs another model.",
)
def subgroup_poor_ranking(study: Study) -> Iterator[str]:
    yield from _ranking_poorly(study, [group for group, _ in study.groups_missed])


def _ranking_poorly(study: Study, groups: Iterable[Group]) -> Iterator[str]:
    found = []
    for column, name, rows in groups:
        part = study.sample.where(rows)
        if not (part.has_both_classes and part.can_be_judged):
            continue
        auc = figures.cautious_auc(part)
        if auc.value + (auc.high - auc.value) * _ONE_SIDED / Z < LEAST_AUC:
            found.append(
                f"Where {study.title(column)} is {name}, the AUC is {auc.value:.2f}, and surely "
                f"below {LEAST_AUC}, where chance gives 0.5."
            )
    yield from _first_few(found, "groups rank so poorly")


@finding("does_not_fit", f"{_DOES_NOT_FIT}: it is wrong for a group.", Adviser.correct_risks)
def subgroup_miscalibrated(study: Study) -> Iterator[str]:
    if study.has_probabilities:
        off = [message for z, message in study.groups_off if z > study.group_significance]
        yield from _first_few(off, "groups are off")
        yield from _first_few([*_wrong_slopes(study)], "groups have a wrong slope")


def _wrong_slopes(study: Study) -> Iterator[str]:
    for column, name, rows in study.asked:
        if study.fit.slope_stays_wrong(rows, study.group_significance):
            part = GoodnessOfFit(study.sample.where(rows))
            if part.slope_is_wrong:
                title = study.title(column)
                yield f"Where {title} is {name}, the calibration slope is {part.slope}."


@finding("does_not_fit", f"{_DOES_NOT_FIT}: its diagnostic rule fails.", Adviser.correct_risks)
def diagnostic_contradicted(study: Study) -> Iterator[str]:
    if (source := study.source) and source.predictor:
        yield from doubts.contradicted_diagnostics(source.predictor.task, source.all_rows).values()


@finding(
    "does_not_fit", f"{_DOES_NOT_FIT}: at this threshold, it does harm.", Adviser.correct_risks
)
def no_net_benefit(study: Study) -> Iterator[str]:
    """Treating those that it flags does harm if their true risk is below the threshold.

    And sparing the others does harm if theirs is above it.
    """
    sample, threshold = study.sample, study.threshold
    is_default = study.source and study.source.threshold is None  # Nobody acts on that one.
    if not study.has_probabilities or is_default or not 0 < threshold < 1:
        return
    flagged = sample.risk >= threshold
    at_threshold = sample.with_risk(np.full(len(sample), threshold))
    for treated, differing, sign in (("nobody", flagged, -1), ("everyone", ~flagged, 1)):
        if differing.any() and sign * gap(at_threshold.where(differing)).z > SURE:
            benefits = figures.benefits(sample, differing, threshold)
            loss = figures.mean(sample, sign * benefits)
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
            "Points are not probabilities, so they cannot be compared with how often the outcome "
            "occurred, and no fit can be shown."
        )


_LOOK_PICKED = f"{_CANNOT_TELL}: they look picked by their outcome."


@finding(
    "inconclusive",
    _LOOK_PICKED,
    Adviser.settle_doubt,
    code="design_unclear",
    replaces=("miscalibrated", "slightly_miscalibrated", "no_net_benefit", "imprecise"),
)
def exact_ratio_of_controls(study: Study) -> Iterator[str | None]:
    """Case-control sampling can make right risks look wrong, and too high ones look right."""
    outcomes = study.outcomes_as_sampled
    if outcomes is None:
        return
    would_fit = not (study.shows_a_fault or study.shows(imprecise, few_events))
    if study.fit.is_enriched or would_fit:
        yield doubts.question_the_ratio(study.fit, outcomes)


@finding("inconclusive", _LOOK_PICKED, Adviser.settle_doubt)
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
        unsettled.append(f"observed/expected is {_if_known(fit.ratio)}")
    if not is_shown_within(fit.slope, TOLERANCE):
        unsettled.append(f"the calibration slope is {_if_known(fit.slope)}")
    ranks_well = fit.auc.low >= LEAST_AUC
    if ranks_well and not unsettled:
        return
    if unsettled:
        yield (
            f"To show a fit, observed/expected and the calibration slope must surely lie from "
            f"{1 / TOLERANCE:g} to {TOLERANCE:g}, and the mean risk be within a factor of "
            f"{MEAN_TOLERANCE:g}. Here, {' and '.join(unsettled)}."
        )
    if not ranks_well:
        yield f"The AUC may be below {LEAST_AUC}."
    figures_off = [(fit.ratio, MEAN_TOLERANCE)] if fit.mean_is_off else []
    figures_off += [(fit.slope, TOLERANCE)] if fit.slope_is_off else []
    if figures_off:
        more = patients_to_settle(study.sample, figures_off)
        yield f"It may take about {more:,} patients to show whether that is within tolerance."
    else:
        more = patients_to_fit(study.sample, fit.ratio, fit.slope)
        yield f"If the risks are right, about {more:,} patients would show it."


@finding("inconclusive", f"{_CANNOT_TELL}: there are too few of them.", Adviser.settle_doubt)
def few_events(study: Study) -> Iterator[str]:
    if study.fit.events < ENOUGH_EVENTS and not study.is_reversed:
        others, cases = study.sample.patients_by_class
        when = " at some visit" if study.sample.has_repeats else ""
        yield (
            f"Patients with the outcome{when}: {cases:,}. Without it{when}: {others:,}. A "
            f"validation needs {ENOUGH_EVENTS} of each, so read the intervals, not the values."
        )


@finding(
    "fits",
    f"{_FITS} as a whole, but at this threshold it misses far more of one group's cases.",
    "A group with a lower risk is flagged less often even by a model that is right. Decide whether "
    "missing its cases is acceptable, and evaluate again with a lower "
    + mention("threshold")
    + " to see what finding them would cost.",
)
def subgroup_low_sensitivity(study: Study) -> Iterator[str]:
    yield from _first_few([text for _, text in study.groups_missed], "groups are missed so")


@finding("fits", f"{_FITS} as a whole, but may be wrong for a group.")
def subgroup_doubtful(study: Study) -> Iterator[str]:
    if study.has_probabilities and not study.shows_a_fault and study.groups_off:
        _, worst = study.groups_off[0]
        yield f"{worst} Among {len(study.groups):,} groups, that could be chance."
    if not study.shows(labels_reversed, poor_ranking, subgroup_poor_ranking):
        yield from _ranking_poorly(study, study.asked)
    brief = [group for group in study.asked if not group.can_be_judged(study.sample)]
    if brief:
        names = listed(f"{study.title(group.column)} {group.name}" for group in brief)
        yield f"Too few were followed to the horizon to show a fit for {names}."


@finding("fits", f"{_FITS}, although its risks are a little off.")
def slightly_miscalibrated(study: Study) -> Iterator[str]:
    if study.has_probabilities and not study.shows(miscalibrated):
        if study.fit.mean_is_off:
            yield _describe_mean(study.fit)
        if study.fit.slope_is_off:
            yield _describe_slope(study.fit)


@finding("fits", f"{_FITS}, although they differ from those that it was made for.")
def shifted(study: Study) -> Iterator[str]:
    if study.source and (shifts := study.source.keys.get("shifted")):
        yield from _first_few([shift["message"] for shift in shifts], "features have shifted")


def _first_few(messages: list[str], what: str) -> Iterator[str]:
    yield from messages[:_MOST_NAMED]
    if len(messages) > _MOST_NAMED:
        yield f"In all, {len(messages)} {what}."


def _describe_mean(fit: GoodnessOfFit) -> str:
    observed, expected, z = fit.mean
    return (
        f"The model {'understates' if z > 0 else 'overstates'} the risk: it predicts "
        f"{percent(expected)} on average, and {fit.sample.describe_share(observed)} had the "
        f"outcome (observed/expected {fit.ratio})."
    )


def _describe_slope(fit: GoodnessOfFit) -> str:
    how = "too extreme" if fit.slope.value < 1 else "not spread widely enough"
    return f"Its risks are {how} (calibration slope {fit.slope}, where 1 is right)."


def _if_known(figure: Interval) -> str:
    return "unknown" if math.isnan(figure.value) else f"{figure}"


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
    """The `conclusion`, the `verdict` and the `findings` that are shown, the gravest first."""
    rules = [rule for code, rule in _RULE_OF.items() if code in found]
    if "rows_excluded" in found:  # The rows that are left may make a good model look bad.
        rules = [each for each in rules if each.conclusion == "not_valid" or each.code == "shifted"]
    if "training_overlap" in found:  # More rows like these would show nothing.
        rules = [each for each in rules if each.conclusion != "inconclusive"]
    codes = [rule.code for rule in rules]
    conclusion = rules[0].conclusion if rules else "fits"
    verdict = rules[0].verdict if rules else f"{_FITS}."
    if conclusion == "inconclusive" and "slightly_miscalibrated" in found:
        codes.sort(key=lambda code: code != "slightly_miscalibrated")  # It is the news.
        verdict = "The model's risks are surely off here, but these rows cannot show by how much."
    if codes[:1] == ["miscalibrated"] and "design_unclear" in found:
        verdict = f"{_DOES_NOT_FIT}, unless the rows were picked by their outcome."
    if conclusion == "does_not_fit" and "horizon_unclear" in found:
        verdict = f"{_DOES_NOT_FIT}, unless its risk is for another length of time."
    if follow_up:
        verdict += (
            f" The outcome is the event by {follow_up['horizon']:g} in "
            f"{quoted(follow_up['time_column'])}, and {percent(follow_up['censored_rows'] / rows)} "
            "of the rows were censored before then."
        )
    findings = [{"code": code, "message": found[code]} for code in codes]
    return {"conclusion": conclusion, "verdict": verdict, "findings": findings}


def advise(source: Source, study: Study, result: Mapping[str, Any]) -> Advice:
    """That of the gravest finding."""
    codes = {each["code"] for each in result["findings"]}
    advice = next((rule.advice for rule in RULES if rule.code in codes), "")
    if isinstance(advice, str):
        return Advice(advice)
    return advice(Adviser(source, study.fit, study.change, result))
