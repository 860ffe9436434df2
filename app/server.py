"""Run the service under uvicorn, in this process or in several workers."""

import logging
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
from typing import Any

import uvicorn
from fastapi import FastAPI
from uvicorn.supervisors import Multiprocess

from app.errors import MedpredictError
from app.logs import configure_logs
from app.main import create_app
from app.registry import Registry
from app.settings import Settings, read_settings

log = logging.getLogger(__name__)


def serve() -> None:
    configure_logs()
    settings = read_settings()
    registry = Registry(settings.model_dir)  # a bad model stops us here, before any worker starts
    listener, address = _listen(settings)
    facts = {"address": address, "model_dir": registry.folder, "versions": registry.versions}
    log.info(
        "serving", extra=facts | {"workers": settings.workers, "needs_key": bool(settings.api_keys)}
    )

    if settings.workers == 1:
        # After draining, uvicorn raises the signal again for this handler.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        uvicorn.Server(_config(create_app(settings, registry), settings)).run([listener])
    else:
        with tempfile.TemporaryDirectory(prefix="medpredict-metrics-") as folder:
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
            Multiprocess(_config(f"{__name__}:worker", settings), [listener]).run()


def worker() -> FastAPI:
    configure_logs()
    threading.Thread(target=_follow_supervisor, daemon=True).start()
    try:
        return create_app(read_settings())
    except MedpredictError as error:
        # A replacement worker met a bad file. The others keep serving, and it is tried again.
        log.error("worker cannot start", extra={"error": str(error)})
        sys.exit(1)


def _follow_supervisor() -> None:
    if supervisor := multiprocessing.parent_process():
        supervisor.join()  # returns only if it is killed outright
        os.kill(os.getpid(), signal.SIGTERM)


def _listen(settings: Settings) -> tuple[socket.socket, str]:
    is_ipv6 = ":" in settings.host
    family, host = (
        (socket.AF_INET6, f"[{settings.host}]") if is_ipv6 else (socket.AF_INET, settings.host)
    )
    try:
        listener = socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        raise MedpredictError(f"Cannot listen: {error.strerror}.") from None
    return listener, f"http://{host}:{listener.getsockname()[1]}"


def _config(app: Any, settings: Settings) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        factory=isinstance(app, str),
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
