"""Options that several commands share."""

import argparse
import os
from pathlib import Path
from typing import Any

from medpredict.errors import InputError
from medpredict.model.predictor import Predictor
from medpredict.model.store import load
from medpredict.task.columns import parse_choices

_FOLLOW_UP_OPTIONS = "time_column", "horizon", "competing_label"
LABEL_OPTIONS = "positive_label", "negative_label", "label_column"


def add_model(parser: argparse.ArgumentParser) -> None:
    about = "a model's name, such as diabetes or breast-cancer, or the path of its .joblib file"
    parser.add_argument("model", metavar="MODEL", help=about)


def add_model_dir(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--model-dir",
        type=Path,
        metavar="DIR",
        default=os.environ.get("MEDPREDICT_MODEL_DIR"),
        help="folder of model files (default: MEDPREDICT_MODEL_DIR, or the bundled models)",
    )


def load_model(options: argparse.Namespace) -> Predictor:
    return load(options.model, options.model_dir)


def _probability(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError("must be from 0 to 1, such as 0.08 for 8%")
    return float(text)


def add_threshold(parser: argparse._ActionsContainer, default: str = "the model's own") -> None:
    about = f"predict the disease from this probability on (default: {default})"
    parser.add_argument("--threshold", type=_probability, metavar="T", help=about)


def add_saving(parser: argparse.ArgumentParser) -> None:
    """The options of the commands that make a new model."""
    parser.add_argument("--out", type=Path, metavar="DIR", required=True, help="folder to save in")
    rule = parser.add_mutually_exclusive_group()
    about = "pick the threshold that finds this share of the cases (default: the model's)"
    rule.add_argument("--sensitivity", type=_probability, metavar="S", help=about)
    add_threshold(rule, default="picked for the sensitivity")
    parser.add_argument("--skip-bad-rows", action="store_true", help="go on with the other rows")
    parser.add_argument(
        "--force", action="store_true", help="save it despite a doubt about the labels or the model"
    )


def saving(options: argparse.Namespace) -> dict[str, Any]:
    """The options of `add_saving`, as keywords."""
    if options.out.exists() and not options.out.is_dir():
        raise InputError(f"--out must be a folder, and {options.out} is a file.")
    return {
        name: getattr(options, name)
        for name in ("sensitivity", "threshold", "skip_bad_rows", "force")
    }


def add_reading(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--column",
        action="append",
        default=[],
        metavar="FEATURE=HEADER",
        help="say which column is a feature, or with no HEADER that none is; repeat it for more",
    )
    parser.add_argument("--encoding", metavar="NAME", help="of a text file (default: a guess)")
    parser.add_argument("--sheet", metavar="NAME", help="the sheet to read, if several hold data")


def reading(options: argparse.Namespace) -> dict[str, Any]:
    """The options of `add_reading`, and any of `add_labels` and `add_design`, as keywords."""
    names = "sheet", "encoding", *LABEL_OPTIONS, "group_column", "prevalence", *_FOLLOW_UP_OPTIONS
    given = {name: value for name, value in vars(options).items() if name in names}
    return {**given, "columns": parse_choices(options.column)}


def add_labels(parser: argparse.ArgumentParser) -> None:
    for flag, meaning in (("--positive-label", "the disease"), ("--negative-label", "its absence")):
        about = f"a label that means {meaning}; repeat it for more"
        parser.add_argument(flag, action="append", metavar="V", help=about)
    parser.add_argument("--label-column", metavar="NAME", help="the column that holds the labels")


def add_follow_up(parser: argparse.ArgumentParser) -> None:
    about = "the length of follow-up; the label then says how that ended"
    parser.add_argument("--time-column", metavar="NAME", help=about)
    about = "the risk is of the event within this time, in that column's unit"
    parser.add_argument("--horizon", type=float, metavar="H", help=about)
    about = "the label of an event, such as another death, that rules the outcome out"
    parser.add_argument("--competing-label", action="append", metavar="L", help=about)


def add_design(parser: argparse.ArgumentParser) -> None:
    about = "the patient's id, for repeat visits (default: an id column; '' for none)"
    parser.add_argument("--group-column", metavar="NAME", help=about)
    about = "for rows picked by outcome (case-control): the share of the population that has it"
    parser.add_argument("--prevalence", type=_probability, metavar="P", help=about)
