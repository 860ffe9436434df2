"""Scores as JSON. `app.api.schemas` describes these shapes, and the tests hold them to it."""

from typing import Any

import orjson

from app.api.codecs.rows import Id
from app.service import Scores

_ORDER = dict.fromkeys(("model", "model_version", "prediction", "probability"))  # these come first


def heading(scores: Scores) -> dict[str, Any]:
    return {
        "model": scores.task.name,
        "model_version": scores.version,
        "probability_of": scores.task.labels[1],
        "threshold": scores.threshold,
    }


def entries(scores: Scores) -> list[dict[str, Any]]:
    rows = zip(scores.labels, scores.probability.tolist(), scores.remarks, strict=True)
    answers: list[dict[str, Any]] = [
        {"prediction": label, "probability": p, "missing": said.missing, "warnings": said.warnings}
        for label, p, said in rows
    ]
    if scores.explanations:
        unit, base, contributions = scores.explanations
        for answer, values in zip(answers, contributions.tolist(), strict=True):
            by_name = dict(zip(scores.task.names, values, strict=True))
            answer["explanation"] = {"unit": unit, "base": base, "contributions": by_name}
    return answers


def single(scores: Scores) -> bytes:
    return orjson.dumps(_ORDER | heading(scores) | entries(scores)[0])


def batch(scores: Scores, ids: list[Id]) -> bytes:
    answers = entries(scores)
    for index, id in enumerate(ids):
        if id is not None:
            # As text, an integer of any size goes back as it came.
            answers[index] = {"id": orjson.Fragment(str(id)) if type(id) is int else id} | answers[
                index
            ]
    return orjson.dumps(heading(scores) | {"predictions": answers})
