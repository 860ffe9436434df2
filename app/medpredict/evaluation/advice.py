"""What to do after an evaluation. A command is suggested only if it will run, and help."""

import shlex
from pathlib import Path
from typing import Any, NamedTuple

from medpredict.cohort.follow_up import names_follow_up
from medpredict.cohort.labels import may_be_positive
from medpredict.cohort.rows import Cohort
from medpredict.errors import as_flags, quoted
from medpredict.evaluation.checks import FEWEST_EVENTS, USELESS_AUC, Checks
from medpredict.evaluation.schema import Evaluation
from medpredict.evaluation.verdict import Code
from medpredict.model.file_format import SUFFIX
from medpredict.model.predictor import Predictor
from medpredict.model.store import BUNDLED_MODELS

_UNNAMED_FILE = "labelled-rows.csv"
_TRAIN = "a model that is trained on these patients may do better."
_CHECK_CODING = "Check how the outcome was coded, and correct the file or the options."
_MORE_PATIENTS = "Evaluate it again with more patients."
_MEND_ROWS = (
    "Correct the rows that cannot be used, and evaluate again. Remove a row only if the model is "
    "not meant for that patient, and never because its outcome is unknown."
)
_WERE_THEY_PICKED = (
    "Were the rows picked by their outcome, as in a case-control study? Then evaluate again with "
    "--prevalence and the share of the population that has it. If not: "
)
_STATE_PREVALENCE = _WERE_THEY_PICKED + "Give --prevalence with the share in these rows."
_IS_THE_HORIZON_RIGHT = (
    "Is the risk for another length of time? Then evaluate again with --time-column, and with that "
    "time as --horizon, in the column's unit. If not: "
)
_IS_IT_A_RISK = (
    "Is the column a measurement in percent, and not a risk? Then evaluate again with --risk-scale "
    "points. If not: "
)
_SLOPE_OF_NO_RISK = 2


class Advice(NamedTuple):
    text: str
    command: str | None = None


class Adviser:
    def __init__(self, predictor: Predictor, cohort: Cohort, options: dict[str, Any]) -> None:
        """`options` are those of the evaluation that the commands must repeat."""
        self._predictor, self._cohort = predictor, cohort
        given = {name: value for name, value in options.items() if value is not None}
        self._options = {name: value for name, value in given.items() if as_flags({name: value})}

    def advise(self, result: Evaluation, checks: Checks) -> Advice:
        codes = {finding["code"] for finding in result["findings"]}
        if "labels_reversed" in codes:
            return self._relabel()
        if "training_overlap" in codes:
            return Advice("Evaluate the model on patients that it has not seen.")
        if "rows_excluded" in codes:
            return Advice(_MEND_ROWS)
        if "poor_ranking" in codes:
            return Advice(_check_rows(result))
        if result["conclusion"] == "fits":
            return Advice("")
        if checks.mean_is_off or checks.slope_is_off or "diagnostic_contradicted" in codes:
            return self._recalibrate(result, checks, codes)
        if result["conclusion"] == "does_not_fit":
            return Advice(f"Recalibration moves all risks alike, and cannot mend this: {_TRAIN}")
        return Advice(_to_conclude(result))

    def _relabel(self) -> Advice:
        task, negative = self._predictor.task, self._cohort.coding["negative"]
        was_chosen = {"positive_label", "negative_label"} & self._options.keys()
        if was_chosen or not all(may_be_positive(task, value) for value in negative):
            return Advice(_CHECK_CODING)
        return Advice(
            f"If {' or '.join(negative)} means {task.labels[1]}, say so.{self._how_to_prepare()}",
            self._command("evaluate", positive_label=negative),
        )

    def _recalibrate(self, result: Evaluation, checks: Checks, codes: set[Any]) -> Advice:
        question = _question(result, checks, self._cohort)
        if (result["figures"]["auc"]["low"] or 0) < USELESS_AUC:
            return Advice(f"{question}It may rank too poorly to recalibrate, so {_TRAIN}")
        if checks.events < FEWEST_EVENTS:
            return Advice(f"{question}Gather more patients: these are too few to recalibrate on.")

        text = f"{question}Recalibrate the model to these patients."
        if "diagnostic_contradicted" in codes:
            text += " That drops the diagnostic rule, so first check those rows' labels and units."
        if "subgroup_miscalibrated" in codes or checks.is_bent:
            text += f" That will not mend all that was found, so {_TRAIN}"
        text += self._how_to_prepare()
        method = {"method": "slope"} if checks.slope_is_off else {}
        version = self._predictor.version
        force = {"force": True} if "horizon_unclear" in codes else {}
        options = {**method, **force, "if_version": version, "out": self._new_folder()}
        command = self._command("recalibrate", **options)
        if codes & {"design_unclear", "horizon_unclear"}:  # The question must be answered first.
            return Advice(f"{text} In that case only, the command is: {command}")
        return Advice(text, command)

    def _command(self, name: str, **options: Any) -> str:
        model, folder = self._predictor.name, {}
        if (file := self._predictor.file) and file.name != model + SUFFIX:
            model = _not_a_flag(str(file))
        elif file and file.parent != BUNDLED_MODELS:
            folder = {"model_dir": file.parent}
        rows = _not_a_flag(self._cohort.data.path or self._cohort.data.name or _UNNAMED_FILE)
        flags = as_flags(folder | self._options | options)
        return f"{shlex.join(['medpredict', name, model, rows])} {flags}"

    def _new_folder(self) -> str:
        """One that holds no model of this name, which may be in service."""
        is_free = not Path("my-models", self._predictor.name + SUFFIX).exists()
        is_local = self._cohort.data.path is not None
        return "my-models" if is_free and is_local else f"recalibrated-{self._predictor.version}"

    def _how_to_prepare(self) -> str:
        steps = ""
        if not self._predictor.file:
            steps += " For the command, save the model, and give its file in place of its name."
        if not self._cohort.data.name:
            steps += f" For the command, save the rows with their labels as {_UNNAMED_FILE}."
        return steps


