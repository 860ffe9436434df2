"""What to do after an evaluation. Each finding in `verdict` names its advice from here.

A command is suggested only if it will run as printed and is likely to help.
"""

import shlex
from pathlib import Path
from typing import Any, NamedTuple

from medpredict.cohort.labels import may_be_positive
from medpredict.errors import Options, as_flags, in_words, mention, sentences
from medpredict.evaluation.periods import Change
from medpredict.evaluation.sources import Source
from medpredict.model.file_format import SUFFIX
from medpredict.model.predictor import Predictor
from medpredict.model.store import BUNDLED_MODELS
from medpredict.options import CohortOptions, declared
from medpredict.stats.evidence import FEWEST_EVENTS, USELESS_AUC, GoodnessOfFit
from medpredict.stats.figures import auc

_UNNAMED_FILE = "labelled-rows.csv"
_IMPLAUSIBLE_SLOPE = 2  # Above this, a column of percentages may be a measurement such as HbA1c.
_FAULTS_OF_GROUPS = {"subgroup_miscalibrated", "subgroup_poor_ranking"}

_RETRAIN = "A model that is trained on these patients may do better."
_CHECK_CODING = "Check how the outcome was coded, and correct the file or your options."
_FIND_THE_CHANGE = (
    "find out what changed: the patients, a measurement, or how outcomes are recorded."
)
_DROP_THE_PERIOD = (
    "If outcomes are still pending for the latest weeks or months, remove every row of that whole "
    "period, including rows whose outcome is already known."
)
_ASK_SAMPLING = (
    "Were the rows sampled by outcome, as in a case-control study? If so, evaluate again and give "
    "the population's prevalence with " + mention("prevalence") + "."
)
_ASK_CENSORING = sentences(
    "Is follow-up incomplete, because some patients were lost or were enrolled only recently?",
    "If so, evaluate again with " + mention("time_column") + " and " + mention("horizon") + ".",
)
_ASK_HORIZON = sentences(
    "Does the model predict for a different horizon? If so, evaluate again with",
    mention("time_column") + ", and give that horizon, in the column's unit, with",
    mention("horizon") + ".",
)
_ASK_SCALE = (
    "Is the column a measurement in percent rather than a risk? If so, evaluate again with "
    + mention("risk_scale", "points")
    + "."
)
_CHECK_DESIGN = (
    "Check that you have described the study's design in full, because case-control sampling or "
    "incomplete follow-up can make correct risks look wrong."
)
_ASK_TIMING = (
    "Was each group known when the risk was needed? If it was recorded later, as a cause of death "
    "is, any model looks wrong for it, so evaluate again without it."
)


class Advice(NamedTuple):
    text: str = ""
    command: str | None = None
    on_command: str = ""  # more text, which only a reader who can run commands needs


