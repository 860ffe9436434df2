"""`medpredict equation`."""

import argparse

from medpredict.building.writing_out import as_equation
from medpredict.cli.options import add_model_dir, load_model
from medpredict.cli.terminal import print_toml
from medpredict.task.toml_file import task_text


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model's name, or its file")
    add_model_dir(parser)


def run(options: argparse.Namespace) -> int:
    print_toml(task_text(as_equation(load_model(options))))
    return 0
