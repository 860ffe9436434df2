"""Options that several commands share."""

import argparse
import os
from pathlib import Path

from medpredict.model.predictor import Predictor
from medpredict.model.store import load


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


def add_sheet(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--sheet", metavar="NAME", help="the sheet to read, if several hold data")


def add_labels(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--positive-label", metavar="V", help="the label that means the disease")
    parser.add_argument("--label-column", metavar="NAME", help="the column that holds the labels")
