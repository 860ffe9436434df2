"""Send a server on loopback the most that it allows, all at once, and watch /health and memory.

The server is capped at 1 GiB (Linux only), and keeps an audit log. The run fails if a request gets
no clear answer, if /health takes a second, or if the server and its children together pass 800 MB.
The same follows for a model of 500 features. Then, with 1,024 descriptors, it meets connections
that misbehave, and an ordinary upload must succeed.
"""

import io
import resource
import shutil
import socket
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import openpyxl
import orjson
import psutil

from medpredict.bundled.simulate import simulate_csv
from medpredict.ml.arrays import blocks
from medpredict.model.predictor import Predictor
from medpredict.model.store import BUNDLED_MODELS, load, save
from medpredict.settings import Settings
from scripts.launch import MEDPREDICT, Server, launch, medpredict
from scripts.tasks import wide_model

CAP = 1 << 30
MOST_MEGABYTES = 800
LIMITS = Settings()


def largest_requests(model: Predictor) -> dict[str, tuple[str, bytes]]:
    task, title = model.task, next(iter(model.examples))
    width, route = len(task.names), f"/predict/{task.name}"
    file_rows = min(LIMITS.max_file_rows, LIMITS.max_file_values // width)
    row = [feature.high for feature in task.features]  # a warning each: the longest replies

    # A file has a third as many warnings, which nearly reaches the limit on its reply.
    usual = [*row[: width // 3], *task.encode(model.examples[title])[width // 3 :]]
    cells = ",".join(f"{value:g}" for value in usual)
    header = ",".join(["label", *task.names])
    room = (LIMITS.max_file_bytes - len(header)) // file_rows - 1
    lines = [f"{label},{cells}".ljust(room) for label in task.labels] * (file_rows // 2)
    text = "\n".join([header, *lines]).encode()

    instances = [row] * LIMITS.batch_rows_for(width)
    batch = orjson.dumps({"instances": instances}).ljust(LIMITS.max_batch_bytes)

    book, packed = openpyxl.Workbook(write_only=True), io.BytesIO()
    sheet = book.create_sheet()
    for values in [task.names, *[row] * (3_300_000 // width)]:  # just under the limit when unpacked
        sheet.append(values)
    book.save(packed)
    return {
        "CSV": (f"{route}/file", text),
        "workbook": (f"{route}/file", packed.getvalue()),
        "batch": (f"{route}/batch?explain=true", batch),
        "evaluation": (f"/evaluate/{task.name}", text),
    }


def big_requests(model: Predictor, models: Path, audit_log: Path) -> bool:
    task, requests, is_sound = model.task, largest_requests(model), True
    rounds = {name: [request] * 20 for name, request in requests.items()}
    rounds["mixed"] = [*requests.values()] * 5
    with (
        medpredict(model_dir=models, audit_log=audit_log) as server,
        ThreadPoolExecutor(32) as pool,
    ):
        server.family[0].rlimit(psutil.RLIMIT_DATA, (CAP, CAP))

        def send(path: str, body: bytes | Iterable[bytes]) -> int:
            headers = {}
            if isinstance(body, bytes):  # httpx would copy all the rest after each write
                headers, whole = {"Content-Length": str(len(body))}, body
                body = (whole[part] for part in blocks(len(whole), 1 << 18))
            with server.client.stream("POST", path, content=body, headers=headers) as reply:
                for _ in reply.iter_raw():
                    pass
                return reply.status_code

        for name, batch in rounds.items():
            endless = (bytes(1_000_000) for _ in range(1000))
            jobs = [pool.submit(send, f"/predict/{task.name}/file", endless)]
            jobs += [pool.submit(send, *request) for request in batch]
            slowest = memory = 0.0
            while not all(job.done() for job in jobs):
                health = server.client.get("/health").raise_for_status()
                slowest = max(slowest, health.elapsed.total_seconds())
                memory = max(memory, server.megabytes())
                time.sleep(0.02)
            statuses = dict(Counter(job.result() for job in jobs))
            print(f"{task.name}, {name}: {statuses}; /health {slowest:.2f} s; {memory:.0f} MB")
            is_sound &= set(statuses) <= {200, 413, 503} and slowest < 1 and memory < MOST_MEGABYTES
            audit_log.unlink(missing_ok=True)  # a round can write gigabytes
    return is_sound


def misbehave(server: Server, count: int, first: bytes, again: bytes, seconds: float) -> None:
    """Open connections that send `first`, then `again` over and over, and never read."""
    with ExitStack() as stack:
        peers = []
        for _ in range(count):
            peers.append(stack.enter_context(socket.create_connection(("127.0.0.1", server.port))))
            peers[-1].setblocking(False)
            with suppress(OSError):
                peers[-1].send(first)
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            for peer in peers if again else ():
                with suppress(OSError):
                    peer.send(again)
            time.sleep(0.001 if len(again) > 1 else 0.5)


def bad_connections(audit_log: Path, seconds: float = 12) -> bool:
    upload = b"POST /predict/diabetes/file HTTP/1.1\r\nHost: x\r\nContent-Length: 60000000\r\n\r\n"
    health = b"GET /health HTTP/1.1\r\nHost: x\r\n\r\n"
    kinds = {
        "endless headers": (20, health[:-2], b"A: " + b"b" * 60_000),
        "deep pipelines": (20, b"", health * 5000),
        "trickled bodies": (1200, upload, b"1"),
        "silent connections": (2000, b"", b""),
    }
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 8192), most))
    command = ["sh", "-c", f"ulimit -n 1024 && exec {MEDPREDICT} serve --port {{port}}"]
    file, is_sound = simulate_csv(20_000, seed=1), True
    with (
        launch(command, {"MEDPREDICT_AUDIT_LOG": audit_log}) as server,
        ThreadPoolExecutor(1) as pool,
    ):
        # Each request of this client opens a connection of its own.
        newcomer = httpx.Client(base_url=server.url, headers={"Connection": "close"})
        for name, kind in kinds.items():
            job = pool.submit(misbehave, server, *kind, seconds)
            slowest = memory = 0.0
            statuses = Counter[int]()
            while not job.done():
                slowest = max(
                    slowest, newcomer.get("/health").raise_for_status().elapsed.total_seconds()
                )
                statuses[newcomer.post("/predict/diabetes/file", content=file).status_code] += 1
                memory = max(memory, server.megabytes())
            job.result()
            print(f"{name}: uploads {dict(statuses)}; /health {slowest:.2f} s; {memory:.0f} MB")
            is_sound &= set(statuses) == {200} and slowest < 1 and memory < MOST_MEGABYTES
    return is_sound


def overload() -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        models = shutil.copytree(BUNDLED_MODELS, Path(scratch, "models"))
        wide, audit_log = wide_model(), Path(scratch, "audit.log")
        save(wide, models / "wide.joblib")
        results = [big_requests(each, models, audit_log) for each in (load("breast-cancer"), wide)]
        return all([*results, bad_connections(audit_log)])


if __name__ == "__main__":
    sys.exit(not overload())
