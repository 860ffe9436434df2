"""The two bundled tasks: their task files, their rows, and where those rows come from."""

import tomllib
from functools import cache
from pathlib import Path
from typing import NamedTuple

from medpredict.bundled.simulate import simulate_csv
from medpredict.task.definition import Task

_FOLDER = Path(__file__).parent


class Provenance(NamedTuple):
    origin: str
    credit: str | None = None
    simulated: bool | None = None


BUNDLED = {
    "breast-cancer": Provenance(
        "Breast Cancer Wisconsin (Diagnostic): 569 fine-needle aspirates, 212 malignant.",
        "W. H. Wolberg, W. N. Street and O. L. Mangasarian, University of Wisconsin (1995). "
        "UCI Machine Learning Repository, DOI 10.24432/C5DW2B, CC BY 4.0.",
        simulated=False,
    ),
    "diabetes": Provenance(
        "Simulated rows, drawn from aggregate statistics of the Pima study. No row is a real "
        "person, and the figures here are measured on simulated rows too.",
        "Smith, Everhart, Dickson, Knowler and Johannes (1988); data of the NIDDK.",
        simulated=True,
    ),
}


@cache
def bundled_task(name: str) -> Task:
    return Task.from_dict(tomllib.loads((_FOLDER / f"{name}.toml").read_text("utf-8")))


def bundled_rows(name: str) -> bytes:
    """The rows that the bundled model is trained on, as CSV."""
    if name == "diabetes":
        return simulate_csv(rows=20_000, seed=0)
    return (_FOLDER / "data" / f"{name}.csv").read_bytes()
