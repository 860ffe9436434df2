"""What an expert would write by hand: async FastAPI routes, pydantic models, ONNX Runtime."""

import os
from operator import attrgetter
from pathlib import Path
from typing import Any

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
    fields: dict[str, Any] = {
        f.name: (float | None if f.optional else float, Field(ge=f.low, le=f.high))
        for f in task.features
    }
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


def create_app() -> FastAPI:
    app = FastAPI()
    for task in TASKS.values():
        add_routes(app, task)
    return app
