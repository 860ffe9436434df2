"""Send a server on loopback the most that it allows, all at once, and watch /health and memory.

The server is capped at 1 GiB (Linux only), and keeps an audit log. The run fails if a request gets
no clear answer, if /health takes a second, or if the server and its children together pass 800 MB.
The same follows for a model of 500 features. Then, with 1,024 descriptors, it meets connections
that misbehave, and an ordinary upload must succeed.

The other rounds send small requests that ask for much work: files that expand greatly, and a heavy
equation. Beside them, a one-row upload and another model's batch must be answered within 5 seconds.
Name some rounds to run only those. The xls round needs LibreOffice.
"""

import argparse
import gzip
import io
import resource
import shutil
import socket
import sys
import tempfile
import time
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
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
from scripts.formats import FORMATS
from scripts.launch import MEDPREDICT, Server, launch, medpredict
from scripts.tasks import TASKS, example, heavy_equation, wide_model

CAP = 1 << 30
MOST_MEGABYTES = 800
LIMITS = Settings()
UPLOAD = "/predict/diabetes/file"
NAMES, ROW = TASKS["diabetes"].names, example(TASKS["diabetes"], "Higher risk")


def largest_requests(model: Predictor) -> dict[str, tuple[str, bytes]]:
    """The path and body of the largest request of each kind that the limits allow."""
    task, title = model.task, next(iter(model.examples))
    width, route = len(task.names), f"/predict/{task.name}"
    file_rows = min(LIMITS.max_file_rows, LIMITS.max_file_values // width)
    # Each of these values gets a warning, which makes the longest replies.
    row = [feature.high for feature in task.features]

    # A file has a third as many warnings, which nearly reaches the limit on its reply.
    file_row = list(task.encode(model.examples[title]))
    file_row[: width // 3] = row[: width // 3]
    cells = ",".join(f"{value:g}" for value in file_row)
    header = ",".join(["label", *task.names])
    line_length = (LIMITS.max_file_bytes - len(header)) // file_rows - 1
    lines = [f"{label},{cells}".ljust(line_length) for label in task.labels] * (file_rows // 2)
    text = "\n".join([header, *lines]).encode()

    instances = [row] * LIMITS.batch_rows_for(width)
    batch = orjson.dumps({"instances": instances}).ljust(LIMITS.max_batch_bytes)

    book, packed = openpyxl.Workbook(write_only=True), io.BytesIO()
    sheet = book.create_sheet()
    sheet.append(task.names)
    for _ in range(3_300_000 // width):  # just under the limit when unpacked
        sheet.append(row)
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
            peer = stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            peer.setblocking(False)
            with suppress(OSError):
                peer.send(first)
            peers.append(peer)
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            for peer in peers if again else ():
                with suppress(OSError):
                    peer.send(again)
            time.sleep(0.001 if len(again) > 1 else 0.5)


def bad_connections(audit_log: Path, seconds: float = 12) -> bool:
    upload = b"POST /predict/diabetes/file HTTP/1.1\r\nHost: x\r\nContent-Length: 60000000\r\n\r\n"
    health = b"GET /health HTTP/1.1\r\nHost: x\r\n\r\n"
    kinds = {  # the number of connections, what each sends first, and what it keeps sending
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
                reply = newcomer.get("/health").raise_for_status()
                slowest = max(slowest, reply.elapsed.total_seconds())
                statuses[newcomer.post("/predict/diabetes/file", content=file).status_code] += 1
                memory = max(memory, server.megabytes())
            job.result()
            print(f"{name}: uploads {dict(statuses)}; /health {slowest:.2f} s; {memory:.0f} MB")
            is_sound &= set(statuses) == {200} and slowest < 1 and memory < MOST_MEGABYTES
    return is_sound


def long_csv() -> bytes:
    header, line = FORMATS["csv"](NAMES, [ROW]).splitlines(keepends=True)
    return gzip.compress(header + line * 4_000_000)


def long_json_lines() -> bytes:
    line = FORMATS["jsonl"](NAMES, [ROW]) + b"\n"
    return gzip.compress(line * 700_000)


def nested_json_lines() -> bytes:
    nest = b"[" * 500 + b"]" * 500
    opening = FORMATS["jsonl"](NAMES, [ROW]).removesuffix(b"}")
    line = b'%s, "notes": [%s]}\n' % (opening, b",".join([nest] * 100))
    return gzip.compress(line * 1200)


def zipped(parts: dict[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content, zipfile.ZIP_STORED if name == "mimetype" else None)
    return packed.getvalue()


def merged_xlsx() -> bytes:
    with zipfile.ZipFile(io.BytesIO(FORMATS["xlsx"](NAMES, [ROW] * 2000))) as book:
        parts = {name: book.read(name) for name in book.namelist()}
    merges = b"<mergeCells>%s</mergeCells>" % (b'<mergeCell ref="A2:H2001"/>' * 200_000)
    sheet = "xl/worksheets/sheet1.xml"
    parts[sheet] = parts[sheet].replace(b"</sheetData>", b"</sheetData>" + merges)
    return zipped(parts)


def sparse_xls() -> bytes:
    """One value is in the format's last cell."""
    return FORMATS["xls"](NAMES, [ROW, *[[]] * 65_533, [*[None] * 255, 1]])


def repeated_ods() -> bytes:
    kind = b"application/vnd.oasis.opendocument.spreadsheet"
    content = b"""<office:document-content
        xmlns:office="urn:oasis:names:tc:opendocument:xmlns:office:1.0"
        xmlns:table="urn:oasis:names:tc:opendocument:xmlns:table:1.0"
        ><office:body><office:spreadsheet><table:table table:name="Sheet1"
        ><table:table-row table:number-rows-repeated="1000000"><table:table-cell
        table:number-columns-repeated="90" office:value-type="float" office:value="1"
        /></table:table-row></table:table></office:spreadsheet></office:body
        ></office:document-content>"""
    return zipped({"mimetype": kind, "META-INF/manifest.xml": b"<m/>", "content.xml": content})


EXPANDING: dict[str, Callable[[], bytes]] = {
    "csv.gz": long_csv,
    "jsonl.gz": long_json_lines,
    "nested": nested_json_lines,
    "xlsx": merged_xlsx,
    "xls": sparse_xls,
    "ods": repeated_ods,
}


def heavy_requests(model: Predictor) -> list[tuple[str, bytes]]:
    route, names = f"/predict/{model.name}", model.task.names
    row = [1] * len(names)
    patient = orjson.dumps({"features": row})
    return [
        (f"{route}/what-if", patient),
        (f"{route}?explain=true", patient),
        (f"{route}/batch?explain=true", orjson.dumps([row] * 900)),
        (f"{route}/file?explain=true", FORMATS["csv"](names, [row] * 900)),
    ]


def slow_requests(name: str, models: Path) -> bool:
    """Send six of each at once. Their time limit is cut to 3 seconds, to keep the round short."""
    if name == "equation":
        model = heavy_equation()
        save(model, models / "heavy.joblib")
        requests = heavy_requests(model)
    else:
        requests = [(UPLOAD, EXPANDING[name]())]
    probes = {  # the method, the body, and the seconds within which it must be answered
        "/health": ("GET", None, 1),
        UPLOAD: ("POST", FORMATS["csv"](NAMES, [ROW]), 5),
        "/predict/diabetes/batch": ("POST", orjson.dumps([ROW] * 1000), 5),
    }
    with medpredict(model_dir=models, work_timeout=3) as server, ThreadPoolExecutor(32) as pool:
        server.family[0].rlimit(psutil.RLIMIT_DATA, (CAP, CAP))
        jobs = [pool.submit(server.client.post, path, content=body) for path, body in requests * 6]

        def watch(measure: Callable[[], float]) -> float:
            """The largest measurement until all jobs are done."""
            most = measure()
            while not all(job.done() for job in jobs):
                time.sleep(0.02)
                most = max(most, measure())
            return most

        def seconds(path: str) -> float:
            method, body, _ = probes[path]
            reply = server.client.request(method, path, content=body)
            return reply.elapsed.total_seconds() if reply.is_success else float("inf")

        watchers = {path: pool.submit(watch, partial(seconds, path)) for path in probes}
        memory = watch(server.megabytes)
        slowest = {path: watcher.result() for path, watcher in watchers.items()}
    statuses = dict(Counter(job.result().status_code for job in jobs))
    times = "; ".join(f"{path} {taken:.2f} s" for path, taken in slowest.items())
    print(f"{name}: {statuses}; {times}; {memory:.0f} MB")
    is_prompt = all(slowest[path] < limit for path, (_, _, limit) in probes.items())
    return set(statuses) <= {200, 413, 422, 503} and is_prompt and memory < MOST_MEGABYTES


def run_round(name: str) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        models = shutil.copytree(BUNDLED_MODELS, Path(scratch, "models"))
        audit_log = Path(scratch, "audit.log")
        if name == "largest":
            return big_requests(load("breast-cancer"), models, audit_log)
        if name == "wide":
            wide = wide_model()
            save(wide, models / "wide.joblib")
            return big_requests(wide, models, audit_log)
        if name == "connections":
            return bad_connections(audit_log)
        return slow_requests(name, models)


def overload() -> bool:
    rounds = ["largest", "wide", "connections", "equation", *EXPANDING]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rounds", nargs="*", help=f"of {', '.join(rounds)} (default: all)")
    chosen = parser.parse_args().rounds or rounds
    if unknown := set(chosen) - set(rounds):
        parser.error(f"there is no round {min(unknown)}")
    failed = [name for name in chosen if not run_round(name)]
    if failed:
        print("Failed:", *failed)
    return not failed


if __name__ == "__main__":
    sys.exit(not overload())
