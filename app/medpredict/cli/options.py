"""Options that several commands share."""

import argparse
import os
from pathlib import Path
from typing import Any

from medpredict.model.predictor import Predictor
from medpredict.model.store import load
from medpredict.schema.columns import parse_choices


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


def add_threshold(parser: argparse.ArgumentParser) -> None:
    def probability(text: str) -> float:
        if not 0 <= float(text) <= 1:
            raise argparse.ArgumentTypeError("must be from 0 to 1")
        return float(text)

    about = "predict the disease from this probability on (default: the model's own)"
    parser.add_argument("--threshold", type=probability, metavar="T", help=about)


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
    """The options of `add_reading`, and of `add_labels` if the command has them, as keywords."""
    names = "sheet", "encoding", "positive_label", "label_column"
    given = {name: value for name, value in vars(options).items() if name in names}
    return {**given, "columns": parse_choices(options.column)}


def add_labels(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--positive-label", metavar="V", help="the label that means the disease")
    parser.add_argument("--label-column", metavar="NAME", help="the column that holds the labels")
