"""What a new model keeps of its training rows: a description of them, and typical patients."""

import math

import numpy as np

from medpredict.bundled import Provenance
from medpredict.files.cohort import Cohort
from medpredict.ml.arrays import Floats
from medpredict.ml.folds import group_repeats
from medpredict.model.history import RowsUsed
from medpredict.task.definition import Examples, Task
from medpredict.task.feature import Feature


def describe_rows(cohort: Cohort, provenance: Provenance | None) -> RowsUsed:
    name = cohort.data.name
    provenance = provenance or Provenance(
        f"The file {name}." if name else "Rows given from Python."
    )
    return {
        "origin": provenance.origin,
        "credit": provenance.credit,
        "simulated": provenance.simulated,
        "sha256": cohort.sha256,
        "rows_sha256": cohort.rows_sha256,
        "rows": len(cohort.y),
        "positive_rows": int(cohort.y.sum()),
        "repeated_rows": len(cohort.y) - int(group_repeats(cohort.X).max()) - 1,
        "skipped_rows": len(cohort.skipped),
        "ignored_columns": cohort.ignored_columns,
    }


def typical_patients(task: Task, cohort: Cohort) -> Examples:
    """Two invented patients, who have each feature's typical value in each class."""
    examples = {}
    for title, label in (("Higher risk", 1), ("Lower risk", 0)):
        pairs = zip(task.features, cohort.X[cohort.y == label].T, strict=True)
        examples[title] = task.decode(np.array([typical_value(*pair) for pair in pairs]))
    return examples


def typical_value(feature: Feature, values: Floats) -> float:
    known = values[~np.isnan(values)]
    if not len(known):
        return math.nan if feature.optional else feature.low
    if feature.levels:
        return float(np.bincount(known.astype(np.intp)).argmax())
    median = float(np.quantile(known, 0.5, method="lower"))
    return min(max(median if feature.whole else float(f"{median:.3g}"), known.min()), known.max())
