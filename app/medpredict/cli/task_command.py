"""`medpredict task`."""

import argparse
import sys
from pathlib import Path
from typing import Any

from medpredict.bundled import BUNDLED, bundled_task
from medpredict.cli.options import LABEL_OPTIONS, add_labels, add_model_dir, load_model
from medpredict.cli.terminal import paragraph, print_toml
from medpredict.errors import InputError
from medpredict.task.definition import PROSE, Task
from medpredict.task.toml_file import comment, task_text
from medpredict.training.draft import GAP_CHOICES, Draft, draft_task
from medpredict.training.questions import OpenQuestion


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "If the file leaves a question, it asks. With no terminal, it exits with 2."
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("model", nargs="?", metavar="MODEL", help="print this model's task file")
    source.add_argument("--data", type=Path, metavar="FILE", help="draft one from labelled rows")
    add_model_dir(parser)
    add_labels(parser)
    parser.add_argument("--group-column", metavar="NAME", help="the patient's id, or '' for none")
    about = "whether the model may learn from the fact that a value was not measured"
    parser.add_argument("--gaps", choices=GAP_CHOICES, help=about)
    parser.add_argument("--encoding", metavar="NAME", help="of a text file (default: a guess)")
    parser.add_argument("--sheet", metavar="NAME", help="the sheet to read, if several hold data")


def run(options: argparse.Namespace) -> int:
    names = *LABEL_OPTIONS, "group_column", "gaps", "sheet", "encoding"
    answers = {name: getattr(options, name) for name in names}
    if not options.data:
        if any(answers.values()):
            raise InputError("The options for reading a file go with --data, not with a model.")
        text = _to_edit(load_model(options).task)
    elif options.label_column:
        text, decisions = _draft(options.data, answers)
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
