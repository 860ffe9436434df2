"""Hold connections to a server on loopback while its model is swapped, and check every answer."""

import argparse
import http.client
import shutil
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson

from medpredict.bundled.simulate import simulate, simulate_csv
from medpredict.errors import ModelFileError
from medpredict.model.promotion import promote
from medpredict.model.store import BUNDLED_MODELS, load, save
from medpredict.training.train import train
from scripts.launch import medpredict
from scripts.tasks import TASKS

TASK = TASKS["diabetes"]


class Outcome(NamedTuple):
    failed: int
    wrong: int  # answers, and lines too many or too few in the audit log
    versions: dict[str, int]  # right answers, by the version that they named
    megabytes: list[int]  # before each swap


def soak(seconds: float, swaps: int, connections: int) -> Outcome:
    X = simulate(2000, seed=1)[0]
    models = [
        train(TASK.name, simulate_csv(1000, seed=2), options={"trees": trees}) for trees in (5, 10)
    ]
    models.append(load(TASK.name))
    expected = {model.version: model.estimator.predict(X).tolist() for model in models}

    def keep_asking(port: int, deadline: float, seed: int) -> Counter[str]:
        rng, seen = np.random.default_rng(seed), Counter[str]()
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
        while time.monotonic() < deadline:
            at, size = int(rng.integers(1000)), 1000 if rng.random() < 0.01 else 1
            path, body = (
                ("/batch", {"instances": X[at : at + size]})
                if size > 1
                else ("", {"features": X[at]})
            )
            try:
                connection.request(
                    "POST",
                    f"/predict/diabetes{path}",
                    orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY),
                )
                reply = orjson.loads(connection.getresponse().read())
                version = reply["model_version"]
            except (OSError, http.client.HTTPException, ValueError, KeyError):
                seen["failed"] += 1
                connection.close()
                continue
            seen["rows"] += size
            answers = [answer["probability"] for answer in reply.get("predictions", [reply])]
            seen[version if answers == expected[version][at : at + size] else "wrong"] += 1
        return seen

    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(BUNDLED_MODELS, Path(scratch, "models"))
        path, megabytes = folder / "diabetes.joblib", []
        audit_log = Path(scratch, "audit.log")
        with (
            medpredict(model_dir=folder, audit_log=audit_log) as server,
            ThreadPoolExecutor(connections) as pool,
        ):
            deadline = time.monotonic() + seconds
            callers = [
                pool.submit(keep_asking, server.port, deadline, n) for n in range(connections)
            ]
            for left in range(swaps, 0, -1):
                time.sleep(max(deadline - time.monotonic(), 0) / (left + 1))
                megabytes.append(round(server.megabytes()))
                if left % 5 == 2:  # A shadow is added or replaced, and every other one goes live.
                    (folder / "shadow").mkdir(exist_ok=True)
                    save(models[left % len(models)], folder / "shadow" / path.name)
                    if left % 10 == 2:
                        time.sleep(0.7)
                        with suppress(ModelFileError):  # The live file may be the damaged one.
                            promote(TASK.name, folder)
                elif left % 4 == 0:  # half a file, written in place
                    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
                else:
                    save(models[left % len(models)], path)
            seen = sum((caller.result() for caller in callers), Counter[str]())
        with audit_log.open("rb") as lines:
            unlogged = seen.pop("rows", 0) - sum("probability" in orjson.loads(x) for x in lines)
    return Outcome(
        seen.pop("failed", 0), seen.pop("wrong", 0) + abs(unlogged), dict(seen), megabytes
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--swaps", type=int, default=100)
    parser.add_argument("--connections", type=int, default=64)
    outcome = soak(**vars(parser.parse_args()))
    print(f"{outcome.failed} failed, {outcome.wrong} wrong; right, by version: {outcome.versions}")
    peaks = [int(part.max()) for part in np.array_split(outcome.megabytes, 4) if len(part)]
    print(f"Most memory in each quarter of the run: {peaks} MB")
    sys.exit(bool(outcome.failed or outcome.wrong or peaks[-1] > 1.2 * peaks[0]))
