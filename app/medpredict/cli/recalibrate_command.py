"""`medpredict recalibrate`."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

from medpredict.cli.options import (
    add_design,
    add_follow_up,
    add_labels,
    add_model,
    add_model_dir,
    add_reading,
    add_saving,
    load_model,
    reading,
    saving,
)
from medpredict.cli.saving import save_and_report, threshold_line
from medpredict.cli.terminal import paragraph, table
from medpredict.evaluation.wording import before_and_after
from medpredict.model.predictor import Predictor
from medpredict.training.recalibrate import Method, recalibrate


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("file", type=Path, help="labelled rows: CSV, a workbook or another table")
    add_model_dir(parser)
    parser.add_argument(
        "--method",
        choices=get_args(Method),
        default="intercept",
        help="update the intercept (the default), the slope too, or only the threshold",
    )
    about = "save nothing unless the model has this version"
    parser.add_argument("--if-version", metavar="V", help=about)
    add_saving(parser)
    add_labels(parser)
    add_design(parser)
    add_follow_up(parser)
    add_reading(parser)


def run(options: argparse.Namespace) -> int:
    parent = load_model(options)
    child = recalibrate(
        parent,
        options.file,
        method=options.method,
        if_version=options.if_version,
        **saving(options),
        **reading(options),
    )
    old_notes = len(parent.card.get("notes", []))
    save_and_report([child], options.out, lambda child: _summary(child, old_notes))
    return 0


def _summary(predictor: Predictor, old_notes: int) -> Iterator[str]:
    card = predictor.card
    step, cohort = card["lineage"][-1], card["lineage"][-1]["cohort"]
    yield f"{predictor.name}: version {predictor.version}, recalibrated from {step['parent']}"
    facts = [
        f"{cohort['rows']:,} rows, {cohort['positive_rows']:,} labelled {card['labels'][1]}.",
        f"The new log-odds are {step['intercept']:.3f} + {step['slope']:.3f} times the old ones.",
        *card["notes"][old_notes:],
        threshold_line(card),
    ]
    yield "\n".join(map(paragraph, facts))
    yield table(before_and_after(step["before"], step["after"]))
    yield paragraph(
        f"Both are at the threshold {predictor.threshold:g}. After: {card['performance']['method']}"
    )
