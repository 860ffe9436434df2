"""Clocks: for a call, for a whole process, and for a server under wrk."""

import json
import os
import subprocess
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import NamedTuple

from scripts.launch import Server

WORK_CORE, LOAD_CORE = sorted(os.sched_getaffinity(0))[:2]
ROUNDS = 5
SECONDS_OF_LOAD = 2
_BUSY = 0.9


class Rate(NamedTuple):
    rate: float  # requests a second
    p99: float  # in seconds
    busy: float  # the share of the time in which the server worked

    @property
    def cost(self) -> str:
        """Processor time for a request. A server that sat idle could have answered more."""
        return f" ({1e6 * self.busy / self.rate:,.0f} µs{', idle' * (self.busy < _BUSY)})"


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
        figures = f"{self._shown(self.ours)}{self.costs[0]} | {self.peer} | "
        figures += f"{self._shown(self.theirs)}{self.costs[1]}"
        return f"| {self.work} | {figures} | {ratio:.{1 + (ratio < 1)}f} |"

    def _shown(self, value: float) -> str:
        unit = self.unit
        if unit == "s" and value < 1:
            value, unit = value * 1000, "ms"
        return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def in_turn(*calls: Callable[[], object], rounds: int = ROUNDS) -> list[float]:
    """The median seconds of each call. They alternate, so a slow spell of the machine hits all."""

    def once(call: Callable[[], object]) -> float:
        start, count = perf_counter(), 0
        while (elapsed := perf_counter() - start) < 0.2:
            call()
            count += 1
        return elapsed / count

    times = [[once(call) for call in calls] for _ in range(rounds)]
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
        def seconds_of_work() -> float:
            return sum(sum(each.cpu_times()[:2]) for each in self.server.family)

        script = Path(__file__).with_name("post.lua")
        options = f"-t1 -c{self.connections} -d{SECONDS_OF_LOAD}s --timeout 30s".split()
        wrk = [
            "taskset",
            "-c",
            LOAD_CORE,
            "wrk",
            *options,
            "-s",
            script,
            self.server.url + self.path,
            "--",
            self.bodies,
        ]
        before = seconds_of_work()
        output = subprocess.check_output(list(map(str, wrk)))
        requests, refused, broken, micros, p99 = json.loads(output.splitlines()[-1])
        require(not broken and refused == requests * self.refused, f"the statuses from {self.path}")
        return Rate(requests / micros * 1e6, p99 / 1e6, (seconds_of_work() - before) / micros * 1e6)


def under_load(loads: Sequence[Load]) -> list[Rate]:
    """The medians of each load, run in turn."""
    runs = [[load.run() for load in loads] for _ in range(ROUNDS)]
    return [Rate(*map(median, zip(*column, strict=True))) for column in zip(*runs, strict=True)]


def require(is_right: object, what: str) -> None:
    if not is_right:
        raise SystemExit(f"Wrong: {what}. A timing of wrong answers is worth nothing.")
