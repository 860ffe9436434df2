"""Features whose values show that they are known only after the outcome."""

import numpy as np

from medpredict.drafting import naming
from medpredict.files.cohort import Cohort
from medpredict.ml.arrays import Floats, Ints
from medpredict.task.definition import Task
from medpredict.task.feature import Feature
from medpredict.training.leaks import gives_label_away
from medpredict.validation.figures import auc
from medpredict.validation.sample import Sample

_FOLLOW_UP = "it may be a time that is known only afterwards, as the length of follow-up is"
# Follow-up ends at the event, so its AUC is low. Without a time's name, it must be far lower.
_AUC_OF_A_NAMED_TIME, _AUC_OF_ANY_TIME = 0.47, 0.15


def known_only_afterwards(task: Task, cohort: Cohort, header: list[str]) -> dict[str, str]:
    """Each such feature, with the reason."""
    found = {}
    for feature, values in zip(task.features, cohort.X.T, strict=True):
        known = ~np.isnan(values)
        if gives_label_away(values, bool(feature.levels), cohort.y):
            found[feature.name] = "it gives the label away, so it is probably known only afterwards"
        elif _may_be_follow_up(feature, values[known], cohort.y[known]):
            found[feature.name] = _FOLLOW_UP
    # Where one time is known only afterwards, so are the others, such as the time to a treatment.
    if _FOLLOW_UP in found.values() or any(map(naming.names_a_later_time, header)):
        durations = [f.name for f in task.features if naming.names_a_duration(f.label)]
        found = dict.fromkeys(durations, _FOLLOW_UP) | found
    return found


def _may_be_follow_up(feature: Feature, values: Floats, y: Ints) -> bool:
    if feature.label.casefold() in ("time", "stop"):
        return True
    if len(np.unique(y)) < 2:
        return False
    ranking = auc(Sample.of(values, y)).value
    if naming.names_a_duration(feature.label):
        return ranking < _AUC_OF_A_NAMED_TIME
    if feature.levels or "/" in (feature.unit or "") or values.min() < 0:  # no time is like that
        return False
    is_cut_short = np.median(values[y == 1]) < np.median(values[y == 0]) / 2
    return bool(ranking < _AUC_OF_ANY_TIME and is_cut_short)
