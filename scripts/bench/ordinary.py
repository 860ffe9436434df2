"""An ordinary clinical table: text ids, dates, 3 categories and 12 numbers, some missing."""

import csv
import json
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import medpredict
from medpredict.task.definition import Task
from medpredict.task.feature import Feature
from scripts.bench.commands import PEERS
from scripts.bench.measure import Result, command, in_turn, require
from scripts.launch import MEDPREDICT

LEVELS = {
    "sex": ("female", "male"),
    "smoking": ("never", "former", "current"),
    "ward": ("cardiology", "general medicine", "surgery", "oncology", "geriatrics"),
}
NUMBERS = [f"lab_{number}" for number in range(12)]
_MISSING = 0.05  # of every third number, and of one category


def table(count: int, seed: int) -> tuple[pd.DataFrame, Any]:
    """The rows and their outcomes."""
    rng = np.random.default_rng(seed)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(700, size=count), "D")
    ids = [f"P{at:07}" for at in range(count)]
    frame = pd.DataFrame({"patient_id": ids, "seen": days.astype(str)})
    for name, levels in LEVELS.items():
        frame[name] = rng.choice(levels, count)
    for at, name in enumerate(NUMBERS):
        frame[name] = rng.normal(50, 8, count).round(at % 3)
    total, is_male = frame[NUMBERS[:4]].sum(axis=1), frame["sex"] == "male"
    log_odds = (total - 200) / 12 + is_male - 1
    for name in ("smoking", *NUMBERS[::3]):
        frame[name] = frame[name].mask(rng.random(count) < _MISSING)
    return frame, (log_odds > rng.logistic(size=count)).to_numpy(int)


def models() -> tuple[medpredict.Predictor, Any]:
    """Our default model, and scikit-learn's one-hot encoder, imputer and logistic regression."""
    frame, y = table(5000, seed=0)
    features = [Feature(name=name, levels=levels, optional=True) for name, levels in LEVELS.items()]
    features += [Feature(name=name, range=(0, 100), optional=True) for name in NUMBERS]
    task = Task(name="ordinary", labels=("well", "ill"), features=tuple(features))
    encoder = OneHotEncoder(
        categories=[sorted(each) for each in LEVELS.values()],
        handle_unknown="ignore",
        sparse_output=False,
    )
    prepare = make_column_transformer((encoder, list(LEVELS)), (SimpleImputer(), NUMBERS))
    peer = make_pipeline(prepare, LogisticRegression(solver="newton-cholesky")).fit(frame, y)
    return medpredict.train(task, frame, labels=y), peer


def score(folder: Path) -> Iterator[Result]:
    ours, peer = models()
    model, weights = folder / "ordinary.joblib", folder / "ordinary.json"
    medpredict.save(ours, model)
    weights.write_text(json.dumps(_as_weights(peer)))
    frame, _ = table(300_000, seed=1)
    source, out, peer_out = folder / "in.csv", folder / "out.csv", folder / "peer.csv"
    run = command(MEDPREDICT, "score", model, source, "-o", out)
    quoted = frame.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC).replace('""', "NA")
    for form, text in (("plain", frame.to_csv(index=False)), ("quoted as R writes it", quoted)):
        source.write_text(text)
        for library in ("pandas", "Polars"):
            script = command(
                sys.executable, PEERS / "ordinary_score.py", library, weights, source, peer_out
            )
            a, b = in_turn(run, script, rounds=3)
            mine, theirs = (
                pd.read_csv(file, usecols=["probability"]).probability for file in (out, peer_out)
            )
            require(np.allclose(mine, ours.predict(frame).probability), "our scored file")
            require(np.allclose(theirs, peer.predict_proba(frame)[:, 1]), "the peer's scored file")
            work = f"`score`, 300,000 ordinary rows, {form}"
            yield Result(work, "s", a, f"{library} + NumPy", b)

    clean, faulty = folder / "clean.csv", frame.astype({NUMBERS[1]: object})
    frame.to_csv(clean, index=False)
    faulty.loc[::100, NUMBERS[1]] = "haemolysed"
    others = {
        "1% of them bad": faulty.to_csv(index=False),
        "with decimal commas": frame.to_csv(index=False, sep=";", decimal=","),
    }
    for form, text in others.items():
        source.write_text(text)
        calls = (partial(_score, model, file, out) for file in (source, clean))
        a, b = in_turn(*calls, rounds=3)
        yield Result(f"`score`, 300,000 ordinary rows, {form}", "s", a, "medpredict, plain", b)


def predict(_: Path) -> Iterator[Result]:
    ours, peer = models()
    frame = table(100_000, seed=1)[0]
    expected = ours.predict(frame.drop(columns=["patient_id", "seen"]).to_dict("records"))
    for library, rows in (("pandas", frame), ("Polars", pl.from_pandas(frame))):
        require(np.array_equal(ours.predict(rows).probability, expected.probability), "frames")
        a, b = in_turn(partial(ours.predict, rows), partial(peer.predict_proba, rows))
        work = f"Python `predict`, 100,000 ordinary rows in {library}"
        yield Result(work, "s", a, "scikit-learn", b)


def _score(model: Path, source: Path, out: Path) -> None:
    """The status is 1 if some rows fail."""
    done = subprocess.run([MEDPREDICT, "score", model, source, "-o", out], capture_output=True)
    require(done.returncode < 2, "the file")


def _as_weights(peer: Any) -> dict[str, Any]:
    """The peer's model, as peers/ordinary_score.py takes it."""
    weights = iter(peer[-1].coef_[0].tolist())
    categories = {}
    for name, levels in LEVELS.items():
        categories[name] = {level: next(weights) for level in sorted(levels)}
    means = peer[0].named_transformers_["simpleimputer"].statistics_.tolist()
    numbers = {name: (next(weights), mean) for name, mean in zip(NUMBERS, means, strict=True)}
    return {"intercept": peer[-1].intercept_[0], "categories": categories, "numbers": numbers}
