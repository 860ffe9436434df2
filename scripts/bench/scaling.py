"""Features that no peer has, through each interface, on some rows and on a tenth as many."""

import io
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import medpredict
from medpredict.bundled.simulate import simulate_csv
from scripts import launch
from scripts.bench.brought import framingham, onnx_model
from scripts.bench.measure import Result, command, in_turn
from scripts.bench.workloads import records, rows
from scripts.formats import FORMATS
from scripts.tasks import TASKS

Jobs = dict[str, Callable[[], object]]

_ANSWERS = "--features all --group-column="
_WIDE = 500
_UPLOADED = "csv", "csv.gz", "jsonl", "xlsx", "xls", "ods"


def formats(folder: Path) -> Iterator[Result]:
    """It needs LibreOffice."""

    def jobs(kind: str, size: int) -> Jobs:
        table = [list(each.values()) for each in records("diabetes", rows("diabetes", size)[0])]
        content = FORMATS[kind](TASKS["diabetes"].names, table)
        (data := folder / f"rows.{kind}").write_bytes(content)
        score: Jobs = {f"`score`, {kind}": _cli(f"score diabetes {data} -o {folder}/scored.csv")}
        upload = {f"Upload, {kind}": _post(server, "/predict/diabetes/file", content)}
        return score | upload if kind in _UPLOADED else score

    with launch.medpredict() as server:
        for kind in *_UPLOADED, "parquet", "sav", "dta", "xpt":
            yield from _tenfold(partial(jobs, kind), 50_000)


def walks(folder: Path) -> Iterator[Result]:
    """The explainer of the models that were brought."""
    cvd, patients = framingham(10_000)
    graph = onnx_model(folder, "breast-cancer")
    (models := folder / "explained").mkdir()
    for model in (cvd, graph):
        medpredict.save(model, models / f"{model.name}.joblib")

    def jobs(kind: str, model: medpredict.Predictor, given: list[Any], size: int) -> Jobs:
        frame, data = pd.DataFrame(given[:size]), folder / "rows.csv"
        frame.to_csv(data, index=False)
        line = f"score {model.name} {data} --model-dir {models} --explain"
        path = f"/predict/{model.name}/file?explain=true"
        return {
            f"Python, {kind} explained": partial(model.predict, frame, explain=True),
            f"`score`, {kind} explained": _cli(line),
            f"Upload, {kind} explained": _post(server, path, data.read_bytes()),
        }

    with launch.medpredict(model_dir=models) as server:
        yield from _tenfold(partial(jobs, "an equation", cvd, patients), 10_000)
        masses = records(graph.name, rows(graph.name, 10_000)[0])
        yield from _tenfold(partial(jobs, "an ONNX file", graph, masses), 10_000)


def audit(folder: Path) -> Iterator[Result]:
    log, outcomes = folder / "served.log", folder / "outcomes.csv"

    def jobs(size: int) -> Jobs:
        cohort = pd.read_csv(io.BytesIO(simulate_csv(size, seed=1))).rename_axis("id")
        cohort["outcome"].to_csv(outcomes)
        upload = _post(server, "/predict/diabetes/file", cohort.to_csv().encode())
        log.unlink(missing_ok=True)
        upload()
        once = log.rename(folder / "once.log")
        line = f"evaluate diabetes {outcomes} --audit {once}"
        return {"Upload, with the audit log": upload, "`evaluate --audit`": _cli(line)}

    with launch.medpredict(audit_log=log) as server:
        yield from _tenfold(jobs, 200_000)


def training(folder: Path) -> Iterator[Result]:
    data, out = folder / "cohort.csv", folder / "adapted"

    def jobs(size: int) -> Jobs:
        data.write_bytes(simulate_csv(size, seed=1, prevalence=0.15))
        return {
            "`train`, a forest": _cli(f"train diabetes --data {data} --out {out} --force"),
            "`recalibrate`": _cli(f"recalibrate diabetes {data} --out {out}"),
            "`score` to a workbook": _cli(f"score diabetes {data} -o {folder}/scored.xlsx"),
        }

    yield from _tenfold(jobs, 50_000, rounds=1)


def wide(folder: Path) -> Iterator[Result]:
    data, task, out = folder / "wide.csv", folder / "wide.toml", folder / "wide"
    draft = _cli(f"task --data {data} --label-column outcome --positive-label 1 {_ANSWERS}")

    def fitting(size: int) -> Jobs:
        _wide_rows(size).to_csv(data, index=False)
        task.write_bytes(draft())
        train = _cli(f"train --task {task} --data {data} --out {out} --force")
        return {f"`task`, {_WIDE} features": draft, f"`train`, {_WIDE} features": train}

    def scoring(size: int) -> Jobs:
        cohort = _wide_rows(size)
        cohort.to_csv(data, index=False)
        frame, model = cohort.drop(columns="outcome"), medpredict.load("wide", out)
        return {
            f"Python, {_WIDE} features": partial(model.predict, frame),
            f"`score`, {_WIDE} features": _cli(f"score wide {data} --model-dir {out}"),
            f"`evaluate`, {_WIDE} features": _cli(f"evaluate wide {data} --model-dir {out}"),
            f"Upload, {_WIDE} features": _post(server, "/predict/wide/file", data.read_bytes()),
        }

    yield from _tenfold(fitting, 5000, rounds=1)
    with launch.medpredict(model_dir=out) as server:
        yield from _tenfold(scoring, 15_000)


def _tenfold(jobs_for: Callable[[int], Jobs], size: int, rounds: int = 3) -> Iterator[Result]:
    """The ratio is 0.1 if the time is in proportion to the rows."""

    def seconds(size: int) -> dict[str, float]:
        return {work: in_turn(job, rounds=rounds)[0] for work, job in jobs_for(size).items()}

    few = seconds(size // 10)
    for work, many in seconds(size).items():
        yield Result(f"{work}, {size:,} rows", "s", many, "A tenth of the rows", few[work])


def _cli(line: str) -> Callable[[], bytes]:
    return command(launch.MEDPREDICT, *line.split())


def _post(server: launch.Server, path: str, body: bytes) -> Callable[[], object]:
    return lambda: server.client.post(path, content=body).raise_for_status()


def _wide_rows(count: int) -> pd.DataFrame:
    rng = np.random.default_rng(count)
    X = rng.uniform(40, 60, (count, _WIDE)).round(2)
    y = (X[:, :5] - 50).sum(axis=1) / 5 > rng.logistic(size=count)
    return pd.DataFrame(X).add_prefix("marker_").assign(outcome=y * 1)
