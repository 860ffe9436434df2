"""What to do after an evaluation. Each finding in `verdict` names its advice from here.

A command is suggested only if it will run, and help.
"""

import shlex
from collections.abc import Mapping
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

_UNNAMED_FILE = "labelled-rows.csv"
_SLOPE_OF_NO_RISK = 2
_TRAIN = "a model that is trained on these patients may do better."
_CHECK_CODING = "Check how the outcome was coded, and correct the file or your choices."
_WERE_THEY_PICKED = sentences(
    "Were the rows picked by their outcome, as in a case-control study? Then evaluate again with",
    mention("prevalence") + " and the share of the population that has it.",
)
_WERE_THEY_FOLLOWED = sentences(
    "Is follow-up incomplete, so that some patients left or have not yet had time for the outcome?",
    "Then evaluate again with " + mention("time_column") + " and " + mention("horizon") + ".",
)
_IS_THE_DESIGN_RIGHT = (
    "A correction would be wrong if the rows were picked by their outcome, or if follow-up is "
    "incomplete, in any way that you have not stated. Otherwise:"
)
_DROP_THE_PERIOD = (
    "If outcomes are still pending for the latest weeks or months, remove every row of that whole "
    "period, also those whose outcome is already known."
)
_IS_THE_HORIZON_RIGHT = sentences(
    "Is the risk for another length of time? Then evaluate again with",
    mention("time_column") + ", and with that time as",
    mention("horizon") + ", in the column's unit.",
)
_IS_IT_A_RISK = sentences(
    "Is the column a measurement in percent, and not a risk? Then evaluate again with",
    mention("risk_scale", "points") + ".",
)


class Advice(NamedTuple):
    text: str = ""
    command: str | None = None
    on_command: str = ""  # more text, for a reader who can run commands


