"""Time each interface on some rows and on a tenth as many, for the work that has no peer."""

import io
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import orjson
import pandas as pd

import medpredict
from medpredict.bundled.simulate import simulate_csv
from scripts import launch
from scripts.bench import ordinary
from scripts.bench.imported import framingham, onnx_model
from scripts.bench.measure import Result, command, in_turn, require
from scripts.bench.serving import batch_risks, v2_risks
from scripts.bench.workloads import patient_records
from scripts.formats import FORMATS
from scripts.tasks import TASKS

Jobs = dict[str, Callable[[], object]]

_ANSWERS = "--features all --group-column="
_WIDE = 500
_UPLOADED = "csv", "csv.gz", "jsonl", "xlsx", "xls", "ods"


def formats(folder: Path) -> Iterator[Result]:
    """It needs LibreOffice."""

    def jobs(kind: str, size: int) -> Jobs:
        table = [list(each.values()) for each in patient_records("diabetes", size)]
        content = FORMATS[kind](TASKS["diabetes"].names, table)
        data = folder / f"rows.{kind}"
        data.write_bytes(content)
        score: Jobs = {f"`score`, {kind}": _cli(f"score diabetes {data} -o {folder}/scored.csv")}
        upload = {f"Upload, {kind}": _post(server, "/predict/diabetes/file", content)}
        return score | upload if kind in _UPLOADED else score

    with launch.medpredict() as server:
        for kind in *_UPLOADED, "parquet", "sav", "dta", "xpt":
            yield from _tenfold(partial(jobs, kind), 50_000)


def permutation(folder: Path) -> Iterator[Result]:
    """Permutation Shapley values, which explain imported models."""
    cvd, patients = framingham(10_000)
    graph = onnx_model(folder, "breast-cancer")
    models = folder / "explained"
    models.mkdir()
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
        masses = patient_records(graph.name, 10_000)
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


def interfaces(
    folder: Path, request_rows: int = 7000, file_rows: int = 230_000
) -> Iterator[Result]:
    """A model with categories and missing values, at sizes that no other group uses."""
    model, _ = ordinary.models()
    models = folder / "interfaces"
    models.mkdir()
    medpredict.save(model, models / "ordinary.joblib")

    def patients(size: int) -> tuple[list[dict[str, Any]], Any]:
        """As JSON objects, and the risks that they must get."""
        frame = ordinary.table(size, seed=2)[0][list(model.task.names)]
        with_nulls = frame.astype(object).where(frame.notna(), None)
        return with_nulls.to_dict("records"), model.predict(frame).probability

    def singles(size: int) -> Jobs:
        records, expected = patients(size)
        posts = [_post(server, "/predict/ordinary", orjson.dumps(each)) for each in records]

        def send_all() -> None:
            risks = [post().json()["probability"] for post in posts]
            require(np.allclose(risks, expected), "the single answers")

        return {"Ordinary rows, one JSON request each": send_all}

    def batches(size: int) -> Jobs:
        records, expected = patients(size)
        batch = _post(server, "/predict/ordinary/batch", orjson.dumps({"instances": records}))
        infer = _post(server, "/v2/models/ordinary/infer", _v2_request(records))
        risks = batch_risks(batch().json()), v2_risks(infer().json())
        require(np.allclose(risks, expected), "the answers of the batch and of V2")
        return {"Ordinary rows, a JSON batch": batch, "Ordinary rows, V2": infer}

    def files(size: int) -> Jobs:
        frame, outcomes = ordinary.table(size, seed=2)
        content = frame.assign(outcome=outcomes).to_csv(index=False).encode()
        data = folder / "cohort.csv"
        data.write_bytes(content)
        arguments = f"ordinary {data} --model-dir {models}"
        upload = _post(server, "/predict/ordinary/file", content)
        validate = _post(server, "/evaluate/ordinary", content)
        outline = _post(server, "/models/ordinary/outline", content)
        scored, evaluated = upload().headers["X-Rows-Scored"], validate().json()["rows"]
        require(int(scored) == evaluated == size, "the rows that were scored and evaluated")
        require(outline().json()["is_readable"], "the outline")
        return {
            "Ordinary rows, Python": partial(model.predict, frame),
            "Ordinary rows, `score`": _cli(f"score {arguments} -o {folder}/scored.csv"),
            "Ordinary rows, `evaluate`": _cli(f"evaluate {arguments}"),
            "Ordinary rows, an upload": upload,
            "Ordinary rows, an upload to `/evaluate`": validate,
            "Ordinary rows, the page's outline": outline,
        }

    with launch.medpredict(model_dir=models) as server:
        yield from _tenfold(singles, request_rows, rounds=1)
        yield from _tenfold(batches, request_rows)
        yield from _tenfold(files, file_rows)


def _v2_request(records: list[dict[str, Any]]) -> bytes:
    """Each feature is a tensor of its own, so that a category can be sent as text."""
    inputs = []
    for name in records[0]:
        datatype = "BYTES" if name in ordinary.LEVELS else "FP64"
        values = [record[name] for record in records]
        inputs.append({"name": name, "shape": [len(values)], "datatype": datatype, "data": values})
    return orjson.dumps({"inputs": inputs, "outputs": [{"name": "predict_proba"}]})


def _tenfold(jobs_for: Callable[[int], Jobs], size: int, rounds: int = 3) -> Iterator[Result]:
    """The ratio is 0.1 if the time is in proportion to the rows."""

    def seconds(size: int) -> dict[str, float]:
        return {work: in_turn(job, rounds=rounds)[0] for work, job in jobs_for(size).items()}

    few = seconds(size // 10)
    for work, many in seconds(size).items():
        yield Result(f"{work}, {size:,} rows", "s", many, "A tenth of the rows", few[work])


def _cli(line: str) -> Callable[[], bytes]:
    return command(launch.MEDPREDICT, *line.split())


def _post(server: launch.Server, path: str, body: bytes) -> Callable[[], httpx.Response]:
    return lambda: server.client.post(path, content=body).raise_for_status()


def _wide_rows(count: int) -> pd.DataFrame:
    rng = np.random.default_rng(count)
    X = rng.uniform(40, 60, (count, _WIDE)).round(2)
    log_odds = (X[:, :5] - 50).sum(axis=1) / 5
    y = log_odds > rng.logistic(size=count)
    return pd.DataFrame(X).add_prefix("marker_").assign(outcome=y.astype(int))
