"""`medpredict task`."""

import argparse
import io
import sys
from pathlib import Path

from medpredict.bundled import BUNDLED, bundled_task
from medpredict.cli.options import add_labels, add_model_dir, load_model
from medpredict.drafting.compose import draft_task
from medpredict.errors import InputError
from medpredict.task.definition import PROSE, Task
from medpredict.task.toml_file import comment, task_text


def configure(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("model", nargs="?", metavar="MODEL", help="print this model's task file")
    source.add_argument("--data", type=Path, metavar="FILE", help="draft one from labelled rows")
    add_model_dir(parser)
    add_labels(parser)
    parser.add_argument("--encoding", metavar="NAME", help="of a text file (default: a guess)")
    parser.add_argument("--sheet", metavar="NAME", help="the sheet to read, if several hold data")


def run(options: argparse.Namespace) -> int:
    reading = {name: getattr(options, name) for name in ("positive_label", "sheet", "encoding")}
    if options.negative_label or len(options.positive_label or ()) > 1:
        raise InputError("A draft takes one --positive-label, and no --negative-label.")
    reading["positive_label"] = options.positive_label and options.positive_label[0]
    if not options.data:
        if options.label_column or any(reading.values()):
            raise InputError("The options for reading a file go with --data, not with a model.")
        text = _to_edit(load_model(options).task)
    elif options.label_column:
        text = draft_task(options.data, options.label_column, **reading)
    else:
        raise InputError("Say which column holds the labels with", label_column="NAME")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # TOML is UTF-8, whatever the locale
    print(text, end="")
    return 0


def _to_edit(task: Task) -> str:
    """The task file. Claims about the bundled rows are commented out, as new rows may differ."""
    claims = []
    if task.name in BUNDLED:
        bundled = bundled_task(task.name)
        claims = [key for key in PROSE if getattr(task, key) == getattr(bundled, key)]
    advice = "The keys that are commented out describe the bundled rows. Write your own for yours."
    return (f"{comment(advice)}\n\n" if claims else "") + task_text(task, commented_out=claims)
