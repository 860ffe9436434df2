"""Time medpredict and its peers in turn, on one core each, and print a Markdown table."""

import argparse
import os
import platform
import re
import shutil
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from scripts.bench import (
    algorithms,
    brought,
    commands,
    extras,
    library,
    ordinary,
    scaling,
    serving,
    training,
)
from scripts.bench.measure import WORK_CORE
from scripts.bench.workloads import save_peer_models

GROUPS = {
    "single": serving.single,
    "brought": brought.single,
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
    "walks": scaling.walks,
    "audit": scaling.audit,
    "training": scaling.training,
    "wide": scaling.wide,
}

parser = argparse.ArgumentParser(prog="scripts/bench/run", description=__doc__)
parser.add_argument(
    "groups", nargs="*", metavar="GROUP", help=f"default: all of {', '.join(GROUPS)}"
)
chosen = parser.parse_args().groups or list(GROUPS)
if unknown := set(chosen) - set(GROUPS):
    parser.error(f"no such group: {', '.join(unknown)}")
if not shutil.which("wrk"):
    sys.exit("The benchmark needs wrk on the PATH.")

os.sched_setaffinity(0, {WORK_CORE})  # every process that we start inherits it
processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [
    platform.machine()
]
packages = "numpy", "fastapi", "uvicorn", "onnxruntime", "scikit-learn", "shap", "pandas", "polars"
print(
    f"{processor[0]}, Python {platform.python_version()},",
    ", ".join(f"{p} {version(p)}" for p in packages),
)
print("\n| Work | medpredict | Peer | Peer's figure | Times better |\n|---|--:|---|--:|--:|")
with tempfile.TemporaryDirectory() as scratch:
    save_peer_models(Path(scratch))
    for group in chosen:
        for result in GROUPS[group](Path(scratch)):
            print(result, flush=True)
