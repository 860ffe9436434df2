"""`medpredict serve`."""

import argparse
import os


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Each option, and more, can be set as MEDPREDICT_NAME: see docs/operations.md."
    parser.add_argument("--host", metavar="H", help="default: 127.0.0.1")
    parser.add_argument("--port", metavar="P", help="default: 8000")
    parser.add_argument("--workers", metavar="N", help="processes, one a core (default: 1)")
    parser.add_argument("--model-dir", metavar="DIR", help="default: the bundled models")


def run(options: argparse.Namespace) -> int:
    # Workers are new processes that read the environment, so the options go there.
    for name in ("host", "port", "workers", "model_dir"):
        if (value := getattr(options, name)) is not None:
            os.environ[f"MEDPREDICT_{name.upper()}"] = value
    os.environ.pop("PROMETHEUS_MULTIPROC_DIR", None)  # another program's counts are not ours

    from app.server import serve  # not needed for --help

    serve()
    return 0
