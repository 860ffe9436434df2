"""Whole commands on some rows, and on ten times as many. No peer does these."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from medpredict.bundled.simulate import simulate_csv
from scripts.bench.measure import Result, command, in_turn
from scripts.launch import MEDPREDICT

_WIDE = 200


def commands(folder: Path) -> Iterator[Result]:
    data, out, task = folder / "cohort.csv", folder / "trained", folder / "wide.toml"

    def timed(make: Callable[[int], bytes], size: int, jobs: dict[str, str]) -> Iterator[Result]:
        for rows in (size, 10 * size):
            data.write_bytes(make(rows))
            for work, line in jobs.items():
                run = command(MEDPREDICT, *line.split())
                yield Result(f"{work}, {rows:,} rows", "s", in_turn(run, rounds=3)[0])

    yield Result("`--help`", "s", in_turn(command(MEDPREDICT, "--help"))[0])
    diabetes = {
        "`train`, diabetes": f"train diabetes --data {data} --out {out}",
        "`recalibrate`": f"recalibrate diabetes {data} --out {out}",
        "`score` to a workbook": f"score diabetes {data} -o {folder}/scored.xlsx",
    }
    yield from timed(lambda rows: simulate_csv(rows, seed=1, prevalence=0.15), 5000, diabetes)

    data.write_bytes(_wide_csv(1000))
    task.write_bytes(command(MEDPREDICT, "task", "--data", data, "--label-column", "outcome")())
    wide = {
        f"`task`, {_WIDE} features": f"task --data {data} --label-column outcome",
        f"`train`, {_WIDE} features": f"train --task {task} --data {data} --out {out}",
        f"`score`, {_WIDE} features": f"score cohort {data} --model-dir {out}",
    }
    yield from timed(_wide_csv, 2000, wide)


def _wide_csv(rows: int) -> bytes:
    rng = np.random.default_rng(rows)
    X = rng.uniform(40, 60, (rows, _WIDE)).round(2)
    y = (X[:, :5] - 50).sum(axis=1) / 5 > rng.logistic(size=rows)
    lines = [[*(f"marker_{f}" for f in range(_WIDE)), "outcome"]]
    lines += [[*map(str, row), str(int(label))] for row, label in zip(X.tolist(), y, strict=True)]
    return "\n".join(map(",".join, lines)).encode()
