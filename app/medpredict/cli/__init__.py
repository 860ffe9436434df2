"""The `medpredict` command. Each subcommand has a `configure_NAME` and a `run_NAME`."""

import argparse
import gc
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from importlib import import_module

from medpredict import __version__
from medpredict.errors import InputError, MedpredictError, as_flags

REFUSED = 2

# Each command's module, and its summary.
_COMMANDS = {
    "serve": ("serve_command", "Serve the models over HTTP."),
    "task": ("task_commands", "Print a model's task file, or draft one from your labelled rows."),
    "train": ("model_commands", "Fit a model to the bundled rows or to your own, and save it."),
    "build": (
        "model_commands",
        "Make a model of a published equation or an ONNX file, and save it.",
    ),
    "equation": ("task_commands", "Print a logistic model's equation, as a task file for `build`."),
    "score": ("score_command", "Score a CSV file or a workbook."),
    "evaluate": ("evaluate_command", "Validate a model on your own labelled rows."),
    "recalibrate": (
        "model_commands",
        "Adapt a model's risks and threshold to your own labelled rows.",
    ),
    "promote": ("model_commands", "Make a model's shadow live, or restore a previous version."),
}


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Let SIGTERM and SIGHUP run the clean-up that removes temporary files, as Ctrl-C does."""
    hang_up = getattr(signal, "SIGHUP", signal.SIGTERM)  # Windows has no SIGHUP.
    with ExitStack() as stack:
        for number in (signal.SIGTERM, hang_up):
            is_default = signal.getsignal(number) == signal.SIG_DFL  # nohup must keep its effect.
            if is_default and threading.current_thread() is threading.main_thread():
                signal.signal(number, lambda received, _: sys.exit(128 + received))
                stack.callback(signal.signal, number, signal.SIG_DFL)
        yield


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    # Before NumPy loads: our matrices are small, so more threads only cost time and memory.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrow's own allocator would evade the cap on memory.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")

    parser = argparse.ArgumentParser(
        prog="medpredict",
        description="Serve, validate and adapt clinical risk models. Not a medical device.",
    )
    parser.add_argument("--version", action="version", version=f"medpredict {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (module_name, summary) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if arguments[:1] == [name]:  # Importing the others would double the start-up time.
            module = import_module(f"medpredict.cli.{module_name}")
            getattr(module, f"configure_{name}")(command)
            command.set_defaults(run=getattr(module, f"run_{name}"))

    # A file's rows are many small lists with no cycles. With its default settings, the garbage
    # collector would spend a fifth of the time looking through them.
    gc.freeze()
    gc.set_threshold(20_000)
    try:
        parsed = parser.parse_args(arguments or ["--help"])
        # The server handles signals itself.
        with nullcontext() if arguments[0] == "serve" else _unwinding_on_signals():
            status: int = parsed.run(parsed)
        sys.stdout.flush()  # so that a closed pipe is met here, and not while Python exits
    except KeyboardInterrupt:
        return 130  # as a shell reports SIGINT
    except BrokenPipeError:  # as in `medpredict score ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141  # as a shell reports SIGPIPE
    except (MedpredictError, OSError) as error:
        print(f"medpredict: {_describe(error)}", file=sys.stderr)
        return REFUSED
    return status


def _describe(error: Exception) -> str:
    if isinstance(error, InputError):
        return error.message(as_flags)
    if isinstance(error, OSError):
        reason = error.strerror or str(error) or type(error).__name__
        return f"{error.filename}: {reason}" if error.filename else reason
    return str(error)