class Adviser:
    def __init__(
        self, source: Source, fit: GoodnessOfFit, change: Change | None, result: Mapping[str, Any]
    ) -> None:
        self._source, self._fit, self._is_served = source, fit, "audit" in source.keys
        self._change = change
        self._least_auc = result["figures"]["auc"]["low"] or 0
        self._predictor, self._data = source.predictor, source.cohort.data
        self._codes = {finding["code"] for finding in result["findings"]}

    def check_coding(self) -> Advice:
        if not self._predictor:
            return Advice(
                f"{_CHECK_CODING} Check too that a higher value in the column means a higher risk."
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
        if self._is_served:
            return Advice(
                "Find the outcomes that are lacking or cannot be read. If those of recent months "
                "are still to come, remove all outcomes of the patients who were first scored then."
            )
        text = (
            "Correct the rows that cannot be used, and evaluate again. Remove a single row only if "
            "the model is not meant for that patient, and never because its outcome is unknown."
        )
        rows = self._source.all_rows
        return Advice(
            sentences(text, _DROP_THE_PERIOD * bool(rows.blank_labels or rows.stray_labels))
        )

    def check_rows(self) -> Advice:
        what = "belongs to its row"
        if self._source.cohort.follow_up:
            what += ", and marks the event and not the leaving, as a column called censored does"
        return Advice(f"Check that each label {what}. If it does, {_TRAIN}")

    def correct_risks(self) -> Advice:
        if self._change:
            return self._after_change(self._change)
        if self._is_served:  # A log need not hold the measurements that a command needs.
            text = (
                "Find out what has changed: the patients, a measurement, or how outcomes are "
                "recorded. Then evaluate and recalibrate the model on a file of recent patients' "
                "measurements."
            )
            return Advice(sentences(self._question(), text))
        if self._can_be_corrected:
            return self._correction()
        if self._predictor:
            return Advice(f"Recalibration moves all risks alike, and cannot mend this: {_TRAIN}")
        return Advice(f"No correction of all the risks alike can mend this: {_TRAIN}")

    def settle_doubt(self) -> Advice:
        if self._change:
            return self._after_change(self._change)
        if self._can_be_corrected and not self._is_served:
            return self._correction()
        if "design_unclear" in self._codes:
            answer = "If not, give " + mention("prevalence") + " with the share in these rows."
            return Advice(sentences(_WERE_THEY_PICKED, answer))
        return Advice("Evaluate it again with more patients.")

    @property
    def _can_be_corrected(self) -> bool:
        fit = self._fit
        return fit.mean_is_off or fit.slope_is_off or "diagnostic_contradicted" in self._codes

    def _correction(self) -> Advice:
        predictor = self._predictor
        if self._least_auc < USELESS_AUC:
            purpose = "recalibrate" if predictor else "be corrected"
            advice = Advice(f"It may rank too poorly to {purpose}, so {_TRAIN}")
        elif self._fit.events < FEWEST_EVENTS:
            purpose = "recalibrate" if predictor else "correct the risks"
            advice = Advice(f"Gather more patients: these are too few to {purpose} on.")
        else:
            advice = self._recalibrate(predictor) if predictor else self._ask_the_maker()
        return advice._replace(text=sentences(self._question(), advice.text))

    def _question(self) -> str:
        """What else would make the risks look wrong. It goes before any advice to correct them."""
        source, questions = self._source, []
        if "horizon_unclear" in self._codes:
            questions.append(_IS_THE_HORIZON_RIGHT)
        is_percent = source.keys.get("risk_column", {}).get("scale") == "percent"
        if is_percent and self._fit.correction[1] > _SLOPE_OF_NO_RISK:
            questions.append(_IS_IT_A_RISK)
        if source.options["prevalence"] or source.cohort.follow_up:
            return sentences(*questions, _IS_THE_DESIGN_RIGHT)
        return sentences(*questions, _WERE_THEY_PICKED, _WERE_THEY_FOLLOWED, "If not:")

    def _after_change(self, change: Change) -> Advice:
        found = (
            f"The risks are not off alike in all periods: {change.figure} is {change.value:.2f} "
            f"{change.when}, and {change.other_value:.2f} in the others. No single correction "
            "suits both. Find out what changed: the patients, a measurement, or how outcomes are "
            "recorded."
        )
        pending = _DROP_THE_PERIOD * change.may_be_pending
        step = f"{'Otherwise,' if pending else 'Then'} evaluate the rows {change.latest} alone."
        return Advice(sentences(found, pending, step))

    def _ask_the_maker(self) -> Advice:
        intercept, slope = self._fit.correction
        text = (
            f"Ask the score's maker to correct it, with an intercept of {intercept:.3f} and a "
            f"slope of {slope:.3g}: multiply each risk's log-odds by the slope, and add the "
            "intercept. Then evaluate the new risks on other patients. No risk was changed here."
        )
        return Advice(sentences(text, self._what_would_remain()))

    def _recalibrate(self, predictor: Predictor) -> Advice:
        text = "Recalibrate the model to these patients, or ask whoever runs the service to."
        if "diagnostic_contradicted" in self._codes:
            text += " That drops the diagnostic rule, so first check those rows' labels and units."
        text = sentences(text, self._what_would_remain())
        steps = self._how_to_prepare(predictor)
        options: dict[str, Any] = {}
        if self._fit.slope_is_off:
            options["method"] = "slope"
        if "horizon_unclear" in self._codes:
            options["force"] = True
        options |= {"if_version": predictor.version, "out": self._new_folder(predictor)}
        command = self._command(predictor, "recalibrate", options)
        if self._codes & {"design_unclear", "horizon_unclear"}:  # The question comes first.
            return Advice(
                text, None, sentences(steps, f"In that case only, the command is: {command}")
            )
        return Advice(text, command, steps)

    def _what_would_remain(self) -> str:
        of_groups = {"subgroup_miscalibrated", "subgroup_poor_ranking"}
        would_remain = self._codes & of_groups or self._fit.is_bent
        return f"That will not mend all that was found, so {_TRAIN}" if would_remain else ""

    def _command(self, predictor: Predictor, name: str, options: Options) -> str:
        """It reads the rows as the evaluation did, and keeps any threshold that was given."""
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
        """One that holds no model of this name, which may be in service."""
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


def _not_a_flag(path: str) -> str:
    return f"./{path}" if path.startswith("-") else path
