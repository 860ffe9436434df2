"""The model file: a predictor as plain data in a pickle, and the migrations from older formats.

A `.joblib` file is one uncompressed dict, so `joblib.load` opens it without this package. We do not
use `joblib.load`, because it runs whatever a file tells it to. We accept only the pickle opcodes
for dicts, lists, text, bytes, numbers, booleans and None. The dict has these keys:

    format        3. A file that one release saved opens in every later one.
    checksum      The SHA-256 of all the rest, as `checksum` computes it. It shows damage, but not
                  who made the file.
    task          The model's name.
    features      The names of its features, in order.
    version       A hash of `definition` (without its prose, `source`, `onnx`, `label_column` and
                  `group_column`), `model`, `calibration`, `threshold` and `profile`.
    definition    The whole task, in the shape of a task file: features, units, ranges, spellings,
                  labels and diagnostic levels.
    model         The estimator, as an object of the kind `additive`, `logistic`, `forest`,
                  `equation` or `onnx`. A forest holds an object of the kind `trees`.
    calibration   The `intercept` and `slope` that are applied to the estimator's log-odds.
    threshold     The probability from which the disease is predicted.
    profile       What the model remembers of its training rows: an object with `ranges`,
                  `histograms`, `filters` and `reference`. It is empty if the model saw no rows.
    examples      Invented patients by title, for the form and for OpenAPI.
    history       The model's rows, figures, stability and lineage, if it has any, as `History` in
                  card.py lists them. No answer depends on them.
    card          What `/models/{model}` served when the file was saved, for programs that open the
                  file by themselves.
    known_answer  The examples as `rows`, and the `probabilities` that they must get.

An object is a dict with its `kind`, and a key for each field of the class that `_KINDS` names. An
array is a dict with its `dtype`, its `shape`, and its `bytes` in row-major order.

A file of format 1 or 2 is migrated as it is opened, and keeps its version and all that its card
says. Any change to the layout needs a new format number and a migration.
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
    import joblib  # It is slow to import, and only saving needs it.

    task = predictor.task
    rows = np.array([task.encode(example) for example in predictor.examples.values()])
    probabilities = predictor.predict_matrix(rows).probability
    parts = {
        "format": FORMAT,
        "task": task.name,
        "features": task.names,
        "version": predictor.version,
        "definition": task.to_dict(),
        "model": predictor.estimator,
        "calibration": predictor.calibration._asdict(),
        "threshold": predictor.threshold,
        "profile": predictor.profile,
        "examples": predictor.examples,
        "history": predictor.history,
        "card": predictor.card,
        "known_answer": {"rows": rows.tolist(), "probabilities": probabilities.tolist()},
    }
    content = simplified(parts)
    content["checksum"] = checksum(content)
    file = io.BytesIO()
    joblib.dump(content, file, protocol=4)
    # Read it back, so that a file that would not load never replaces one that does.
    from_bytes(file.getvalue, Path(predictor.name + SUFFIX))
    return file.getvalue()


def from_bytes(read: Callable[[], bytes], path: Path) -> Predictor:
    """Any failure, also of `read`, is raised as a `ModelFileError` that names the path."""
    cause = None
    try:
        return _checked_predictor(_unpickle(read()), path)
    except (OSError, MemoryError) as error:
        cause = error  # This tells the registry to try again, since the file may be sound.
        reason = getattr(error, "strerror", None) or "it cannot be read"
    except ModelFileError as error:
        reason = str(error)
    except InputError as error:  # such as an extra that is not installed
        reason = f"it is damaged, or cannot be used here. {error}".removesuffix(".")
    except Exception:  # A file that is not ours can fail in any way, at any step.
        reason = "it is cut short, damaged, or not a medpredict model file"
    raise ModelFileError(f"Cannot load {path}: {reason}.") from cause


def _checked_predictor(content: dict[str, Any], path: Path) -> Predictor:
    number = content["format"]
    if number not in (*_MIGRATIONS, FORMAT):
        raise ModelFileError(f"its format is {int(number)}, and this release reads up to {FORMAT}")
    if content.pop("checksum") != checksum(content):
        raise ModelFileError("its checksum does not match, so it is damaged")
    for older in range(number, FORMAT):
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
    if not _gives_known_answer(predictor, content["known_answer"]):
        raise ModelFileError("it does not give the answer that it gave when it was saved")
    return predictor


def _gives_known_answer(predictor: Predictor, known: dict[str, Any]) -> bool:
    rows, model = np.array(known["rows"]), predictor.estimator

    def is_within(tolerance: float, answers: Floats) -> bool:
        errors = np.abs(answers - known["probabilities"])
        return bool(errors.max() < tolerance)

    answers = predictor.predict_matrix(rows).probability
    if not isinstance(model, OnnxModel):
        return is_within(1e-9, answers)
    if is_within(1e-5, answers):  # ONNX Runtime works in single precision.
        return True
    # Earlier releases ran the examples together, even through a graph whose rows affect each other.
    together = replace(predictor, estimator=model.with_rows_at_once(len(rows)))
    return is_within(1e-5, together.probability(rows))


# The names of these classes' fields are part of the file format.
_KINDS: dict[str, Any] = {
    **ESTIMATORS,
    "trees": Trees,
    "profile": Profile,
    "histogram": Histogram,
    "row_filter": RowFilter,
}
_KIND_OF = {cls: kind for kind, cls in _KINDS.items()}

# Dicts, lists, text, bytes and numbers. No opcode here imports, calls or builds an object.
_DATA_OPCODES = frozenset(
    """
    PROTO FRAME STOP MARK MEMOIZE BINGET LONG_BINGET EMPTY_DICT SETITEM SETITEMS EMPTY_LIST APPEND
    APPENDS SHORT_BINUNICODE BINUNICODE SHORT_BINBYTES BINBYTES BININT BININT1 BININT2 LONG1
    BINFLOAT NONE NEWTRUE NEWFALSE
    """.split()  # noqa: SIM905
)
# A small pickle can repeat a list by reference so often that a walk through it would never end.
_MAX_PARTS = 500_000


def simplified(value: Any) -> Any:
    """As plain data: dicts for objects and arrays, lists for tuples, and Python's own numbers."""
    if is_dataclass(value):
        parts = {field.name: getattr(value, field.name) for field in fields(value)}
        value = {"kind": _KIND_OF[type(value)], **parts}
    if isinstance(value, np.ndarray):
        value = {"dtype": value.dtype.str, "shape": value.shape, "bytes": value.tobytes()}
    if isinstance(value, dict):
        return {simplified(key): simplified(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(simplified, value))
    return value.item() if isinstance(value, np.generic) else value


def _rebuild(value: Any) -> Any:
    """The objects and arrays that `simplified` turned into dicts."""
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
    """The SHA-256 of the data as JSON with sorted keys, where bytes stand as their own SHA-256."""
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
    name, card, model = content["task"], content["card"], content["model"]
    if name not in _FORMAT_1_TASKS:
        raise ModelFileError("it is in format 1, but not of a task that release 0.1.0 had")
    features = card["features"]
    definition = {key: card[key] for key in ("title", "labels", "purpose", "applies_to", "not_for")}
    definition |= {
        "name": name,
        **_FORMAT_1_TASKS[name],
        "algorithm": model["kind"],
        "sensitivity": card["threshold"]["target_sensitivity"],
        "features": {feature["name"]: _feature_from_format_1(feature) for feature in features},
    }
    ranges = np.array([feature["training_range"] for feature in features], np.float64)
    if model["kind"] == "forest":
        card["missing_values"] = _FORMAT_1_FOREST_NOTE
    return content | {
        "version": card["model_version"],
        "definition": definition,
        "model": _estimator_from_format_1(model),
        "calibration": {"intercept": 0.0, "slope": 1.0},
        "threshold": card["threshold"]["value"],
        "profile": simplified(Profile(ranges, histograms=[], filters=[])),
    }


def _estimator_from_format_1(model: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had no categories, no knots and no corrections for missing values."""
    if model["kind"] == "forest":
        ones = np.ones(model["importances"]["shape"])
        return model | {"level_ranks": [], "missing_odds": simplified(ones)}
    transform = "sqrt" if model.pop("square_root") else "none"
    zeros = np.zeros(model["weights"]["shape"])
    return {
        **model,
        **dict.fromkeys(("offset", "knot_weights", "centre", "if_missing"), simplified(zeros)),
        "transform": transform,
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
    suffixed = [f"{measure} {word}" for word in words]
    prefixed = [f"{word} {measure}" for word in words]
    feature["spellings"] = [*suffixed, *prefixed, f"{measure} {number}"]
    if summary == "Worst":
        feature["at_least"] = card["name"].replace("worst", "mean")
    return feature


def _from_format_2(content: dict[str, Any]) -> dict[str, Any]:
    """Format 2 kept the examples and the history only in the card."""
    card = content["card"]
    history = {key: value for key, value in card.items() if key in History.__optional_keys__}
    profile = content["profile"] | {"reference": reference_after(card.get("lineage", []))}
    return content | {"examples": card["examples"], "history": history, "profile": profile}


# Each function converts the content of a file from that format to the next one.
_MIGRATIONS = {1: _from_format_1, 2: _from_format_2}
