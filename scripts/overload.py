"""Send a server on loopback the most that it allows, all at once, and watch /health and memory.

The server is capped at 1 GiB (Linux only). The run fails if a request gets no clear answer, if
/health takes a second, or if the server and its children together pass the cap. Then,
with 1,024 descriptors, it meets connections that misbehave, and an ordinary upload must succeed.
"""

import io
import resource
import socket
import sys
import time
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import openpyxl
import orjson
import psutil

from medpredict.bundled.simulate import simulate_csv
from medpredict.settings import Settings
from scripts.launch import MEDPREDICT, Server, launch, medpredict
from scripts.tasks import TASKS

CAP = 1 << 30
TASK, LIMITS = TASKS["breast-cancer"], Settings()


def largest_requests() -> dict[str, tuple[str, bytes]]:
    row = [feature.high for feature in TASK.features]  # thirty warnings a row: the longest replies
    line = ",".join(map(str, row)).ljust(LIMITS.max_file_bytes // LIMITS.max_file_rows - 2)
    text = "\n".join([",".join(TASK.names), *[line] * LIMITS.max_file_rows]).encode()
    instances = [dict(zip(TASK.names, row, strict=True))] * LIMITS.max_batch_rows
    batch = orjson.dumps({"instances": instances}).ljust(LIMITS.max_batch_bytes)

    book, packed = openpyxl.Workbook(write_only=True), io.BytesIO()
    sheet = book.create_sheet()
    for cells in [TASK.names, *[row] * 110_000]:  # just under the limit when unpacked
        sheet.append(cells)
    book.save(packed)
    return {
        "CSV": ("file", text),
        "workbook": ("file", packed.getvalue()),
        "batch": ("batch?explain=true", batch),
    }


def big_requests() -> bool:
    requests, is_sound = largest_requests(), True
    rounds = {name: [request] * 20 for name, request in requests.items()}
    rounds["mixed"] = [*requests.values()] * 7
    with medpredict() as server, ThreadPoolExecutor(32) as pool:
        server.family[0].rlimit(psutil.RLIMIT_DATA, (CAP, CAP))

        def send(path: str, body: bytes | Iterable[bytes]) -> int:
            url = f"/predict/{TASK.name}/{path}"
            with server.client.stream("POST", url, content=body) as reply:
                for _ in reply.iter_raw():
                    pass
                return reply.status_code

        for name, batch in rounds.items():
            jobs = [pool.submit(send, "file", (bytes(1_000_000) for _ in range(1000)))]
            jobs += [pool.submit(send, *request) for request in batch]
            slowest = memory = 0.0
            while not all(job.done() for job in jobs):
                health = server.client.get("/health").raise_for_status()
                slowest = max(slowest, health.elapsed.total_seconds())
                memory = max(memory, server.megabytes())
                time.sleep(0.02)
            statuses = dict(Counter(job.result() for job in jobs))
            print(f"{name}: {statuses}; slowest /health {slowest:.2f} s; at most {memory:.0f} MB")
            is_sound &= set(statuses) <= {200, 413, 503} and slowest < 1 and memory < CAP / 1e6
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


def bad_connections(seconds: float = 12) -> bool:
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
    with launch(command) as server, ThreadPoolExecutor(1) as pool:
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
            is_sound &= set(statuses) == {200} and slowest < 1 and memory < CAP / 1e6
    return is_sound


if __name__ == "__main__":
    sys.exit(not all([big_requests(), bad_connections()]))
