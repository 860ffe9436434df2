"""Score on a running service. Only the features are sent: ids and notes stay on this machine."""

import time
from typing import Any

import httpx
import numpy as np
import orjson

from app.errors import MedpredictError
from app.ml.arrays import Floats
from app.service import Explanations, Options, Scores
from app.tasks.remarks import Caution, Remarks
from app.tasks.task import Task

_ATTEMPTS = 6


class RemoteModel:
    def __init__(self, url: str, api_key: str | None, task: Task, options: Options) -> None:
        self._task, self._explain = task, options.explain
        self._url = f"{url if '://' in url else 'http://' + url}".rstrip("/")
        self._client = httpx.Client(
            headers={b"X-API-Key": api_key.encode()} if api_key else {},
            params={name: value for name, value in options._asdict().items() if value is not None},
            timeout=120,
        )
        self._piece = 5000  # rows; halved while the service says that it is too much
        self._version, self._threshold = "", 0.0

    def close(self) -> None:
        self._client.close()

    def score(self, X: Floats) -> Scores:
        answers: list[dict[str, Any]] = []
        while len(answers) < len(X):
            answers += self._answers(X[len(answers) : len(answers) + self._piece])
        explanations = None
        if self._explain:
            parts = [answer["explanation"] for answer in answers]
            values = [[part["contributions"][name] for name in self._task.names] for part in parts]
            unit, base = (parts[0]["unit"], parts[0]["base"]) if parts else ("", 0.0)
            explanations = Explanations(unit, base, np.array(values).reshape(X.shape))
        return Scores(
            self._task,
            self._version,
            self._threshold,
            np.array([answer["probability"] for answer in answers]),
            np.array([answer["prediction"] == self._task.labels[1] for answer in answers]),
            [
                Remarks(tuple(a["missing"]), tuple(Caution(**w) for w in a["warnings"]))
                for a in answers
            ],
            explanations,
        )

    def _answers(self, X: Floats) -> list[dict[str, Any]]:
        response = self._post(orjson.dumps({"instances": X}, option=orjson.OPT_SERIALIZE_NUMPY))
        if response.status_code == 413 and len(X) > 1:
            self._piece = len(X) // 2
            return []
        if response.status_code == 401:
            raise MedpredictError(
                "The service wants a valid API key: set MEDPREDICT_API_KEY or --api-key."
            )
        try:
            reply = orjson.loads(response.content)
            if response.is_error:
                reason = reply["detail"][0]["msg"]
                raise MedpredictError(f"The service answered {response.status_code}: {reason}")
            version, self._threshold = reply["model_version"], reply["threshold"]
            answers: list[dict[str, Any]] = reply["predictions"]
        except (ValueError, LookupError, TypeError):
            raise MedpredictError(
                f"{self._url} answered {response.status_code}, and not as medpredict does."
            ) from None
        if self._version not in ("", version):
            raise MedpredictError(
                "The service's model was replaced in the middle of the file: score it again."
            )
        self._version = version
        return answers

    def _post(self, body: bytes) -> httpx.Response:
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                response = self._client.post(
                    f"{self._url}/predict/{self._task.name}/batch", content=body
                )
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                raise MedpredictError(f"Cannot reach {self._url}: {error}") from None
            if response.status_code != 503 or attempt == _ATTEMPTS:
                break
            asked = response.headers.get("Retry-After", "")
            time.sleep(min(int(asked) * attempt if asked.isdecimal() else attempt, 30))
        return response