def advise_on_risks(result: Evaluation, checks: Checks, cohort: Cohort) -> str:
    """For a column of risks. There is no model to run a command on, so it is all in words."""
    codes = {finding["code"] for finding in result["findings"]}
    if "labels_reversed" in codes:
        return f"{_CHECK_CODING} Check too that a higher value in the column means a higher risk."
    if "rows_excluded" in codes:
        return _MEND_ROWS
    if "poor_ranking" in codes:
        return _check_rows(result)
    if "ranking_only" in codes:
        return "To judge its fit, give the risk that the score's authors state for each total."
    if result["conclusion"] == "fits":
        return ""
    if checks.mean_is_off or checks.slope_is_off:
        return _question(result, checks, cohort) + _correction(result, checks, codes)
    if result["conclusion"] == "does_not_fit":
        return f"No correction of all the risks alike can mend this: {_TRAIN}"
    return _to_conclude(result)


def advise_on_served(result: Evaluation, checks: Checks, cohort: Cohort) -> str:
    """For an audit log, which need not hold the measurements that a command would need."""
    codes = {finding["code"] for finding in result["findings"]}
    if "rows_excluded" in codes:
        return (
            "Find the outcomes that are lacking or cannot be read. If those of recent months are "
            "still to come, remove all outcomes of the patients who were first scored then."
        )
    if result["conclusion"] == "does_not_fit" and "poor_ranking" not in codes:
        return (_IS_THE_HORIZON_RIGHT if "horizon_unclear" in codes else "") + (
            "Find out what has changed: the patients, a measurement, or how outcomes are recorded. "
            "Then evaluate and recalibrate the model on a file of recent patients' measurements."
        )
    return (
        _to_conclude(result)
        if result["conclusion"] == "inconclusive"
        else advise_on_risks(result, checks, cohort)
    )


def _correction(result: Evaluation, checks: Checks, codes: set[Any]) -> str:
    if (result["figures"]["auc"]["low"] or 0) < USELESS_AUC:
        return f"It may rank too poorly to be corrected, so {_TRAIN}"
    if checks.events < FEWEST_EVENTS:
        return "Gather more patients: these are too few to correct the risks on."
    intercept, slope = checks.correction
    text = (
        f"Ask the score's maker to correct it, with an intercept of {intercept:.3f} and a slope of "
        f"{slope:.3g}: multiply each risk's log-odds by the slope, and add the intercept. Then "
        "evaluate the new risks on other patients. No risk was changed here."
    )
    if "subgroup_miscalibrated" in codes or checks.is_bent:
        text += f" That will not mend all that was found, so {_TRAIN}"
    return text


def _check_rows(result: Evaluation) -> str:
    what = "belongs to its row"
    if "follow_up" in result:
        what += ", and marks the event and not the leaving, as a column called censored does"
    return f"Check that each label {what}. If it does, {_TRAIN}"


def _to_conclude(result: Evaluation) -> str:
    return _STATE_PREVALENCE if _found(result, "design_unclear") else _MORE_PATIENTS


def _question(result: Evaluation, checks: Checks, cohort: Cohort) -> str:
    """What else would make the risks look wrong. It goes before any advice to correct them."""
    if _found(result, "horizon_unclear"):
        return _IS_THE_HORIZON_RIGHT
    is_percent = "risk_column" in result and result["risk_column"]["scale"] == "percent"
    if is_percent and checks.correction[1] > _SLOPE_OF_NO_RISK:
        return _IS_IT_A_RISK
    if not checks.mean_is_off or result["prevalence"] is not None or "follow_up" in result:
        return ""
    if times := list(filter(names_follow_up, cohort.ignored_columns)):
        return (
            f"Is the risk within a set time, and {quoted(times[0])} the length of follow-up? Then "
            f"evaluate again with --time-column and --horizon. {_WERE_THEY_PICKED}"
        )
    return _WERE_THEY_PICKED


def _found(result: Evaluation, code: Code) -> bool:
    return any(finding["code"] == code for finding in result["findings"])


def _not_a_flag(path: str) -> str:
    return f"./{path}" if path.startswith("-") else path
