"""The commands that save a model: `train`, `recalibrate`, `build` and `promote`."""

import argparse
import os
import shlex
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

from medpredict.building.assembly import assemble
from medpredict.bundled import BUNDLED, bundled_task
from medpredict.cli.arguments import (
    add_flag,
    add_model,
    add_model_dir,
    add_options,
    given_options,
    load_model,
)
from medpredict.cli.terminal import paragraph, table
from medpredict.errors import InputError, ModelFileError, as_flag, as_flags, listed, quoted, spelt
from medpredict.evaluation import wording
from medpredict.ml.algorithms import ALGORITHMS
from medpredict.model import promotion
from medpredict.model.card import Card
from medpredict.model.predictor import Predictor
from medpredict.model.store import install, load
from medpredict.options import BuildOptions, Option, RecalibrateOptions, TrainOptions
from medpredict.task.definition import Task
from medpredict.task.toml_file import read_task
from medpredict.training.guards import refuse_worse
from medpredict.training.recalibrate import recalibrate
from medpredict.training.train import train

_ABOUT_OPTIONS = {
    "logistic": "For teaching. Any of them gives the textbook regression in place of the default, "
    "which chooses its own curves and penalties.",
    "forest": "For teaching and tuning. The defaults suit most cohorts.",
}


def configure_train(parser: argparse.ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group()
    which.add_argument("model", nargs="?", choices=BUNDLED, help="default: all")
    which.add_argument("--task", type=Path, metavar="TASK.toml", help="a task file of your own")
    about = "your own labelled rows, of patients who were all followed for the whole period"
    parser.add_argument("--data", type=Path, metavar="FILE", help=about)
    _add_out(parser)
    add_options(parser, TrainOptions)

    # Each field of a recipe is an option.
    for name, recipe in ALGORITHMS.items():
        group = parser.add_argument_group(f"options of the algorithm {name}", _ABOUT_OPTIONS[name])
        for field in fields(recipe):
            about = f"{field.metadata['help']} (default: the task's, or {field.default})"
            add_flag(group, field.name, Option(about, "N", type=field.type))


def run_train(arguments: argparse.Namespace) -> int:
    if arguments.data and not (arguments.model or arguments.task):
        raise InputError(
            "Say which model the file is for: medpredict train MODEL --data FILE, "
            "or medpredict train --task TASK.toml --data FILE."
        )
    names = [arguments.model] if arguments.model else BUNDLED
    tasks = [read_task(arguments.task)] if arguments.task else list(map(bundled_task, names))
    for algorithm in ALGORITHMS.keys() - {task.algorithm for task in tasks}:
        if misplaced := list(_settings(algorithm, arguments)):
            flag = as_flag(misplaced[0])
            raise InputError(f"{flag} is for the algorithm {algorithm}, not for this model.")

    # Fit all before saving any, so that a failure leaves the folder as it was.
    trained = [_train(task, arguments) for task in tasks]
    _save({predictor: _describe_training(predictor) for predictor in trained}, arguments)
    return 0


def _train(task: Task, arguments: argparse.Namespace) -> Predictor:
    """Training on the user's rows compares with the folder's model, or else the bundled one."""
    try:
        overwritten = load(task.name, arguments.out)
    except ModelFileError:
        overwritten = None
    comparator = overwritten if arguments.data else None
    if arguments.data and not overwritten and task.name in BUNDLED:
        comparator = load(task.name)
    trained = train(
        task if arguments.task else task.name,
        arguments.data,
        options=_settings(task.algorithm, arguments),
        replaces=comparator,
        **given_options(arguments, TrainOptions),
    )
    if overwritten and not (arguments.force or arguments.shadow):
        refuse_worse(trained, overwritten)
    return trained


def _settings(algorithm: str, arguments: argparse.Namespace) -> dict[str, Any]:
    given = {f.name: getattr(arguments, f.name) for f in fields(ALGORITHMS[algorithm])}
    return {name: value for name, value in given.items() if value is not None}


def _describe_training(predictor: Predictor) -> Iterator[str]:
    card, data = predictor.card, predictor.card["data"]
    facts = [f"{data['rows']:,} rows, {data['positive_rows']:,} labelled {card['labels'][1]}."]
    if data["skipped_rows"]:
        facts.append(f"Skipped {data['skipped_rows']:,} bad rows.")
    if data["repeated_rows"]:
        facts.append(f"Rows that repeat another: {data['repeated_rows']:,}.")
    if data["ignored_columns"]:
        facts.append(f"Ignored the columns {listed(map(quoted, data['ignored_columns']), 30)}.")
    yield f"{predictor.name}: {card['algorithm']['name']}, version {predictor.version}"
    yield _facts_and_threshold(card, facts + card["notes"])
    yield table(wording.figures_table(card["performance"]["figures"]))
    stability = card["stability"]
    yield paragraph(
        f"{card['performance']['method']} Over {stability['refits']} bootstrap refits, a patient's "
        f"risk moves by {100 * stability['mean_change']:.1f} percentage points on average, and by "
        f"{100 * stability['high_change']:.1f} or more one time in twenty."
    )
    if comparison := card.get("replaces"):
        yield paragraph(wording.comparison_note(comparison))
        yield table(wording.comparison_table(comparison))
        auc_gain = comparison["auc_difference"]["value"] or 0
        if auc_gain < 0 and not comparison["has_seen_rows"]:
            yield paragraph(
                "The model that it replaces ranks these patients better. `medpredict recalibrate` "
                "would adapt that one to them, and keep its ranking."
            )


def configure_recalibrate(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("file", type=Path, help="labelled rows: CSV, a workbook or another table")
    add_model_dir(parser)
    _add_out(parser)
    add_options(parser, RecalibrateOptions)


def run_recalibrate(arguments: argparse.Namespace) -> int:
    parent = load_model(arguments)
    child = recalibrate(parent, arguments.file, **given_options(arguments, RecalibrateOptions))
    _save({child: _describe_recalibration(child, parent)}, arguments)
    return 0


def _describe_recalibration(predictor: Predictor, parent: Predictor) -> Iterator[str]:
    card = predictor.card
    step = card["lineage"][-1]
    cohort = step["cohort"]
    old_notes = len(parent.card.get("notes", []))
    yield f"{predictor.name}: version {predictor.version}, recalibrated from {parent.version}"
    when = " within the horizon" if "follow_up" in step else ""
    facts = [
        f"{cohort['rows']:,} rows, {cohort['positive_rows']:,} labelled {card['labels'][1]}{when}.",
        f"The new log-odds are {step['intercept']:.3f} + {step['slope']:.3f} times the old ones.",
        *card["notes"][old_notes:],
    ]
    yield _facts_and_threshold(card, facts)
    is_new_threshold = predictor.threshold != parent.threshold
    yield table(wording.before_and_after(step["before"], step["after"], is_new_threshold))
    blanks = ", which is new, so the old figures at it are left blank" if is_new_threshold else ""
    yield paragraph(
        "Recalibration keeps the order of the patients, and so the AUC. The decisions are at the "
        f"threshold of {predictor.threshold:g}{blanks}; `evaluate --against` shows which of them "
        f"change. After: {card['performance']['method']}"
    )


def configure_build(parser: argparse.ArgumentParser) -> None:
    about = "a task file with [equation] or onnx"
    parser.add_argument("--task", type=Path, metavar="TASK.toml", required=True, help=about)
    _add_out(parser)
    about = "rows of your patients, for ranges and drift; they need no labels"
    parser.add_argument("--data", type=Path, metavar="FILE", help=about)
    add_options(parser, BuildOptions)


def run_build(arguments: argparse.Namespace) -> int:
    options = given_options(arguments, BuildOptions)
    built, advice = assemble(arguments.task, arguments.data, options)
    _save({built: _describe_build(built, advice)}, arguments)
    return 0


def _describe_build(predictor: Predictor, advice: list[str]) -> Iterator[str]:
    card = predictor.card
    yield f"{predictor.name}: {card['algorithm']['name']}, version {predictor.version}"
    yield _facts_and_threshold(card, [card["origin"], *card["notes"]])
    yield from (paragraph(spelt(text, as_flags)) for text in advice)
    yield "Nothing is known here of how well it predicts. `medpredict evaluate` measures that."


def configure_promote(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="the model's name")
    about = "folder of model files (default: MEDPREDICT_MODEL_DIR)"
    default = os.environ.get("MEDPREDICT_MODEL_DIR") or None
    parser.add_argument("--model-dir", type=Path, metavar="DIR", default=default, help=about)
    parser.add_argument("--version", help="restore this previous version, and not the shadow")


def run_promote(arguments: argparse.Namespace) -> int:
    name, folder = arguments.model, arguments.model_dir
    if folder is None:
        raise InputError("Say which folder holds the model with", model_dir="DIR")
    if arguments.version is None:
        installed = promotion.promote(name, folder)
    else:
        installed = promotion.restore(name, folder, arguments.version)
    print(f"Version {load(name, folder).version} of {name} is live.")
    if name in installed.kept:
        print(f"Kept the model that it replaces as {installed.kept[name]}")
    return 0


def _add_out(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=_folder, metavar="DIR", required=True, help="folder to save in"
    )
    about = "save it as the shadow of the folder's live model, to try it on live traffic"
    parser.add_argument("--shadow", action="store_true", help=about)


def _folder(name: str) -> Path:
    if Path(name).exists() and not Path(name).is_dir():
        raise InputError(f"--out must be a folder, and {name} is a file.")
    return Path(name)


def _save(summaries: dict[Predictor, Iterator[str]], arguments: argparse.Namespace) -> None:
    """Save the models and then print their summaries, so that a closed pipe cannot lose them."""
    folder = arguments.out
    save = promotion.save_shadows if arguments.shadow else install
    installed = save(list(summaries), folder)
    for predictor, summary in summaries.items():
        print(*summary, f"Saved {installed.saved[predictor.name]}", sep="\n\n")
        if predictor.name in installed.kept:
            print(f"Kept the model that it replaces as {installed.kept[predictor.name]}")
    for name in installed.copied:
        print(f"Copied the bundled {name} model into the new folder. Delete it if unwanted.")
    model_dir = f"--model-dir {shlex.quote(str(folder))}"
    if arguments.shadow:
        for name in installed.saved:
            print(f"After the trial, make it live with: medpredict promote {name} {model_dir}")
    else:
        print(f"Serve with: medpredict serve {model_dir}")


def _facts_and_threshold(card: Card, facts: list[str]) -> str:
    value, target = card["threshold"]["value"], card["threshold"]["target_sensitivity"]
    reason = f"for a sensitivity of {100 * target:g}%" if target else "a fixed value"
    return "\n".join(map(paragraph, [*facts, f"Threshold {value:g}, {reason}."]))