class Adviser:
    """Each public method gives the advice for one kind of finding."""

    def __init__(
        self, source: Source, fit: GoodnessOfFit, change: Change | None, codes: set[str]
    ) -> None:
        self._source, self._fit, self._change, self._codes = source, fit, change, codes
        self._predictor, self._data = source.predictor, source.cohort.data
        self._is_from_log = "audit" in source.keys

    def check_coding(self) -> Advice:
        if not self._predictor:
            return Advice(
                f"{_CHECK_CODING} Also check that a higher value in the column means a higher "
                "risk. If it is a probability of survival, the risk is 1 minus that."
            )
        task, options = self._predictor.task, self._source.options
        negative = self._source.cohort.coding["negative"]
        was_chosen = options["positive_label"] or options["negative_label"]
        if was_chosen or not all(may_be_positive(task, value) for value in negative):
            return Advice(_CHECK_CODING)
        text = f"If {' or '.join(negative)} means {in_words(task.labels[1])}, say so with "
        text += mention("positive_label") + "."
        command = self._command(self._predictor, "evaluate", {"positive_label": negative})
        return Advice(text, command, self._how_to_prepare(self._predictor))

    def recover_rows(self) -> Advice:
        if self._is_from_log:
            return Advice(
                "Find the outcomes that are missing or cannot be read. If those of recent months "
                "are still pending, remove every patient who was first scored in those months."
            )
        text = (
            "Correct the rows that cannot be used, and evaluate again. Remove a single row only if "
            "the model is not meant for that patient, and never because its outcome is unknown."
        )
        rows = self._source.all_rows
        if rows.blank_labels or rows.stray_labels:
            text += f" {_DROP_THE_PERIOD}"
        return Advice(text)

    def check_rows(self) -> Advice:
        text = "Check that each label belongs to its row."
        if self._source.cohort.follow_up:
            text += " Also check that the positive label marks an event, and not censoring."
        return Advice(f"{text} If so, a model that is trained on these patients may do better.")

    def correct_risks(self) -> Advice:
        if self._change:
            return _after_change(self._change)
        if self._is_from_log:  # A log need not hold the measurements that a command needs.
            then = "Then evaluate and recalibrate the model on recent patients' measurements."
            return Advice(self._after_other_causes(f"{_FIND_THE_CHANGE} {then}"))
        if self._can_be_corrected:
            return self._correction()
        cannot_fix = "Recalibration adjusts all risks alike, so it cannot fix this."
        return Advice(sentences(self._ask_timing(), cannot_fix, _RETRAIN))

    def check_group(self) -> Advice:
        text = (
            "Do not use the model for that group: neither recalibration nor another threshold can "
            "improve its discrimination. Check that the group's measurements and outcomes are "
            "recorded in the same way as everyone else's. If they are, it needs another model."
        )
        return Advice(sentences(self._ask_timing(), text))

    def settle_doubt(self) -> Advice:
        if self._change:
            return _after_change(self._change)
        if self._can_be_corrected and not self._is_from_log:
            return self._correction()
        if "design_unclear" in self._codes:
            return Advice(_ASK_SAMPLING + " If not, set that option to the rate in these rows.")
        return Advice("Evaluate it again with more patients.")

    @property
    def _can_be_corrected(self) -> bool:
        fit = self._fit
        return fit.mean_is_off or fit.slope_is_off or "diagnostic_contradicted" in self._codes

    def _correction(self) -> Advice:
        sample = self._fit.sample
        if auc(sample).low < USELESS_AUC:
            advice = Advice(f"the AUC may be too low for recalibration to help. {_RETRAIN}")
        elif sample.events < FEWEST_EVENTS:
            advice = Advice("gather more patients, since these are too few to recalibrate on.")
        elif self._predictor:
            advice = self._recalibrate(self._predictor)
        else:
            advice = self._ask_the_developer()
        return advice._replace(text=self._after_other_causes(advice.text))

    def _after_other_causes(self, step: str) -> str:
        """Ask what else could make the risks look wrong. `step` completes the last sentence."""
        source, questions = self._source, [self._ask_timing()]
        is_horizon_unchecked = source.cohort.follow_up and not source.horizon
        if is_horizon_unchecked or "horizon_unclear" in self._codes:
            questions.append(_ASK_HORIZON)
        is_percent = source.keys.get("risk_column", {}).get("scale") == "percent"
        if is_percent and self._fit.correction[1] > _IMPLAUSIBLE_SLOPE:
            questions.append(_ASK_SCALE)
        if source.options["prevalence"] or source.cohort.follow_up:
            return sentences(*questions, _CHECK_DESIGN, "If nothing needs to change,", step)
        return sentences(
            *questions, _ASK_SAMPLING, _ASK_CENSORING, "If none of this applies,", step
        )

    def _ask_timing(self) -> str:
        """Only the user knows whether a grouping column depends on the outcome."""
        is_about_a_group = self._codes & _FAULTS_OF_GROUPS and self._source.options["by"]
        return _ASK_TIMING if is_about_a_group else ""

    def _ask_the_developer(self) -> Advice:
        intercept, slope = self._fit.correction
        text = (
            f"ask the score's developer to correct it, with an intercept of {intercept:.3f} and a "
            f"slope of {slope:.3g}: multiply each risk's log-odds by the slope, and add the "
            "intercept. Then evaluate the new risks on other patients. No risk was changed here."
        )
        return Advice(sentences(text, self._what_would_remain()))

    def _recalibrate(self, predictor: Predictor) -> Advice:
        text = (
            "recalibrate the model on these patients. If someone else runs the service, ask them "
            "to do that."
        )
        if "diagnostic_contradicted" in self._codes:
            text += (
                " Recalibration drops the diagnostic rule, so first check the labels and units of "
                "the rows that contradict it."
            )
        text = sentences(text, self._what_would_remain())
        options: dict[str, Any] = {}
        if self._fit.slope_is_off:
            options["method"] = "slope"
        if "horizon_unclear" in self._codes:
            options["force"] = True
        options |= {"if_version": predictor.version, "out": self._new_folder(predictor)}
        command = self._command(predictor, "recalibrate", options)
        steps = self._how_to_prepare(predictor)
        if self._codes & {"design_unclear", "horizon_unclear"}:  # The question comes first.
            steps = sentences(steps, f"Once you have ruled out those causes, run: {command}")
            return Advice(text, None, steps)
        return Advice(text, command, steps)

    def _what_would_remain(self) -> str:
        if self._codes & _FAULTS_OF_GROUPS or self._fit.is_nonlinear:
            return f"Recalibration will not fix every finding. {_RETRAIN}"
        return ""

    def _command(self, predictor: Predictor, name: str, options: Options) -> str:
        """A command that reads the rows as the evaluation did, and keeps any given threshold."""
        model, folder = predictor.name, {}
        if (file := predictor.file) and file.name != model + SUFFIX:
            model = _not_a_flag(str(file))
        elif file and file.parent != BUNDLED_MODELS:
            folder = {"model_dir": file.parent}
        given: Options = self._source.options
        names = *declared(CohortOptions, "command"), "threshold"
        repeated = {name: given[name] for name in names if given[name] is not None}
        rows = _not_a_flag(self._data.path or self._data.name or _UNNAMED_FILE)
        flags = as_flags({**folder, **repeated, **options})
        return f"{shlex.join(['medpredict', name, model, rows])} {flags}"

    def _new_folder(self, predictor: Predictor) -> str:
        """A folder that holds no model of this name, since such a model may be in service."""
        is_free = not Path("my-models", predictor.name + SUFFIX).exists()
        is_local = self._data.path is not None
        return "my-models" if is_free and is_local else f"recalibrated-{predictor.version}"

    def _how_to_prepare(self, predictor: Predictor) -> str:
        steps = []
        if not predictor.file:
            steps.append("For the command, save the model, and give its file in place of its name.")
        if not self._data.name:
            steps.append(f"For the command, save the rows with their labels as {_UNNAMED_FILE}.")
        return sentences(*steps)


def _after_change(change: Change) -> Advice:
    text = (
        f"Calibration differs between periods: {change.figure} is {change.value:.2f} "
        f"{change.when}, and {change.other_value:.2f} in the others. No single recalibration suits "
        f"both, so {_FIND_THE_CHANGE}"
    )
    step = f"evaluate only the rows {change.latest}."
    if change.may_be_pending:
        return Advice(f"{text} {_DROP_THE_PERIOD} Otherwise, {step}")
    return Advice(f"{text} Then {step}")


def _not_a_flag(path: str) -> str:
    return f"./{path}" if path.startswith("-") else path
