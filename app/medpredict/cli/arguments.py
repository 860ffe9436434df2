"""Turn the declared options into flags, and add the arguments that choose a model."""

import argparse
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from medpredict.errors import InputError, as_flag, outer_name
from medpredict.model.predictor import Predictor
from medpredict.model.store import load
from medpredict.options import CohortOptions, Option, as_clause, declared
from medpredict.task.columns import parse_choices


class _StoreOnce(argparse.Action):
    """Refuse a flag that is given two values. By default, argparse would ignore the first."""

    def __call__(self, _: Any, arguments: argparse.Namespace, value: Any, flag: Any = None) -> None:
        if getattr(arguments, self.dest) not in (None, value):
            raise InputError(f"{flag} is given twice. Give it once.")
        setattr(arguments, self.dest, value)


def add_options(parser: argparse._ActionsContainer, declaration: type) -> None:
    """A command's own options come first, and then those for reading its rows."""
    options = declared(declaration, "command")
    for_reading = declared(CohortOptions)
    for name in sorted(options, key=lambda name: name in for_reading):
        add_flag(parser, name, options[name])


def add_flag(parser: argparse._ActionsContainer, name: str, option: Option) -> None:
    """A flag with a value is None unless it is given, so that `check_options` can tell."""
    flag, about = as_flag(outer_name(name)), as_clause(option.about)
    how: dict[str, Any] = {"action": _StoreOnce, "metavar": option.metavar}
    if option.type is bool:
        is_switch = option.default is False  # Otherwise it can be turned off too.
        how = {"action": "store_true" if is_switch else argparse.BooleanOptionalAction}
    elif option.choices:
        how = {"action": _StoreOnce, "choices": option.choices}
    elif option.type in (int, float):
        how["type"] = option.type
    if option.repeats or option.type is Mapping:
        about += "; repeat it for more"
        how |= {"action": "extend", "nargs": "+"} if option.takes_globs else {"action": "append"}
    if option.default is not None and option.type is not bool:
        about += f" (default: {option.default})"
    parser.add_argument(flag, dest=name, help=about.replace("%", "%%"), **how)


def given_options(arguments: argparse.Namespace, declaration: type) -> dict[str, Any]:
    """The flags that were given, as Python's keywords."""
    given = {}
    for name, option in declared(declaration, "command").items():
        if (value := getattr(arguments, name)) is not None:
            given[name] = parse_choices(value) if option.type is Mapping else value
    return given


def add_model(parser: argparse.ArgumentParser) -> None:
    about = "a model's name, such as diabetes or breast-cancer, or the path of its .joblib file"
    parser.add_argument("model", metavar="MODEL", help=about)


def add_model_dir(parser: argparse._ActionsContainer) -> None:
    about = "folder of model files (default: MEDPREDICT_MODEL_DIR, or the bundled models)"
    parser.add_argument("--model-dir", type=Path, metavar="DIR", help=about)


def load_model(arguments: argparse.Namespace) -> Predictor:
    return load(arguments.model, arguments.model_dir or os.environ.get("MEDPREDICT_MODEL_DIR"))
