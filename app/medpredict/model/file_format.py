"""The model file: a predictor as plain data in a pickle, and the migrations from older formats.

A pickle that holds anything else is refused, so opening a file runs none of its code. The format is
described in docs/training.md.
"""

import hashlib
import io
import json
import pickle
import pickletools
from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from medpredict.errors import InputError, ModelFileError
from medpredict.ml.algorithms import ESTIMATORS
from medpredict.ml.arrays import Floats
from medpredict.ml.onnx_model import OnnxModel
from medpredict.ml.trees import Trees
from medpredict.model.card import History, reference_after
from medpredict.model.predictor import Calibration, Predictor
from medpredict.model.profile import Profile, RowFilter
from medpredict.model.shifts import Histogram
from medpredict.task.definition import Task

FORMAT = 3
SUFFIX = ".joblib"


def to_bytes(predictor: Predictor) -> bytes:
    import joblib  # slow to import, and only saving needs it

    task = predictor.task
    rows = np.array([task.encode(example) for example in predictor.examples.values()])
    content = {
        "format": FORMAT,
        "task": task.name,
        "features": list(task.names),
        "version": predictor.version,
        "definition": task.to_dict(),
        "model": _flatten(predictor.estimator),
        "calibration": predictor.calibration._asdict(),
        "threshold": predictor.threshold,
        "profile": _flatten(predictor.profile),
        "examples": predictor.examples,
        "history": predictor.history,
        "card": predictor.card,  # for programs that open the file without this package
        "known_answer": {
            "rows": rows.tolist(),
            "probabilities": predictor.predict_matrix(rows).probability.tolist(),
        },
    }
    content = simplified(content)
    file = io.BytesIO()
    joblib.dump({**content, "checksum": checksum(content)}, file, protocol=4)
    # It is read back, so that a file that would not load never replaces one that does.
    from_bytes(file.getvalue, Path(f"{predictor.name}{SUFFIX}"))
    return file.getvalue()


def from_bytes(content: Callable[[], bytes], path: Path) -> Predictor:
    cause = None
    try:
        return _checked_predictor(_unpickle(content()), path)
    except (OSError, MemoryError) as error:
        cause = error  # it tells the registry that the file itself may be sound
        reason = getattr(error, "strerror", None) or "it cannot be read"
    except ModelFileError as error:
        reason = str(error)
    except InputError as error:  # such as an extra that is not installed
        reason = f"it is damaged, or cannot be used here. {error}".removesuffix(".")
    except Exception:  # A file that is not ours can fail in any way, at any step.
        reason = "it is cut short, damaged, or not a medpredict model file"
    raise ModelFileError(f"Cannot load {path}: {reason}.") from cause


def _checked_predictor(content: dict[str, Any], path: Path) -> Predictor:
    if content["format"] not in (*_MIGRATIONS, FORMAT):
        raise ModelFileError(
            f"its format is {int(content['format'])}, and this release reads up to {FORMAT}"
        )
    if content.pop("checksum") != checksum(content):
        raise ModelFileError("its checksum does not match, so it is damaged")
    for older in range(content["format"], FORMAT):
        content = _MIGRATIONS[older](content)

    predictor = Predictor(
        Task.from_dict(content["definition"]),
        _rebuild(content["model"]),
        content["threshold"],
        Calibration(**content["calibration"]),
        _rebuild(content["profile"]),
        content["examples"],
        content["history"],
    )
    # A model keeps the version that it was saved with, even if a migration has changed its parts.
    vars(predictor).update(version=content["version"], file=path)
    if tuple(content["features"]) != predictor.task.names or content["task"] != predictor.name:
        raise ModelFileError("its features are not those of its task, or are in another order")
    if predictor.version != content["card"]["model_version"]:
        raise ModelFileError("its version is damaged")

    known = content["known_answer"]
    if not _gives_known_answer(predictor, np.array(known["rows"]), known["probabilities"]):
        raise ModelFileError("it does not give the answer that it gave when it was saved")
    return predictor


def _gives_known_answer(predictor: Predictor, rows: Floats, known: list[float]) -> bool:
    model = predictor.estimator
    answers = predictor.predict_matrix(rows).probability
    if not isinstance(model, OnnxModel):
        return bool(np.abs(answers - known).max() < 1e-9)
    if np.abs(answers - known).max() < 1e-5:
        return True
    # Earlier releases ran the examples together, even through a graph whose rows affect each other.
    together = replace(predictor, estimator=model.with_rows_at_once(len(rows)))
    return bool(np.abs(together.probability(rows) - known).max() < 1e-5)


