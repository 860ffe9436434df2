"""The commands that print a task file: `task` and `equation`."""

import argparse
import sys
from pathlib import Path
from typing import Any

from medpredict.building.writing_out import as_equation
from medpredict.bundled import BUNDLED, bundled_task
from medpredict.cli.arguments import add_model_dir, add_options, load_model
from medpredict.cli.terminal import paragraph, print_toml
from medpredict.errors import InputError
from medpredict.options import FileOptions, LabelOptions, declared
from medpredict.task.definition import PROSE, Task
from medpredict.task.toml_file import comment, task_text
from medpredict.training.draft import GAP_CHOICES, Draft, draft_task
from medpredict.training.questions import OpenQuestion


def configure_task(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "If the file leaves a question, it asks. With no terminal, it exits with 2."
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("model", nargs="?", metavar="MODEL", help="print this model's task file")
    source.add_argument("--data", type=Path, metavar="FILE", help="draft one from labelled rows")
    add_model_dir(parser)
    add_options(parser, LabelOptions)
    about = "whether the model may learn from the fact that a value was not measured"
    parser.add_argument("--gaps", choices=GAP_CHOICES, help=about)
    add_options(parser, FileOptions)


def run_task(arguments: argparse.Namespace) -> int:
    names = *declared(LabelOptions, "command"), "gaps", *declared(FileOptions)
    answers = {name: getattr(arguments, name) for name in names}
    if not arguments.data:
        if any(answers.values()):
            raise InputError("The options for reading a file go with --data, not with a model.")
        text = _to_edit(load_model(arguments).task)
    elif arguments.label_column:
        text, decisions = _draft(arguments.data, answers)
        print(*(paragraph(decision, "- ") for decision in decisions), sep="\n", file=sys.stderr)
    else:
        raise InputError("Say which column holds the labels with", label_column="NAME")
    print_toml(text)
    return 0


def _draft(path: Path, answers: dict[str, Any]) -> Draft:
    while True:
        try:
            return draft_task(path, **answers)
        except OpenQuestion as question:
            if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
                raise
            answers[question.option] = _ask(question)


def _ask(question: OpenQuestion) -> str | list[str]:
    """It asks on standard error, since the draft goes to standard output."""
    choices = {choice or "none": choice for choice in question.choices}
    takes_several = question.option.endswith("_label")
    hint = "Type one or more, with commas between" if takes_several else "Type one"
    print(paragraph(question.question), file=sys.stderr)
    while True:
        print(f"{hint} ({', '.join(choices)}): ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            raise question
        typed = [line.strip()] if line.strip() in choices else line.casefold().split(",")
        picked = [choices[word] for word in map(str.strip, typed) if word in choices]
        if len(picked) == len(typed) and (takes_several or len(picked) == 1):
            return picked if takes_several else picked[0]


def _to_edit(task: Task) -> str:
    """The task file. Claims about the bundled rows are commented out, as new rows may differ."""
    claims = []
    if task.name in BUNDLED:
        bundled = bundled_task(task.name)
        claims = [key for key in PROSE if getattr(task, key) == getattr(bundled, key)]
    advice = "The keys that are commented out describe the bundled rows. Write your own for yours."
    return (f"{comment(advice)}\n\n" if claims else "") + task_text(task, commented_out=claims)


def configure_equation(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model's name, or its file")
    add_model_dir(parser)


def run_equation(arguments: argparse.Namespace) -> int:
    print_toml(task_text(as_equation(load_model(arguments))))
    return 0
