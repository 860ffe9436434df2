"""The commands that print a task file: `task` and `equation`."""

import argparse
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from medpredict.building.writing_out import as_equation
from medpredict.bundled import BUNDLED, bundled_task
from medpredict.cli.arguments import add_model_dir, add_options, given_options, load_model
from medpredict.cli.terminal import paragraph, print_toml, table
from medpredict.errors import InputError, Options, as_flag, as_flags, percent, spelt
from medpredict.options import DraftOptions, check_options
from medpredict.task.definition import PROSE, Task
from medpredict.task.toml_file import comment, task_text
from medpredict.training.draft import Draft

# What stands for each answer in a command that the user is to complete.
_BLANKS = {
    "label_column": "NAME",
    "positive_label": "VALUE",
    "negative_label": "VALUE",
    "features": "LIST",
    "group_column": "NAME",
    "gaps": "informative|neutral",
}


def configure_task(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It asks what it has not been told. With no terminal, it then exits with 2."
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("model", nargs="?", metavar="MODEL", help="print this model's task file")
    source.add_argument("--data", type=Path, metavar="FILE", help="draft one from labelled rows")
    add_model_dir(parser)
    add_options(parser, DraftOptions)


def run_task(arguments: argparse.Namespace) -> int:
    answers = given_options(arguments, DraftOptions)
    if not arguments.data:
        if answers:
            raise InputError("The options for reading a file go with --data, not with a model.")
        print_toml(_to_edit(load_model(arguments).task))
        return 0

    path = arguments.data
    draft = Draft(path, check_options(DraftOptions, answers))
    if questions := draft.questions():
        _say(_listing(draft))
        if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
            _say_each(f"{as_flag(option)}: {text}" for option, text in questions.items())
            blanks = {option: _BLANKS[option] for option in questions}
            raise InputError(f"Complete this command:\n  {_command(path, answers | blanks)}")
        while draft.questions():
            draft, answers = _ask(draft, path, answers)
        _say(f"Next time, run: {_command(path, answers)}")
    text, decisions = draft.compose()
    _say_each(decisions)
    print_toml(text)
    return 0


def _say(text: str) -> None:
    """Print to standard error, since the draft goes to standard output."""
    print(text, end="\n\n", file=sys.stderr)


def _say_each(texts: Iterable[str]) -> None:
    _say("\n".join(paragraph(text, "- ") for text in texts))


def _command(path: Path, answers: Options) -> str:
    return f"medpredict task {as_flags({'data': path, **answers})}"


def _listing(draft: Draft) -> str:
    """A table of the file's columns, with each one's values and warnings beside it."""
    rows, notes = [["Column", "Kind", "Missing", "AUC"]], ["Values"]
    for column, header in enumerate(draft.header):
        title = f"{column + 1:>3} {header[:40]}"
        if survey := draft.surveys.get(column):
            auc, missing = draft.auc_of(column), np.isnan(survey.values).mean()
            rows.append([title, survey.kind, percent(missing), f"{auc:.2f}" if auc else ""])
            warnings = spelt(list(draft.warnings_of(column, auc)), as_flags)
            notes.append("\n      ! ".join([survey.summary, *warnings]))
        else:
            rows.append([title, "outcome", "", ""])
            notes.append("")
    lines = zip(table(rows).splitlines(), notes, strict=True)
    return "\n".join(f"{line}  {note}".rstrip() for line, note in lines)


def _ask(draft: Draft, path: Path, answers: Options) -> tuple[Draft, dict[str, Any]]:
    """Ask the first open question, until the answer fits the file."""
    option, text = next(iter(draft.questions().items()))
    takes_several = option.endswith("_label")
    if takes_several:
        text += " Put commas between several."
    while True:
        print(paragraph(text), end="\n> ", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            raise InputError("No answer was given, so there is no draft.")
        if not line.strip():
            continue
        parts = line.split(",") if takes_several else [line]
        typed = [part.strip().strip("'") for part in parts]
        more = {**answers, option: typed if takes_several else typed[0]}
        try:
            draft = Draft(path, check_options(DraftOptions, more))
        except InputError as error:
            _say(error.message(as_flags))
        else:
            if option == "label_column":  # With an outcome, each column has an AUC.
                _say(_listing(draft))
            return draft, more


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