# The names of these classes' fields are part of the file format.
_KINDS: dict[str, Any] = dict(ESTIMATORS)
_KINDS |= {"trees": Trees, "profile": Profile, "histogram": Histogram, "row_filter": RowFilter}
_KIND_OF = {cls: kind for kind, cls in _KINDS.items()}

# Dicts, lists, text, bytes and numbers. No opcode here imports, calls or builds an object.
_DATA_OPCODES = frozenset(
    """
    PROTO FRAME STOP MARK MEMOIZE BINGET LONG_BINGET EMPTY_DICT SETITEM SETITEMS EMPTY_LIST APPEND
    APPENDS SHORT_BINUNICODE BINUNICODE SHORT_BINBYTES BINBYTES BININT BININT1 BININT2 LONG1
    BINFLOAT NONE NEWTRUE NEWFALSE
    """.split()  # noqa: SIM905
)
_MAX_PARTS = 500_000  # a pickle can repeat a list by reference until it never ends


def _flatten(value: object) -> Any:
    if is_dataclass(value):
        parts = {field.name: _flatten(getattr(value, field.name)) for field in fields(value)}
        return {"kind": _KIND_OF[type(value)], **parts}
    if isinstance(value, np.ndarray):
        return {"dtype": value.dtype.str, "shape": list(value.shape), "bytes": value.tobytes()}
    return list(map(_flatten, value)) if isinstance(value, list) else value


