"""Both scikit-learn models in KServe's model server."""

import os
from pathlib import Path
from typing import Any

import joblib
import kserve
import uvicorn


class SklearnModel(kserve.Model):  # type: ignore[misc]
    def __init__(self, path: Path) -> None:
        super().__init__(path.parent.name)
        self._model, self.ready = joblib.load(path), True

    def predict(self, payload: Any, headers: Any = None) -> dict[str, Any]:
        return {"predictions": self._model.predict_proba(payload["instances"])[:, 1].tolist()}


class LoopbackConfig(uvicorn.Config):
    """KServe has no option for its address, and would listen on all of them."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs["host"] = "127.0.0.1"
        super().__init__(*args, **kwargs)


if __name__ == "__main__":
    uvicorn.Config = LoopbackConfig  # type: ignore[misc]
    paths = Path(os.environ["PEER_MODELS"]).glob("*/model.joblib")
    kserve.ModelServer().start([SklearnModel(path) for path in paths])
