"""Hold connections to a server on loopback while its model is swapped, and check every answer.

Some swaps write a damaged file, and some add or promote a shadow. The run fails if an answer fails
or is wrong, if the audit log lacks a line for one, or if memory grows by a fifth.
"""

import argparse
import http.client
import shutil
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson

from medpredict.bundled.simulate import simulate, simulate_csv
from medpredict.ml.arrays import Floats
from medpredict.model.predictor import Predictor
from medpredict.model.promotion import promote
from medpredict.model.store import BUNDLED_MODELS, load, save
from medpredict.training.train import train
from scripts.launch import medpredict

NAME = "diabetes"


class Outcome(NamedTuple):
    failed: int
    wrong: int  # answers, and lines too many or too few in the audit log
    versions: dict[str, int]  # right answers, by the version that they named
    megabytes: list[int]  # before each swap


def soak(seconds: float, swaps: int, connections: int) -> Outcome:
    X = simulate(2000, seed=1)[0]
    cohort = simulate_csv(1000, seed=2)
    models = [train(NAME, cohort, options={"trees": trees}) for trees in (5, 10)]
    models.append(load(NAME))
    expected = {model.version: model.estimator.predict(X).tolist() for model in models}

    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(BUNDLED_MODELS, Path(scratch, "models"))
        audit_log = Path(scratch, "audit.log")
        megabytes = []
        with (
            medpredict(model_dir=folder, audit_log=audit_log) as server,
            ThreadPoolExecutor(connections) as pool,
        ):
            deadline = time.monotonic() + seconds
            ask = partial(_keep_asking, server.port, deadline, X, expected)
            callers = [pool.submit(ask, seed) for seed in range(connections)]
            for swaps_left in range(swaps, 0, -1):
                seconds_left = max(deadline - time.monotonic(), 0)
                time.sleep(seconds_left / (swaps_left + 1))
                megabytes.append(round(server.megabytes()))
                _swap(swaps_left, models[swaps_left % len(models)], folder)
            seen = sum((caller.result() for caller in callers), Counter[str]())
        with audit_log.open("rb") as lines:
            logged = sum("probability" in orjson.loads(line) for line in lines)

    rows, failed, wrong = (seen.pop(key, 0) for key in ("rows", "failed", "wrong"))
    return Outcome(failed, wrong + abs(rows - logged), dict(seen), megabytes)


def _keep_asking(
    port: int, deadline: float, X: Floats, expected: dict[str, list[float]], seed: int
) -> Counter[str]:
    """Count the `rows` answered, the replies that `failed` or were `wrong`, and each version's."""
    rng, seen = np.random.default_rng(seed), Counter[str]()
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    while time.monotonic() < deadline:
        start = int(rng.integers(1000))
        if rng.random() < 0.01:
            rows = slice(start, start + 1000)
            path, content = f"/predict/{NAME}/batch", {"instances": X[rows]}
        else:
            rows = slice(start, start + 1)
            path, content = f"/predict/{NAME}", {"features": X[start]}
        body = orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)
        try:
            connection.request("POST", path, body)
            reply = orjson.loads(connection.getresponse().read())
            version = reply["model_version"]
        except (OSError, http.client.HTTPException, ValueError, KeyError):
            seen["failed"] += 1
            connection.close()
            continue
        seen["rows"] += rows.stop - rows.start
        risks = [answer["probability"] for answer in reply.get("predictions", [reply])]
        is_right = risks == expected[version][rows]
        seen[version if is_right else "wrong"] += 1
    return seen


def _swap(number: int, model: Predictor, folder: Path) -> None:
    """Make the model the shadow or the live one, or else damage the live file."""
    live = folder / f"{NAME}.joblib"
    if number % 5 == 2:
        (folder / "shadow").mkdir(exist_ok=True)
        save(model, folder / "shadow" / live.name)
        if number % 10 == 2:  # Every other shadow is promoted, once the server has loaded it.
            time.sleep(0.7)
            promote(NAME, folder)
    elif number % 4 == 0:
        whole = live.read_bytes()
        live.write_bytes(whole[: len(whole) // 2])
    else:
        save(model, live)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--swaps", type=int, default=100)
    parser.add_argument("--connections", type=int, default=64)
    outcome = soak(**vars(parser.parse_args()))
    print(f"{outcome.failed} failed, {outcome.wrong} wrong; right, by version: {outcome.versions}")
    peaks = [int(part.max()) for part in np.array_split(outcome.megabytes, 4) if len(part)]
    print(f"Most memory in each quarter of the run: {peaks} MB")
    has_grown = peaks[-1] > 1.2 * peaks[0]
    if outcome.failed or outcome.wrong or has_grown:
        sys.exit(1)


if __name__ == "__main__":
    main()
