"""`medpredict serve`."""

import argparse
import logging
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
from typing import TYPE_CHECKING

from app.errors import MedpredictError

if TYPE_CHECKING:
    from fastapi import FastAPI

log = logging.getLogger(__name__)

_METRICS_FOLDER = "PROMETHEUS_MULTIPROC_DIR"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Each option, and more, can be set as MEDPREDICT_<NAME>: see docs/operations.md."
    )
    parser.add_argument("--host", metavar="H", help="default: 127.0.0.1")
    parser.add_argument("--port", metavar="P", help="default: 8000")
    parser.add_argument("--workers", metavar="N", help="processes, one a core (default: 1)")
    parser.add_argument("--model-dir", metavar="DIR", help="default: the bundled models")


def run(options: argparse.Namespace) -> int:
    import uvicorn
    from uvicorn.supervisors import Multiprocess

    from app.logs import configure_logs
    from app.registry import Registry
    from app.settings import read_settings

    # Workers are new processes that read the environment, so the options go there.
    for name in ("host", "port", "workers", "model_dir"):
        if (value := getattr(options, name)) is not None:
            os.environ[f"MEDPREDICT_{name.upper()}"] = value
    os.environ.pop(_METRICS_FOLDER, None)
    configure_logs()
    settings = read_settings()
    registry = Registry(settings.model_dir)  # a bad model stops us here, before any worker starts

    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        raise MedpredictError(f"Cannot listen on {settings.host}: {error.strerror}.") from None
    host = f"[{settings.host}]" if family == socket.AF_INET6 else settings.host
    started = {
        "address": f"http://{host}:{listener.getsockname()[1]}",
        "model_dir": registry.folder,
        "versions": registry.versions,
        "workers": settings.workers,
        "needs_key": bool(settings.api_keys),
    }
    del registry
    log.info("serving", extra=started)

    config = uvicorn.Config(
        f"{__name__}:worker",
        factory=True,
        workers=settings.workers,
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        ws="none",
        timeout_keep_alive=settings.keep_alive,
        timeout_lame_duck=settings.drain_delay,
        timeout_graceful_shutdown=settings.shutdown_timeout,
    )
    if settings.workers == 1:
        # After draining, uvicorn raises the signal again for this handler.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        uvicorn.Server(config).run([listener])
    else:
        with tempfile.TemporaryDirectory(prefix="medpredict-metrics-") as folder:
            os.environ[_METRICS_FOLDER] = folder
            Multiprocess(config, [listener]).run()
    return 0


def worker() -> "FastAPI":
    from app.logs import configure_logs
    from app.main import create_app
    from app.settings import read_settings

    configure_logs()
    if parent := multiprocessing.parent_process():

        def follow_parent() -> None:
            parent.join()  # returns only if the supervisor is killed outright
            os.kill(os.getpid(), signal.SIGTERM)

        threading.Thread(target=follow_parent, daemon=True).start()
    try:
        return create_app(read_settings())
    except MedpredictError as error:
        # A replacement worker met a bad file. The others keep serving, and it is tried again.
        log.error("worker cannot start", extra={"error": str(error)})
        sys.exit(1)
