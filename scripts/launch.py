"""Run a server on loopback for the length of a `with` block. For tests and measurements."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import httpx
import psutil

MEDPREDICT = str(Path(sys.executable).with_name("medpredict"))


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    port: int
    client: httpx.Client
    log_path: Path
    started: float = field(default_factory=time.perf_counter)

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    @property
    def family(self) -> list[psutil.Process]:
        parent = psutil.Process(self.process.pid)
        return [parent, *parent.children(recursive=True)]

    @property
    def workers(self) -> list[psutil.Process]:
        alive = [process for process in self.family[1:] if process.status() != "zombie"]
        return [process for process in alive if "spawn_main" in " ".join(process.cmdline())]

    def megabytes(self) -> float:
        """Resident memory, of the server and every process under it."""
        total = 0
        for process in self.family:
            with suppress(psutil.NoSuchProcess):
                total += process.memory_info().rss
        return total / 1e6

    def processor_seconds(self) -> float:
        """The processor time so far, of the server and every process under it."""
        times = [process.cpu_times() for process in self.family]
        return sum(each.user + each.system for each in times)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def launch(
    command: Sequence[object],
    env: Mapping[str, object] | None = None,
    *,
    ready: str = "/ready",
    port: int | None = None,
    cwd: Path | None = None,
) -> Iterator[Server]:
    """`{port}` in the command or the environment stands for the port to listen on."""
    port = port or free_port()

    def with_port(value: object) -> str:
        return str(value).replace("{port}", str(port))

    arguments = list(map(with_port, command))
    variables = {name: value for name, value in os.environ.items() if "MEDPREDICT_" not in name}
    variables |= {name: with_port(value) for name, value in (env or {}).items()}
    with (
        tempfile.NamedTemporaryFile(suffix=".log") as log,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120) as client,
        subprocess.Popen(arguments, env=variables, cwd=cwd, stdout=log, stderr=log) as process,
    ):
        server = Server(process, port, client, Path(log.name))
        try:
            _await_ready(server, ready)
            yield server
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(30)
            process.kill()


def medpredict(
    *options: object, port: int | None = None, **settings: object
) -> AbstractContextManager[Server]:
    """`medpredict serve`, with keywords for its settings."""
    env = {f"MEDPREDICT_{name.upper()}": value for name, value in settings.items()}
    return launch([MEDPREDICT, "serve", "--port", "{port}", *options], env, port=port)


def _await_ready(server: Server, path: str) -> None:
    deadline = time.monotonic() + 40
    while server.process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError, httpx.TransportError):
            socket.create_connection(("127.0.0.1", server.port)).close()  # cheaper than a request
            if server.client.get(path).is_success:
                return
        time.sleep(0.01)
    raise RuntimeError(f"The server did not start:\n{server.log}")
