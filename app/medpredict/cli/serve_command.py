"""`medpredict serve`."""

import argparse


def configure_serve(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Each option, and more, can be set as MEDPREDICT_NAME: see docs/operations.md."
    parser.add_argument("--host", metavar="H", help="default: 127.0.0.1")
    parser.add_argument("--port", metavar="P", help="default: 8000")
    parser.add_argument("--workers", metavar="N", help="processes, one a core (default: 1)")
    parser.add_argument("--model-dir", metavar="DIR", help="default: the bundled models")


def run_serve(arguments: argparse.Namespace) -> int:
    # These are slow to import, and --help does not need them.
    from medpredict.server.workers import serve
    from medpredict.settings import read_settings

    given = {name: getattr(arguments, name) for name in ("host", "port", "workers", "model_dir")}
    serve(read_settings(**{name: value for name, value in given.items() if value is not None}))
    return 0
