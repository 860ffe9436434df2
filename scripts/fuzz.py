"""Feed damaged files, model files, equations and HTTP requests to the package.

    python -m scripts.fuzz [SEED] [CASES]

Only the package's own errors may come out. It needs LibreOffice, to make .xls and .ods files.
"""

import argparse
import gzip
import io
import pickle
import random
import socket
import tempfile
import zipfile
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from medpredict.bundled import bundled_rows
from medpredict.errors import MedpredictError
from medpredict.model.file_format import checksum
from medpredict.model.predictor import Predictor
from medpredict.model.store import BUNDLED_MODELS, load
from medpredict.tables.reading import Table
from medpredict.tables.scoring import blocks_to_score
from medpredict.tables.writers.csv_writer import CsvWriter
from medpredict.tables.writers.parquet_writer import ParquetWriter
from medpredict.tables.writers.xlsx_writer import XlsxWriter
from medpredict.task.toml_file import read_task
from scripts.formats import FORMATS
from scripts.launch import medpredict
from scripts.tasks import TASKS

_SPECIAL_BYTES = [bytes([byte]) for byte in b'",;\t |#=-.\r\n\0\xff']
_AWKWARD_CELLS = "1e999", "1,200", "NA", "²", "\ufeff", "😀", "(mg/dL)", "9" * 400
_PIECES = _SPECIAL_BYTES + [text.encode() for text in _AWKWARD_CELLS]
_EQUATION_WORDS = "** / ( ) 0 9e299 not if else == 'yes' missing(age) sex [ . , - log("
_VALUES: list[Any] = [None, -1, 0, 2**70, float("nan"), "", "forest", "O", b"", [], [[]], {}]


def damage(data: bytes, rng: random.Random) -> bytes:
    """Make from 1 to 30 random insertions, replacements and deletions."""
    for _ in range(rng.choice([1, 1, 2, 5, 30])):
        at, length = rng.randrange(len(data) + 1), rng.choice([0, 1, 1, 5, 60, len(data)])
        source = rng.randrange(len(data) + 1)
        piece = rng.choice([b"", rng.choice(_PIECES), rng.randbytes(1), data[source : source + 80]])
        end = at + length if rng.random() < 0.5 else at
        data = data[:at] + piece + data[end:]
    return data


