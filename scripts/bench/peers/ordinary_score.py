"""Score an ordinary file with no checks: python ordinary_score.py pandas|polars MODEL IN OUT.

The model is JSON: an intercept, each number's weight and mean, and each level's effect.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np


def with_pandas(model: dict[str, Any], source: str, out: str) -> None:
    import pandas as pd

    table = pd.read_csv(source)
    log_odds = np.full(len(table), model["intercept"])
    for name, (weight, mean) in model["numbers"].items():
        log_odds += weight * table[name].fillna(mean).to_numpy()
    for name, effects in model["categories"].items():
        log_odds += table[name].map(effects).fillna(0).to_numpy(float)
    probability = 1 / (1 + np.exp(-log_odds))
    table.assign(probability=probability, prediction=probability >= 0.5).to_csv(out, index=False)


def with_polars(model: dict[str, Any], source: str, out: str) -> None:
    import polars as pl

    table = pl.read_csv(source, null_values="NA")
    log_odds = np.full(len(table), model["intercept"])
    for name, (weight, mean) in model["numbers"].items():
        log_odds += weight * table[name].fill_null(mean).to_numpy()
    for name, effects in model["categories"].items():
        log_odds += table[name].replace_strict(effects, default=0.0).to_numpy()
    probability = 1 / (1 + np.exp(-log_odds))
    table.with_columns(probability=probability, prediction=probability >= 0.5).write_csv(out)


if __name__ == "__main__":
    library, model, source, out = sys.argv[1:]
    score = with_pandas if library == "pandas" else with_polars
    score(json.loads(Path(model).read_text()), source, out)
