"""Small things that many tests use."""

import csv
import io
import json
import os
import re
import shutil
import subprocess
import time
from contextlib import contextmanager

import numpy as np
import openpyxl
import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from medpredict import Settings, create_app
from medpredict.cli import main
from medpredict.model.store import BUNDLED_MODELS
from medpredict.tables.reading import Table
from scripts.launch import MEDPREDICT
from scripts.tasks import TASKS, example

ROOT = BUNDLED_MODELS.parent
DIABETES, BREAST = TASKS["diabetes"], TASKS["breast-cancer"]
ROW = example(DIABETES, "Higher risk")
PATIENT = dict(zip(DIABETES.names, ROW, strict=True))
HEADER = ",".join(DIABETES.names)
LINE = "4,155,76,32,,34.2,0.6,45"


@contextmanager
def in_process(**settings):
    """A client of the plain app, with no server."""
    with TestClient(create_app(Settings(**settings))) as client:
        yield client


def command(capsys, *arguments):
    """Run a command in this process. Gives its status, and what it printed to each stream."""
    status = main(list(map(str, arguments)))
    return status, *capsys.readouterr()


def listed(X):
    """The rows as lists, with None for NaN."""
    return [[None if np.isnan(x) else x for x in row] for row in X.tolist()]


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def from_csv(text, **dialect):
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"), newline=""), **dialect))


def as_workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return saved(book)


def saved(book):
    file = io.BytesIO()
    book.save(file)
    return file.getvalue()


def run(*arguments, env=None, **options):
    """Run a command in a process of its own."""
    command = [MEDPREDICT, *map(str, arguments)]
    env = {**os.environ, **(env or {})}
    return subprocess.run(command, capture_output=True, text=True, timeout=120, env=env, **options)


def eventually(condition, seconds=15):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def metric(client, name, **labels):
    """The sum of the series that have these labels."""
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = [s for family in families for s in family.samples if s.name == f"medpredict_{name}"]
    return sum(s.value for s in samples if labels.items() <= s.labels.items())


def program(*names):
    """The path of a program. Without it, the test skips on a user's machine and fails in CI."""
    for name in names:
        if path := shutil.which(name) or shutil.which(name, path="/usr/sbin"):
            return path
    stop = pytest.fail if os.environ.get("CI") else pytest.skip
    return stop(f"{names[0]} is not installed")


def node_program(name):
    """A program from tests/package.json, which `npm install` there provides."""
    return program(ROOT / "tests/node_modules/.bin" / name)


def read(data, task=DIABETES, **options):
    """The good rows' values, and the errors by row number."""
    return read_all(data, task, **options)[:2]


def read_all(data, task=DIABETES, **options):
    """As `read`, and then the cells of each row by its number, and what was left out."""
    data = data.encode() if isinstance(data, str) else data
    with Table(task, io.BytesIO(data), **options) as table:
        blocks = list(table.blocks())
    errors, cells = {}, []
    for block in blocks:
        errors |= {block.row_numbers[at]: error for at, error in block.errors.items()}
        cells += [(number, block.row(at)) for at, number in enumerate(block.row_numbers)]
    X = np.concatenate([block.X for block in blocks])
    return listed(X), errors, cells, table.left_out


def without_spelling(content):
    """As JSON, without the options that its sentences name, which each interface spells its way."""
    return re.sub(r"(--[-a-z]+ ?|\??\w+=)('?(points|percent)'?)? ?", "", json.dumps(content))


def out_of_fold(fit, X, y, folds):
    """Each row's probability from a model that was fitted, scaling and all, without its fold."""
    scores = np.empty(len(y))
    for fold in np.unique(folds):
        held = folds == fold
        scores[held] = fit(X[~held], y[~held]).predict(X[held])
    return scores