def fuzz_files(seed: int, cases: int) -> Counter[str]:
    models = [load(task.name) for task in TASKS.values()]
    files = [bundled_rows(model.name).decode() for model in models]
    samples = [text.splitlines(keepends=True)[:7] for text in files]

    def case(rng: random.Random) -> None:
        model, lines = rng.choice(list(zip(models, samples, strict=True)))
        lacks_header = rng.random() < 0.3
        text = "".join(lines[1:] if lacks_header else lines)
        if rng.random() < 0.01:  # long enough to pass the first rows, which are read with more care
            text += "".join(lines[1:]) * (40_000 // len(text)) * 8
        separator, decimal_mark = rng.choice(",,;\t "), rng.choice("..,")
        text = text.replace(",", separator).replace(".", decimal_mark)
        encoding = rng.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16"])
        _score(model, damage(text.encode(encoding), rng), rng)

    return _run(case, seed, cases)


def fuzz_format(name: str, seed: int, cases: int) -> Counter[str]:
    """One of `FORMATS`. Most of them start a process for each file, so a case is slow."""
    model = load("diabetes")
    rows = [[f"00{n}", n, 155, 76, 32, n * 20 or None, 34.2, 0.6, 45, "é"] for n in range(6)]
    whole = FORMATS[name](["id", *model.task.names, "note"], rows)
    return _run(lambda rng: _score(model, _damaged_file(whole, rng), rng), seed, cases)


def _score(model: Predictor, data: bytes, rng: random.Random) -> None:
    with Table(model.task, io.BytesIO(data)) as table:
        kind = rng.choice([CsvWriter, XlsxWriter, ParquetWriter])
        with kind(table, False, io.BytesIO()) as writer:
            for block in blocks_to_score(table):
                writer.write(block, model.predict_matrix(block.X))


def fuzz_models(seed: int, cases: int) -> Counter[str]:
    """Half are damaged as bytes; half are changed inside and given a checksum that fits."""

    def case(path: Path, rng: random.Random) -> None:
        task = rng.choice(list(TASKS.values()))
        data = (BUNDLED_MODELS / f"{task.name}.joblib").read_bytes()
        if rng.random() < 0.5:
            data = damage(data, rng)
        else:
            content = pickle.loads(data)
            del content["checksum"]
            _change(content, rng)
            data = pickle.dumps({**content, "checksum": checksum(content)}, 4)
        path.write_bytes(data)
        with np.errstate(all="ignore"):
            load(path)

    with tempfile.TemporaryDirectory() as folder:
        return _run(partial(case, Path(folder, "model")), seed, cases)


def fuzz_expressions(seed: int, cases: int) -> Counter[str]:
    task = read_task(BUNDLED_MODELS.parent / "docs/examples/framingham.toml")

    def case(rng: random.Random) -> None:
        step = rng.choice(list(task.equation))
        parts = task.equation[step].split(" ")
        for _ in range(rng.choice([1, 1, 3])):
            parts[rng.randrange(len(parts))] = rng.choice([*_EQUATION_WORDS.split(), *parts])
        text = " ".join(parts).encode()
        text = damage(text, rng) if rng.random() < 0.3 else text
        changed = replace(task, equation=task.equation | {step: text.decode(errors="replace")})
        assert changed.formula
        answers = Predictor(changed, changed.formula, 0.5).predict_matrix(task.ranges.T, True)
        assert (np.abs(answers.probability - 0.5) <= 0.5).all()

    return _run(case, seed, cases)


def fuzz_http(seed: int, cases: int) -> Counter[str]:
    """Damaged requests to a server on loopback. It must never answer 500, log a fault or stop."""
    body = b'{"features": [4, 155, 76, 32, null, 34.2, 0.6, 45]}'
    start = b"POST /predict/diabetes HTTP/1.1\r\nHost: x\r\nUpgrade: h2c\r\nConnection: upgrade\r\n"
    requests = [
        b"%sContent-Length: %d\r\n\r\n%s" % (start, len(body), body),
        b"%sTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n" % (start, len(body), body),
        b"GET /static/page.js?a=%20 HTTP/1.1\r\nHost: x\r\nRange: bytes=0-5\r\n\r\n",
    ]
    statuses = Counter[str]()
    with medpredict() as server:
        for number in range(cases):
            rng = random.Random(f"{seed} {number}")
            with socket.create_connection(("127.0.0.1", server.port), timeout=0.02) as peer:
                peer.sendall(damage(b"".join(rng.choices(requests, k=2)), rng))
                try:
                    status = peer.recv(len("HTTP/1.1 200"))[9:]
                    statuses[status.decode()] += 1
                except OSError:
                    statuses["waiting"] += 1
        server.client.get("/health").raise_for_status()
        if statuses["500"] or '"error"' in server.log:
            raise AssertionError(server.log)
    return statuses


def _change(part: Any, rng: random.Random) -> None:
    """Replace one value somewhere in nested dicts and lists."""
    key = rng.choice(list(part) if isinstance(part, dict) else range(len(part)))
    if isinstance(part[key], dict | list) and part[key] and rng.random() < 0.9:
        _change(part[key], rng)
    else:
        part[key] = damage(part[key], rng) if isinstance(part[key], bytes) else rng.choice(_VALUES)


def _damaged_file(whole: bytes, rng: random.Random) -> bytes:
    """Most damage is put where a checksum or a moved offset will not expose it at once."""
    if rng.random() < 0.3:
        return damage(whole, rng)
    if whole.startswith(b"\x1f\x8b"):
        return gzip.compress(damage(gzip.decompress(whole), rng))
    if whole.startswith(b"PK"):
        return _damaged_archive(whole, rng)
    data = bytearray(whole)
    for _ in range(rng.choice([1, 2, 10])):
        data[rng.randrange(len(data))] = rng.choice([0, 0x7F, 0xFF, rng.randrange(256)])
    return bytes(data)


def _damaged_archive(whole: bytes, rng: random.Random) -> bytes:
    damaged = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(whole)) as source, zipfile.ZipFile(damaged, "w") as target:
        for name in source.namelist():
            content = source.read(name)
            if rng.random() < 0.2:
                content = damage(content, rng)
            target.writestr(name, content)
    return damaged.getvalue()


def _run(case: Callable[[random.Random], None], seed: int, cases: int) -> Counter[str]:
    outcomes = Counter[str]()
    for number in range(cases):
        try:
            case(random.Random(f"{seed} {number}"))
            outcomes["read"] += 1
        except MedpredictError:
            outcomes["refused"] += 1
        except Exception as error:
            error.add_note(f"Case {number} of seed {seed}.")
            raise
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seed", nargs="?", type=int, default=1)
    parser.add_argument("cases", nargs="?", type=int, default=50_000)
    arguments = parser.parse_args()
    seed, cases = arguments.seed, arguments.cases
    print("files:", dict(fuzz_files(seed, cases)))
    for name in FORMATS:
        print(f"{name}:", dict(fuzz_format(name, seed, cases // 250)))
    print("equations:", dict(fuzz_expressions(seed, cases // 5)))
    print("models:", dict(fuzz_models(seed, cases // 5)))
    print("requests:", dict(fuzz_http(seed, cases // 10)))


if __name__ == "__main__":
    main()
