"""The commands that print a task file: `task` and `equation`."""

import argparse
import sys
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
from medpredict.training.draft import Draft, Question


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
            _say(*(paragraph(f"{as_flag(each.option)}: {each.text}", "- ") for each in questions))
            blanks = {each.option: each.placeholder for each in questions}
            raise InputError(f"Complete this command:\n  {_command(path, answers | blanks)}")
        while questions := draft.questions():
            draft, answers = _ask(questions[0], path, answers)
        _say(f"Next time, run: {_command(path, answers)}")
    text, decisions = draft.compose()
    _say(*(paragraph(decision, "- ") for decision in decisions))
    print_toml(text)
    return 0


def _say(*lines: str) -> None:
    """On standard error, since the draft goes to standard output."""
    print(*lines, sep="\n", end="\n\n", file=sys.stderr)


def _command(path: Path, answers: Options) -> str:
    return f"medpredict task {as_flags({'data': path, **answers})}"


def _listing(draft: Draft) -> str:
    rows, notes = [["Column", "Kind", "Missing", "AUC"]], ["Values"]
    for column, header in enumerate(draft.header):
        title = f"{column + 1:>3} {header[:40]}"
        if survey := draft.columns.get(column):
            auc, missing = draft.auc_of(column), np.isnan(survey.values).mean()
            rows.append([title, survey.kind, percent(missing), f"{auc:.2f}" if auc else ""])
            marks = [f"\n      ! {spelt(mark, as_flags)}" for mark in draft.marks_of(column, auc)]
            notes.append(survey.summary + "".join(marks))
        else:
            rows.append([title, "outcome", "", ""])
            notes.append("")
    lines = zip(table(rows).splitlines(), notes, strict=True)
    return "\n".join(f"{line}  {note}".rstrip() for line, note in lines)


def _ask(question: Question, path: Path, answers: Options) -> tuple[Draft, dict[str, Any]]:
    """It asks again until the file bears the answer out."""
    while True:
        hint = " Put commas between several." if question.option.endswith("_label") else ""
        print(paragraph(question.text + hint), end="\n> ", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            raise InputError("No answer was given, so there is no draft.")
        if not line.strip():
            continue
        typed = [each.strip().strip("'") for each in (line.split(",") if hint else [line])]
        more = {**answers, question.option: typed if hint else typed[0]}
        try:
            draft = Draft(path, check_options(DraftOptions, more))
        except InputError as error:
            _say(error.message(as_flags))
        else:
            if question.option == "label_column":  # Now the columns have an AUC.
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
