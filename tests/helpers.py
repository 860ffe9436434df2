"""Small things that many tests use."""

import csv
import io
import os
import shutil
import subprocess
import time

import numpy as np
import openpyxl
import pytest
from prometheus_client.parser import text_string_to_metric_families

from app import artifact
from app.tasks import TASKS
from app.training.cohort import read_cohort
from scripts.launch import MEDPREDICT

ROOT = artifact.BUNDLED.parent
DIABETES, BREAST = TASKS["diabetes"], TASKS["breast-cancer"]
ROW = list(DIABETES.examples["Higher risk"])
PATIENT = dict(zip(DIABETES.names, ROW, strict=True))
HEADER = ",".join(DIABETES.names)
LINE = "4,155,76,32,,34.2,0.6,45"


def bundled_model(task):
    return artifact.load(artifact.path_in(None, task), task)


def bundled_rows(task):
    cohort = read_cohort(task, task.bundled.path, training=True)
    return cohort.X, cohort.y


def listed(X):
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
    command = [MEDPREDICT, *map(str, arguments)]
    env = {**os.environ, **(env or {})}
    return subprocess.run(command, capture_output=True, text=True, timeout=120, env=env, **options)


def eventually(condition, seconds=15):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def metric(server, name, **labels):
    """The sum of the series that have these labels."""
    families = text_string_to_metric_families(server.client.get("/metrics").text)
    samples = [s for family in families for s in family.samples if s.name == f"medpredict_{name}"]
    return sum(s.value for s in samples if labels.items() <= s.labels.items())


def program(*names):
    """The path of a program. Without it, the test skips on a user's machine and fails in CI."""
    for name in names:
        if path := shutil.which(name) or shutil.which(name, path="/usr/sbin"):
            return path
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not installed")
