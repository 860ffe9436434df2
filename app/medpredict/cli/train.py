"""`medpredict train`."""

import argparse
import shlex
import textwrap
from dataclasses import fields
from pathlib import Path
from typing import Any, get_args

from medpredict.cli.options import add_labels, add_reading, reading
from medpredict.cli.report import figures_table
from medpredict.errors import InputError
from medpredict.ml.algorithms import ALGORITHMS
from medpredict.model.folder import install
from medpredict.model.predictor import Predictor
from medpredict.tasks import BUNDLED, bundled_task
from medpredict.training.train import train


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", choices=BUNDLED, help="default: all")
    parser.add_argument("--out", type=Path, metavar="DIR", required=True, help="folder to save in")
    parser.add_argument("--data", type=Path, metavar="FILE", help="your own labelled rows")
    add_labels(parser)
    add_reading(parser)
    parser.add_argument("--skip-bad-rows", action="store_true", help="train on the other rows")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")

    # Each field of a recipe is an option.
    for name, algorithm in ALGORITHMS.items():
        group = parser.add_argument_group(f"options of the algorithm {name}")
        for field in fields(algorithm.recipe):
            how: dict[str, Any] = {"type": field.type, "metavar": "N"}
            if field.type is bool:
                how = {"action": argparse.BooleanOptionalAction}
            elif get_args(field.type):
                how = {"choices": get_args(field.type)}
            about = f"{field.metadata['help']} (default: the task's, or {field.default})"
            group.add_argument(_flag(field.name), help=about.replace("%", "%%"), **how)
        if name == "logistic":
            for flag, value in (("--square-root", "sqrt"), ("--no-square-root", "none")):
                about = f"the same as --transform {value}"
                group.add_argument(
                    flag, dest="transform", action="store_const", const=value, help=about
                )


def run(options: argparse.Namespace) -> int:
    if options.data and not options.model:
        raise InputError("Say which model the file is for: medpredict train MODEL --data FILE.")
    if options.out.exists() and not options.out.is_dir():
        raise InputError(f"--out must be a folder, and {options.out} is a file.")
    names = [options.model] if options.model else list(BUNDLED)
    for algorithm in ALGORITHMS.keys() - {bundled_task(name).algorithm for name in names}:
        for name in _settings(algorithm, options):
            raise InputError(f"{_flag(name)} is for the algorithm {algorithm}, not for this model.")

    # Fit all before saving any, so that a failure leaves the folder as it was.
    trained = [_train(name, options) for name in names]
    # Save before printing, since the reader of the output may have left.
    installed = install(trained, options.out)
    for predictor in trained:
        print(f"{_summary(predictor)}\nSaved {installed.saved[predictor.name]}")
        if predictor.name in installed.kept:
            print(f"Kept the model that it replaces as {installed.kept[predictor.name]}")
    for name in installed.copied:
        print(f"Copied the bundled {name} model into the new folder. Delete it if unwanted.")
    print(f"Serve with: medpredict serve --model-dir {shlex.quote(str(options.out))}")
    return 0


def _train(name: str, options: argparse.Namespace) -> Predictor:
    return train(
        name,
        options.data,
        options=_settings(bundled_task(name).algorithm, options),
        seed=options.seed,
        skip_bad_rows=options.skip_bad_rows,
        **reading(options),
    )


def _summary(predictor: Predictor) -> str:
    card, data, task = predictor.card, predictor.card["data"], predictor.task
    lines = [
        f"{task.name}: {card['algorithm']['name']}, version {predictor.version}",
        f"{data['rows']:,} rows, {data['positive_rows']:,} labelled {task.labels[1]}.",
    ]
    if data["skipped_rows"]:
        lines.append(f"Skipped {data['skipped_rows']:,} bad rows.")
    if data["repeated_rows"]:
        lines.append(f"{data['repeated_rows']:,} rows repeat another, and share its fold.")
    lines += map(textwrap.fill, card["notes"])
    lines += [
        f"Threshold {predictor.threshold:g}, for a sensitivity of {task.sensitivity:.0%}.\n",
        figures_table(card["performance"]["figures"]),
        f"\n{textwrap.fill(card['performance']['method'], 80)}\n",
    ]
    return "\n".join(lines)


def _settings(algorithm: str, options: argparse.Namespace) -> dict[str, Any]:
    given = {f.name: getattr(options, f.name) for f in fields(ALGORITHMS[algorithm].recipe)}
    return {name: value for name, value in given.items() if value is not None}


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
