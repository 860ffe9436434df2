"""`medpredict build`."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from medpredict.building.assembly import build
from medpredict.cli.options import add_reading, reading
from medpredict.cli.saving import save_and_report, threshold_line
from medpredict.cli.terminal import paragraph
from medpredict.model.predictor import Predictor


def configure(parser: argparse.ArgumentParser) -> None:
    about = "a task file with [equation] or onnx"
    parser.add_argument("--task", type=Path, metavar="TASK.toml", required=True, help=about)
    parser.add_argument("--out", type=Path, metavar="DIR", required=True, help="folder to save in")
    about = "rows of your patients, for ranges and drift; they need no labels"
    parser.add_argument("--data", type=Path, metavar="FILE", help=about)
    add_reading(parser)


def run(options: argparse.Namespace) -> int:
    save_and_report([build(options.task, options.data, **reading(options))], options.out, _summary)
    return 0


def _summary(predictor: Predictor) -> Iterator[str]:
    card = predictor.card
    yield f"{predictor.name}: {card['algorithm']['name']}, version {predictor.version}"
    yield "\n".join(map(paragraph, [card["origin"], *card["notes"], threshold_line(card)]))
    yield "Nothing is known here of how well it predicts. `medpredict evaluate` measures that."
