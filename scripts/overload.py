"""Send a server on loopback the most that it allows, all at once, and watch /health and memory.

The server is capped at 1 GiB (Linux only). The run fails if a request gets no clear answer, if
/health takes a second, or if the server and its children together pass the cap.
"""

import io
import sys
import time
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import openpyxl
import orjson
import psutil

from medpredict.settings import Settings
from scripts.launch import medpredict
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


def main() -> bool:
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


if __name__ == "__main__":
    sys.exit(not main())
