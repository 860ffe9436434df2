"""Time medpredict and its peers in turn, on one core each, and print a Markdown table."""

import argparse
import os
import platform
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path

from scripts.bench import (
    algorithms,
    commands,
    extras,
    imported,
    library,
    ordinary,
    scaling,
    serving,
    training,
)
from scripts.bench.measure import WORK_CORE, Result
from scripts.bench.workloads import save_peer_models

GROUPS: dict[str, Callable[[Path], Iterator[Result]]] = {
    "single": serving.single,
    "imported": imported.single,
    "shadow": serving.shadowed,
    "batch": serving.batch,
    "v2": serving.v2,
    "scoring": algorithms.scoring,
    "explanations": algorithms.explanations,
    "forest-fit": algorithms.forest_fit,
    "logistic-fit": algorithms.logistic_fit,
    "python": library.predict,
    "score": commands.score,
    "ordinary": ordinary.score,
    "ordinary-frames": ordinary.predict,
    "evaluate": commands.evaluate,
    "censored": training.censored,
    "train": training.train,
    "start": commands.start,
    "size": commands.size,
    "rates": extras.rates,
    "uploads": extras.uploads,
    "formats": scaling.formats,
    "permutation": scaling.permutation,
    "audit": scaling.audit,
    "training": scaling.training,
    "wide": scaling.wide,
    "interfaces": scaling.interfaces,
}

PACKAGES = "numpy", "fastapi", "uvicorn", "onnxruntime", "scikit-learn", "shap", "pandas", "polars"


def chosen_groups() -> list[str]:
    parser = argparse.ArgumentParser(prog="scripts/bench/run", description=__doc__)
    about = f"default: all of {', '.join(GROUPS)}"
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=about)
    chosen = parser.parse_args().groups or list(GROUPS)
    if unknown := set(chosen) - set(GROUPS):
        parser.error(f"no such group: {', '.join(unknown)}")
    return chosen


def describe_machine() -> str:
    model_name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model_name[1] if model_name else platform.machine()
    packages = [f"{name} {version(name)}" for name in PACKAGES]
    return ", ".join([processor, f"Python {platform.python_version()}", *packages])


def main() -> None:
    chosen = chosen_groups()
    if not shutil.which("wrk"):
        sys.exit("The benchmark needs wrk on the PATH.")
    os.sched_setaffinity(0, {WORK_CORE})  # Every process that we start inherits it.
    print(describe_machine())
    print("\n| Work | medpredict | Peer | Peer's figure | Times better |\n|---|--:|---|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        save_peer_models(folder)
        for group in chosen:
            for result in GROUPS[group](folder):
                print(result, flush=True)


if __name__ == "__main__":
    main()