def simplified(value: Any) -> Any:
    """With lists for tuples, and Python's numbers for NumPy's."""
    if isinstance(value, dict):
        return {simplified(key): simplified(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(simplified, value))
    return value.item() if isinstance(value, np.generic) else value


def _rebuild(value: Any) -> Any:
    """The inverse of `_flatten`."""
    if isinstance(value, list):
        return list(map(_rebuild, value))
    if not isinstance(value, dict):
        return value
    if "dtype" in value:
        return np.frombuffer(value["bytes"], value["dtype"]).reshape(value["shape"])
    parts = {name: _rebuild(part) for name, part in value.items() if name != "kind"}
    return _KINDS[value["kind"]](**parts)


def _unpickle(raw: bytes) -> Any:
    for opcode, _, _ in pickletools.genops(raw):
        if opcode.name not in _DATA_OPCODES:
            raise ModelFileError("it holds more than plain data, and loading it could run code")
    return pickle.loads(raw)


def checksum(data: object) -> str:
    digest = hashlib.sha256()
    encoder = json.JSONEncoder(sort_keys=True, default=lambda b: hashlib.sha256(b).hexdigest())
    for count, text in enumerate(encoder.iterencode(data)):
        if count > _MAX_PARTS:
            raise ModelFileError("it has far more parts than a model has")
        digest.update(text.encode())
    return digest.hexdigest()


# Format 1 left part of its task to the code of release 0.1.0. That part is frozen here, so that
# editing today's task files cannot change an old file's answers.
_FORMAT_1_DIABETES: dict[str, dict[str, Any]] = {
    "pregnancies": {
        "unit_spellings": ["count", "n", "no", "number"],
        "spellings": [
            "pregnant", "preg", "npreg", "num_preg", "times pregnant", "number of times pregnant",
            "number of pregnancies",
        ],
    },
    "glucose": {
        "optional_in_training": True,
        "zero_is_missing": True,
        "diagnostic_from": 200,
        "other_units": {"mmol/L": 1 / 0.0555},
        "other_tests": ["fasting", "random", "fpg", "fbs", "fbg"],
        "spellings": [
            "glu", "plas", "plasma glucose", "glucose_conc", "plasma glucose concentration",
            "plasma glucose concentration a 2 hours in an oral glucose tolerance test",
        ],
    },
    "blood_pressure": {
        "zero_is_missing": True,
        "other_tests": ["systolic", "sbp"],
        "spellings": [
            "pressure", "pres", "bp", "diastolic", "diastolic_bp", "diastolic blood pressure",
            "blood pressure (diastolic)",
        ],
    },
    "skin_thickness": {
        "zero_is_missing": True,
        "spellings": [
            "triceps", "skin", "skin fold", "triceps thickness", "triceps skin fold thickness",
        ],
    },
    "insulin": {
        "zero_is_missing": True,
        "unit_spellings": ["µIU/mL", "mu U/mL", "mU/L", "mIU/L"],
        "other_units": {"pmol/L": 1 / 6},
        "other_tests": ["fasting"],
        "spellings": ["insu", "serum insulin", "2-hour serum insulin"],
    },
    "bmi": {
        "zero_is_missing": True,
        "spellings": [
            "mass", "body mass index", "body mass index (BMI)",
            "body mass index (weight in kg/(height in m)^2)",
        ],
    },
    "diabetes_pedigree_function": {
        "spellings": ["pedigree", "pedi", "ped", "dpf", "diabetes pedigree", "pedigree function"],
    },
    "age": {"unit_spellings": ["year", "yrs", "yr", "y", "in years"]},
}  # fmt: skip

# For each column of the breast-cancer grid: its number, and its words before or after a measure.
_FORMAT_1_SUMMARIES = {
    "Mean": (1, ["mean"]),
    "Standard error": (2, ["error", "se", "standard error"]),
    "Worst": (3, ["worst"]),
}

_FORMAT_1_TASKS: dict[str, dict[str, Any]] = {
    "breast-cancer": {"label_spellings": [["B"], ["M"]], "one_is_disease": False},
    "diabetes": {"label_spellings": [["non-diabetic", "not diabetic", "healthy"], ["diabetic"]]},
}
_FORMAT_1_FOREST_NOTE = (
    "The trees send a missing value the way that training did, so leaving one out can move the "
    "risk. Train the model again to remove that effect."
)


def _from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """The same model in format 2, with its version, its card and its fitted answers unchanged."""
    name, card = content["task"], content["card"]
    if name not in _FORMAT_1_TASKS:
        raise ModelFileError("it is in format 1, but not of a task that release 0.1.0 had")
    definition = {
        "name": name,
        **{key: card[key] for key in ("title", "labels", "purpose", "applies_to", "not_for")},
        **_FORMAT_1_TASKS[name],
        "algorithm": content["model"]["kind"],
        "sensitivity": card["threshold"]["target_sensitivity"],
        "features": {
            feature["name"]: _feature_from_format_1(feature) for feature in card["features"]
        },
    }
    ranges = np.array([feature["training_range"] for feature in card["features"]], np.float64)
    if content["model"]["kind"] == "forest":
        content = content | {"card": card | {"missing_values": _FORMAT_1_FOREST_NOTE}}
    return content | {
        "version": card["model_version"],
        "definition": definition,
        "model": _estimator_from_format_1(content["model"]),
        "calibration": {"intercept": 0.0, "slope": 1.0},
        "threshold": card["threshold"]["value"],
        "profile": _flatten(Profile(ranges, histograms=[], filters=[])),
    }


def _estimator_from_format_1(model: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had no categories, no knots and no corrections for missing values."""
    if model["kind"] == "forest":
        return model | {
            "level_ranks": [],
            "missing_odds": _flatten(np.ones(model["importances"]["shape"])),
        }
    zeros = _flatten(np.zeros(model["weights"]["shape"]))
    return {
        **{key: value for key, value in model.items() if key != "square_root"},
        **dict.fromkeys(("offset", "knot_weights", "centre", "if_missing"), zeros),
        "transform": "sqrt" if model["square_root"] else "none",
        "level_effects": [],
        "importances": model["weights"],
    }


def _feature_from_format_1(card: dict[str, Any]) -> dict[str, Any]:
    kept = ("title", "meaning", "unit", "whole", "optional", "grid")
    feature = {key: card[key] for key in kept} | {"range": card["accepted_range"]}
    if not card["grid"]:
        return feature | _FORMAT_1_DIABETES[card["name"]]
    measure, summary = card["grid"]
    number, words = _FORMAT_1_SUMMARIES[summary]
    spellings = [f"{measure} {word}" for word in words] + [f"{word} {measure}" for word in words]
    feature["spellings"] = [*spellings, f"{measure} {number}"]
    if summary == "Worst":
        feature["at_least"] = card["name"].replace("worst", "mean")
    return feature


def _from_format_2(content: dict[str, Any]) -> dict[str, Any]:
    """Format 2 kept the examples and the history only in the card."""
    card = content["card"]
    history = {key: value for key, value in card.items() if key in History.__optional_keys__}
    profile = content["profile"] | {"reference": reference_after(card.get("lineage", []))}
    return content | {"examples": card["examples"], "history": history, "profile": profile}


# Each brings the content of a file in that format up to the next one.
_MIGRATIONS = {1: _from_format_1, 2: _from_format_2}
