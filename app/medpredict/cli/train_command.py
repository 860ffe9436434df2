"""`medpredict train`."""

import argparse
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any, get_args

from medpredict.bundled import BUNDLED, bundled_task
from medpredict.cli.options import add_design, add_labels, add_reading, add_saving, reading, saving
from medpredict.cli.saving import model_in, save_and_report, threshold_line
from medpredict.cli.terminal import paragraph, table
from medpredict.errors import InputError, as_flag, listed, quoted
from medpredict.evaluation import wording
from medpredict.ml.algorithms import ALGORITHMS
from medpredict.model.predictor import Predictor
from medpredict.model.store import load
from medpredict.task.definition import Task
from medpredict.task.toml_file import read_task
from medpredict.training.fit import train
from medpredict.training.guards import refuse_worse

_ABOUT_OPTIONS = {
    "logistic": "For teaching. Any of them gives the textbook regression in place of the default, "
    "which chooses its own curves and penalties.",
    "forest": "For teaching and tuning. The defaults suit most cohorts.",
}


def configure(parser: argparse.ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group()
    which.add_argument("model", nargs="?", choices=BUNDLED, help="default: all")
    which.add_argument("--task", type=Path, metavar="TASK.toml", help="a task file of your own")
    parser.add_argument("--data", type=Path, metavar="FILE", help="your own labelled rows")
    add_saving(parser)
    add_labels(parser)
    add_design(parser)
    add_reading(parser)
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")

    # Each field of a recipe is an option.
    for name, recipe in ALGORITHMS.items():
        group = parser.add_argument_group(f"options of the algorithm {name}", _ABOUT_OPTIONS[name])
        for field in fields(recipe):
            how: dict[str, Any] = {"type": field.type, "metavar": "N"}
            if field.type is bool:
                how = {"action": argparse.BooleanOptionalAction}
            elif get_args(field.type):
                how = {"choices": get_args(field.type)}
            about = f"{field.metadata['help']} (default: the task's, or {field.default})"
            group.add_argument(as_flag(field.name), help=about.replace("%", "%%"), **how)


def run(options: argparse.Namespace) -> int:
    if options.data and not (options.model or options.task):
        raise InputError(
            "Say which model the file is for: medpredict train MODEL --data FILE, "
            "or medpredict train --task TASK.toml --data FILE."
        )
    names = [options.model] if options.model else list(BUNDLED)
    tasks = [read_task(options.task)] if options.task else list(map(bundled_task, names))
    for algorithm in ALGORITHMS.keys() - {task.algorithm for task in tasks}:
        if misplaced := list(_settings(algorithm, options)):
            flag = as_flag(misplaced[0])
            raise InputError(f"{flag} is for the algorithm {algorithm}, not for this model.")

    # Fit all before saving any, so that a failure leaves the folder as it was.
    trained = [_train(task, options) for task in tasks]
    save_and_report(trained, options.out, _summary)
    return 0


def _train(task: Task, options: argparse.Namespace) -> Predictor:
    name = task.name
    replaced = overwritten = model_in(options.out, name)
    if options.data and not replaced and name in BUNDLED:
        replaced = load(name)
    trained = train(
        task if options.task else name,
        options.data,
        options=_settings(task.algorithm, options),
        replaces=replaced if options.data else None,
        seed=options.seed,
        **saving(options),
        **reading(options),
    )
    if overwritten and not options.force:
        refuse_worse(trained, overwritten)
    return trained


def _summary(predictor: Predictor) -> Iterator[str]:
    card, data = predictor.card, predictor.card["data"]
    facts = [f"{data['rows']:,} rows, {data['positive_rows']:,} labelled {card['labels'][1]}."]
    if data["skipped_rows"]:
        facts.append(f"Skipped {data['skipped_rows']:,} bad rows.")
    if data["repeated_rows"]:
        facts.append(f"Rows that repeat another: {data['repeated_rows']:,}.")
    if data["ignored_columns"]:
        facts.append(f"Ignored the columns {listed(map(quoted, data['ignored_columns']), 30)}.")
    yield f"{predictor.name}: {card['algorithm']['name']}, version {predictor.version}"
    yield "\n".join(paragraph(text) for text in [*facts, *card["notes"], threshold_line(card)])
    yield table(wording.figures_table(card["performance"]["figures"]))
    stability = card["stability"]
    yield paragraph(
        f"{card['performance']['method']} Over {stability['refits']} bootstrap refits, a patient's "
        f"risk moves by {100 * stability['mean_change']:.1f} points on average, and by "
        f"{100 * stability['high_change']:.1f} or more one time in twenty."
    )
    if comparison := card.get("replaces"):
        yield paragraph(wording.comparison_note(comparison))
        yield table(wording.comparison_table(comparison))
        if (comparison["auc_difference"]["value"] or 0) < 0 and not comparison["has_seen_rows"]:
            yield paragraph(
                "The model that it replaces ranks these patients better. `medpredict recalibrate` "
                "would adapt that one to them, and keep its ranking."
            )


def _settings(algorithm: str, options: argparse.Namespace) -> dict[str, Any]:
    given = {f.name: getattr(options, f.name) for f in fields(ALGORITHMS[algorithm])}
    return {name: value for name, value in given.items() if value is not None}
