"""What an expert would write by hand: async FastAPI routes, pydantic models, ONNX Runtime."""

import os
from math import exp, log
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnxruntime
import orjson
from fastapi import FastAPI, Response
from pydantic import BaseModel, Field, create_model

from medpredict.ml.arrays import Floats
from medpredict.task.definition import Task
from scripts.tasks import TASKS


class OnnxModel:
    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(path, options)

    def predict(self, X: Any) -> Floats:
        both: Floats = self._session.run(["probabilities"], {"X": np.asarray(X, np.float32)})[0]
        return both[:, 1]


def add_routes(app: FastAPI, task: Task) -> None:
    model = OnnxModel(Path(os.environ["PEER_MODELS"], task.name, "model.onnx"))
    fields: dict[str, Any] = {}
    for feature in task.features:
        kind = float | None if feature.optional else float
        fields[feature.name] = kind, Field(ge=feature.low, le=feature.high)
    Patient: Any = create_model("Patient", **fields)

    class Batch(BaseModel):
        instances: list[Patient]

    values = attrgetter(*task.names)

    def answers(patients: list[Any]) -> list[dict[str, Any]]:
        scores = model.predict(list(map(values, patients))).tolist()
        return [{"prediction": task.labels[p >= 0.5], "probability": p} for p in scores]

    @app.post(f"/predict/{task.name}")
    async def single(patient: Patient) -> Response:
        return Response(orjson.dumps(answers([patient])[0]), media_type="application/json")

    @app.post(f"/predict/{task.name}/batch")
    async def batch(body: Batch) -> Response:
        reply = orjson.dumps({"predictions": answers(body.instances)})
        return Response(reply, media_type="application/json")


class Person(BaseModel):
    sex: Literal["female", "male"]
    age: float = Field(ge=30, le=74)
    cholesterol: float = Field(ge=100, le=405)
    hdl: float = Field(ge=10, le=150)
    systolic: float = Field(ge=80, le=220)
    treated: Literal["no", "yes"]
    smoker: Literal["no", "yes"]
    diabetes: Literal["no", "yes"]


async def framingham(p: Person) -> Response:
    treated, smoker, diabetes = p.treated == "yes", p.smoker == "yes", p.diabetes == "yes"
    if p.sex == "female":
        score = 2.32888 * log(p.age) + 1.20904 * log(p.cholesterol) - 0.70833 * log(p.hdl)
        score += (2.82263 if treated else 2.76157) * log(p.systolic)
        score += 0.52873 * smoker + 0.69154 * diabetes
        risk = 1 - 0.95012 ** exp(score - 26.1931)
    else:
        score = 3.06117 * log(p.age) + 1.12370 * log(p.cholesterol) - 0.93263 * log(p.hdl)
        score += (1.99881 if treated else 1.93303) * log(p.systolic)
        score += 0.65451 * smoker + 0.57367 * diabetes
        risk = 1 - 0.88936 ** exp(score - 23.9802)
    reply = {"prediction": "event" if risk >= 0.2 else "no_event", "probability": risk}
    return Response(orjson.dumps(reply), media_type="application/json")


def create_app() -> FastAPI:
    app = FastAPI()
    app.post("/predict/cvd")(framingham)
    for task in TASKS.values():
        add_routes(app, task)
    return app
