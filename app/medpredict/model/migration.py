"""Bring the content of an older model file up to the next format.

Format 1 left part of its task to the code of release 0.1.0. That part is frozen here, so that
editing today's task files cannot change an old file's answers.
"""

from typing import Any

import numpy as np

from medpredict.errors import ModelFileError
from medpredict.model.card import History
from medpredict.model.plain_data import flatten
from medpredict.model.profile import Profile, reference_after

_DIABETES: dict[str, dict[str, Any]] = {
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
_SUMMARIES = {
    "Mean": (1, ["mean"]),
    "Standard error": (2, ["error", "se", "standard error"]),
    "Worst": (3, ["worst"]),
}

_TASKS: dict[str, dict[str, Any]] = {
    "breast-cancer": {"label_spellings": [["B"], ["M"]], "one_is_disease": False},
    "diabetes": {"label_spellings": [["non-diabetic", "not diabetic", "healthy"], ["diabetic"]]},
}
_FOREST_GAPS = (
    "The trees send a missing value the way that training did, so leaving one out can move the "
    "risk. Train the model again to remove that effect."
)


def _from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """The same model in format 2, with its version, its card and its fitted answers unchanged."""
    name, card = content["task"], content["card"]
    if name not in _TASKS:
        raise ModelFileError("it is in format 1, but not of a task that release 0.1.0 had")
    definition = {
        "name": name,
        **{key: card[key] for key in ("title", "labels", "purpose", "applies_to", "not_for")},
        **_TASKS[name],
        "algorithm": content["model"]["kind"],
        "sensitivity": card["threshold"]["target_sensitivity"],
        "features": {feature["name"]: _feature(feature) for feature in card["features"]},
    }
    ranges = np.array([feature["training_range"] for feature in card["features"]], np.float64)
    if content["model"]["kind"] == "forest":
        content = content | {"card": card | {"missing_values": _FOREST_GAPS}}
    return content | {
        "version": card["model_version"],
        "definition": definition,
        "model": _estimator(content["model"]),
        "calibration": {"intercept": 0.0, "slope": 1.0},
        "threshold": card["threshold"]["value"],
        "profile": flatten(Profile(ranges, histograms=[], filters=[])),
    }


def _estimator(model: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had no categories, no knots and no corrections for missing values."""
    if model["kind"] == "forest":
        return model | {
            "level_ranks": [],
            "missing_odds": flatten(np.ones(model["importances"]["shape"])),
        }
    zeros = flatten(np.zeros(model["weights"]["shape"]))
    return {
        **{key: value for key, value in model.items() if key != "square_root"},
        **dict.fromkeys(("offset", "knot_weights", "centre", "if_missing"), zeros),
        "transform": "sqrt" if model["square_root"] else "none",
        "level_effects": [],
        "importances": model["weights"],
    }


def _feature(card: dict[str, Any]) -> dict[str, Any]:
    kept = ("title", "meaning", "unit", "whole", "optional", "grid")
    feature = {key: card[key] for key in kept} | {"range": card["accepted_range"]}
    if not card["grid"]:
        return feature | _DIABETES[card["name"]]
    measure, summary = card["grid"]
    number, words = _SUMMARIES[summary]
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


MIGRATIONS = {1: _from_format_1, 2: _from_format_2}
