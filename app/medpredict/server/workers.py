"""Run the app under uvicorn, in this process or in several workers.

A worker does nothing but serve, so its interpreter and its allocator are tuned for that.
"""

import ctypes
import gc
import logging
import multiprocessing
import os
import platform
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.supervisors import Multiprocess

from medpredict.api.app import build_app
from medpredict.api.state import AppState
from medpredict.errors import MedpredictError
from medpredict.logs import configure_logs
from medpredict.server.connection import LimitedProtocol, connection_limit
from medpredict.server.shortcut import Shortcut
from medpredict.settings import Settings

log = logging.getLogger(__name__)

# A worker that leaves a ping unanswered for this long is replaced. It cannot answer until it has
# imported its modules, which on a starved host takes longer than uvicorn's default of 5 seconds.
_SECONDS_TO_ANSWER = 120

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # options of glibc's mallopt


def serve(settings: Settings) -> None:
    configure_logs()
    state = AppState(settings)  # a bad model stops us here, before any worker starts
    listener, address = _listen(settings)
    facts = {
        "address": address,
        "model_dir": state.registry.folder,
        "versions": state.registry.versions,
        "workers": settings.workers,
        "needs_key": bool(settings.api_keys),
    }
    log.info("serving", extra=facts)

    if settings.workers == 1:
        # After draining, uvicorn raises the signal again for this handler.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        uvicorn.Server(_config(partial(_tuned_app, state), settings)).run([listener])
    else:
        with _metrics_folder() as folder:
            _Supervisor(_config(partial(_worker_app, settings, folder), settings), [listener]).run()


def _listen(settings: Settings) -> tuple[socket.socket, str]:
    is_ipv6 = ":" in settings.host
    family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
    host = f"[{settings.host}]" if is_ipv6 else settings.host
    try:
        listener = socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        raise MedpredictError(f"Cannot listen: {error.strerror}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener, f"http://{host}:{listener.getsockname()[1]}"


def _config(factory: Callable[[], ASGIApp], settings: Settings) -> uvicorn.Config:
    protocol: Any = partial(LimitedProtocol, settings=settings, limit=connection_limit(settings))
    return uvicorn.Config(
        factory,
        factory=True,
        http=protocol,
        workers=settings.workers,
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        ws="none",
        timeout_worker_healthcheck=_SECONDS_TO_ANSWER,
        timeout_lame_duck=settings.drain_delay,
        timeout_graceful_shutdown=settings.shutdown_timeout,
    )


class _Supervisor(Multiprocess):
    def handle_hup(self) -> None:
        """Ignore SIGHUP. Operators send it to reload, but the workers watch the model folder."""

    def keep_subprocess_alive(self) -> None:
        before = list(self.processes)
        for worker in before:
            # With our copy of the worker's end of the pipe closed, its death ends a ping at once.
            worker.child_conn.close()
        super().keep_subprocess_alive()
        for worker in before:
            if worker not in self.processes:
                log.error("worker died", extra={"worker": worker.pid, "status": worker.exitcode})


@contextmanager
def _metrics_folder() -> Iterator[Path | None]:
    try:
        folder = tempfile.TemporaryDirectory(
            prefix="medpredict-metrics-", ignore_cleanup_errors=True
        )
    except OSError as error:
        log.warning("cannot share metrics", extra={"error": error.strerror})
        yield None
    else:
        with folder as path:
            yield Path(path)


def _worker_app(settings: Settings, metrics_folder: Path | None) -> ASGIApp:
    configure_logs()
    threading.Thread(target=_stop_if_orphaned, daemon=True).start()
    try:
        return _tuned_app(AppState(settings, metrics_folder))
    except MedpredictError as error:
        # A new worker found a bad model file. The others keep serving, and this one is restarted.
        log.error("worker cannot start", extra={"error": str(error)})
        sys.exit(1)


def _stop_if_orphaned() -> None:
    if supervisor := multiprocessing.parent_process():
        supervisor.join()  # this returns only if the supervisor dies without stopping us
        os.kill(os.getpid(), signal.SIGTERM)


def _tuned_app(state: AppState) -> ASGIApp:
    app = Shortcut(build_app(state))
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # as the supervisor does
    _tune_process()
    # A replaced model's routes form reference cycles, which only a full collection frees.
    state.on_reload.append(gc.collect)
    return app


def _tune_process() -> None:
    # While a queue's thread works, the event loop waits this long to get the GIL back after each
    # system call. The default, 5 ms, would make a single prediction take tens of milliseconds.
    sys.setswitchinterval(0.0002)
    gc.freeze()  # objects made at start-up are never freed, so the collector can skip them
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        # By default, glibc keeps freed blocks of up to 32 MiB: some 300 MB after an overload.
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, 4 << 20)
        libc.mallopt(_TRIM_THRESHOLD, 16 << 20)
