"""Time a call, a whole process, or a server under load from wrk."""

import json
import os
import subprocess
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from scripts.launch import Server

WORK_CORE, LOAD_CORE = sorted(os.sched_getaffinity(0))[:2]
ROUNDS = 5
SECONDS_OF_LOAD = 2
_BUSY = 0.9  # A server that works for less of the time than this counts as idle.


class Rate(NamedTuple):
    rate: float  # requests a second
    p99: float  # in seconds
    busy: float  # the share of the time in which the server worked

    @property
    def cost(self) -> str:
        """Processor time for a request. A server that sat idle could have answered more."""
        microseconds = 1e6 * self.busy / self.rate
        remark = ", idle" if self.busy < _BUSY else ""
        return f" ({microseconds:,.0f} µs{remark})"


class Result(NamedTuple):
    work: str
    unit: str  # "/s" is the only one in which more is better
    ours: float
    peer: str = ""
    theirs: float = 0.0
    costs: tuple[str, str] = ("", "")  # of a request to each server

    @classmethod
    def of_rates(cls, work: str, ours: "Rate", peer: str, theirs: "Rate") -> "Result":
        return cls(work, "/s", ours.rate, peer, theirs.rate, (ours.cost, theirs.cost))

    def __str__(self) -> str:
        if not self.peer:
            return f"| {self.work} | {self._shown(self.ours)} | | | |"
        ratio = self.ours / self.theirs if self.unit == "/s" else self.theirs / self.ours
        ours = self._shown(self.ours) + self.costs[0]
        theirs = self._shown(self.theirs) + self.costs[1]
        decimals = 2 if ratio < 1 else 1
        return f"| {self.work} | {ours} | {self.peer} | {theirs} | {ratio:.{decimals}f} |"

    def _shown(self, value: float) -> str:
        unit = self.unit
        if unit == "s" and value < 1:
            value, unit = value * 1000, "ms"
        return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def in_turn(*calls: Callable[[], object], rounds: int = ROUNDS) -> list[float]:
    """The median seconds of each call. They alternate, so a slow spell of the machine hits all."""

    def once(call: Callable[[], object]) -> float:
        """The mean over as many calls as start within 0.2 seconds."""
        start, count = perf_counter(), 0
        while (elapsed := perf_counter() - start) < 0.2:
            call()
            count += 1
        return elapsed / count

    times = [list(map(once, calls)) for _ in range(rounds)]
    return [median(column) for column in zip(*times, strict=True)]


def command(*arguments: object) -> Callable[[], bytes]:
    return lambda: subprocess.check_output(list(map(str, arguments)), stderr=subprocess.PIPE)


class Load(NamedTuple):
    server: Server
    path: str
    bodies: Path  # one a line
    connections: int = 16
    refused: bool = False  # whether every reply should be an error

    @classmethod
    def of(
        cls, server: Server, path: str, bodies: Iterable[bytes], folder: Path, connections: int = 16
    ) -> "Load":
        file = folder / f"bodies-{os.urandom(4).hex()}"
        file.write_bytes(b"\n".join(bodies))
        return cls(server, path, file, connections)

    def run(self) -> Rate:
        script = Path(__file__).with_name("post.lua")
        options = f"-t1 -c{self.connections} -d{SECONDS_OF_LOAD}s --timeout 30s".split()
        arguments = "-s", script, self.server.url + self.path, "--", self.bodies
        wrk = command("taskset", "-c", LOAD_CORE, "wrk", *options, *arguments)

        before = self.server.processor_seconds()
        last_line = wrk().splitlines()[-1]
        worked = self.server.processor_seconds() - before

        requests, refused, broken, microseconds, p99 = json.loads(last_line)
        expected_refusals = requests if self.refused else 0
        require(not broken and refused == expected_refusals, f"the statuses from {self.path}")
        seconds = microseconds / 1e6
        return Rate(requests / seconds, p99 / 1e6, worked / seconds)


def under_load(loads: Sequence[Load]) -> list[Rate]:
    """The medians of each load, run in turn."""
    runs = [list(map(Load.run, loads)) for _ in range(ROUNDS)]
    return [Rate(*medians) for medians in np.median(runs, axis=0).tolist()]


def require(is_right: object, what: str) -> None:
    if not is_right:
        raise SystemExit(f"Wrong: {what}. A timing of wrong answers is worth nothing.")


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def mean_difference(ours: ArrayLike, theirs: ArrayLike) -> float:
    return float(np.abs(np.subtract(ours, theirs)).mean())
