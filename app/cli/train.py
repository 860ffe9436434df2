"""`medpredict train`."""

import argparse
import shlex
import textwrap
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, get_args

from app import artifact
from app.artifact import Artifact
from app.atomic import replacing
from app.cli.options import add_labels, add_sheet
from app.cli.report import figures_table
from app.errors import InputError
from app.tasks import TASKS
from app.tasks.task import Task
from app.training.cohort import read_cohort
from app.training.train import train


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", choices=TASKS, help="default: all")
    parser.add_argument("--out", type=Path, metavar="DIR", required=True, help="folder to save in")
    parser.add_argument("--data", type=Path, metavar="FILE", help="your own labelled rows")
    add_labels(parser)
    add_sheet(parser)
    parser.add_argument("--skip-bad-rows", action="store_true", help="train on the other rows")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")

    # Each field of a recipe is an option.
    for recipe in {type(task.recipe): task.recipe for task in TASKS.values()}.values():
        users = ", ".join(t.name for t in TASKS.values() if type(t.recipe) is type(recipe))
        group = parser.add_argument_group(f"algorithm options ({users})")
        for field in fields(recipe):
            how: dict[str, Any] = {"type": field.type, "metavar": "N"}
            if field.type is bool:
                how = {"action": argparse.BooleanOptionalAction}
            elif get_args(field.type):
                how = {"choices": get_args(field.type)}
            about = f"{field.metadata['help']} (default: {getattr(recipe, field.name)})"
            group.add_argument(_flag(field.name), help=about.replace("%", "%%"), **how)


def run(options: argparse.Namespace) -> int:
    if options.data and not options.model:
        raise InputError("Say which model the file is for: medpredict train MODEL --data FILE.")
    if options.out.exists() and not options.out.is_dir():
        raise InputError(f"--out must be a folder, and {options.out} is a file.")
    if options.seed < 0:
        raise InputError("--seed must be 0 or more.")
    tasks = [TASKS[options.model]] if options.model else list(TASKS.values())
    for other in TASKS.values():
        for name in _settings(other, options):
            if not any(hasattr(task.recipe, name) for task in tasks):
                raise InputError(f"{_flag(name)} is for {other.name}, not for {options.model}.")

    # Fit all before saving any, so that a failure leaves the folder as it was.
    trained = [_train(task, options) for task in tasks]
    options.out.mkdir(parents=True, exist_ok=True)
    for model in trained:
        artifact.save(model, path := artifact.path_in(options.out, model.task))
        print(f"Saved {path}")
    for task in TASKS.values():
        bundled, path = artifact.path_in(None, task), artifact.path_in(options.out, task)
        if not path.exists():
            with replacing(path) as file:
                file.write(bundled.read_bytes())
            print(f"Copied the bundled {task.name} model to {path}, as a folder needs every model.")
    print(f"Serve with: medpredict serve --model-dir {shlex.quote(str(options.out))}")
    return 0


def _train(task: Task, options: argparse.Namespace) -> Artifact:
    recipe = replace(task.recipe, **_settings(task, options))
    cohort = read_cohort(
        task,
        options.data or task.bundled.path,
        training=True,
        positive_label=options.positive_label,
        label_column=options.label_column,
        sheet=options.sheet,
    )
    if not options.skip_bad_rows:
        cohort.require_all_rows()
    model = train(task, cohort, recipe, options.seed, options.data and options.data.name)

    card, data = model.card, model.card["data"]
    print(f"{task.name}: {card['algorithm']['name']}, version {model.version}")
    print(f"{data['rows']:,} rows, {data['positive_rows']:,} labelled {task.labels[1]}.")
    if cohort.skipped:
        print(
            textwrap.fill(
                f"Skipped {len(cohort.skipped):,} bad rows: {str(list(cohort.skipped))[1:-1]}."
            )
        )
    if data["repeated_rows"]:
        print(
            f"{data['repeated_rows']:,} rows repeat another; each stays in one fold with its twin."
        )
    print(f"Threshold {model.threshold:g}, for a sensitivity of {task.sensitivity:.0%}.\n")
    print(figures_table(card["performance"]["figures"]))
    print(f"\n{textwrap.fill(card['performance']['method'], 80)}\n")
    return model


def _settings(task: Task, options: argparse.Namespace) -> dict[str, Any]:
    given = {field.name: getattr(options, field.name) for field in fields(task.recipe)}
    return {name: value for name, value in given.items() if value is not None}


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
