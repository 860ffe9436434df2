"""Whether the fact that a value was not measured predicts the outcome enough to matter."""

from dataclasses import replace

import numpy as np

from medpredict.drafting.questions import OpenQuestion
from medpredict.drafting.trial import try_out
from medpredict.errors import listed, percent
from medpredict.files.cohort import Cohort
from medpredict.task.definition import Task
from medpredict.validation.figures import auc

CHOICES = "informative", "neutral"

_MATTERS = 0.02  # of AUC
_FEWEST_GAPS = 10
_STANDARD_ERRORS = 2.5


def settle_gaps(task: Task, cohort: Cohort, answer: str | None) -> tuple[Task, str | None]:
    """The task as the answer has it, and a sentence on that. With no answer, it may ask."""
    telling = {}
    for feature, is_gap in zip(task.features, np.isnan(cohort.X).T, strict=True):
        gaps, rate = int(is_gap.sum()), cohort.y.mean()
        if _FEWEST_GAPS <= gaps <= len(is_gap) - _FEWEST_GAPS:
            without, with_it = cohort.y[is_gap].mean(), cohort.y[~is_gap].mean()
            error = (rate * (1 - rate) * (1 / gaps + 1 / (len(is_gap) - gaps))) ** 0.5
            if abs(without - with_it) > _STANDARD_ERRORS * error:
                telling[feature.name] = abs(without - with_it) / error, without, with_it
    names = sorted(telling, key=telling.__getitem__, reverse=True)
    features = (replace(f, missing_is_informative=f.name in telling) for f in task.features)
    learning = replace(task, features=tuple(features))

    if answer == "informative":
        return learning, f"The model may learn from gaps in: {listed(names) or 'no feature'}."
    if not names:
        return task, None
    if answer is None:
        ignoring, using = (auc(try_out(each, cohort)).value for each in (task, learning))
        if using - ignoring >= _MATTERS:
            _, without, with_it = telling[names[0]]
            raise OpenQuestion(
                f"Not being measured predicts the outcome, for {listed(names, 4)}: "
                f"{percent(without)} of the rows that lack {names[0]} have it, against "
                f"{percent(with_it)}. Using that would raise the AUC from {ignoring:.2f} to "
                f"{using:.2f}. It is `informative` if the reason will last, as when only the sick "
                "are tested, and must stay `neutral` if it is false, as when patients died before "
                "the test. Which is it?",
                "gaps",
                CHOICES,
                "Say so with",
            )
    return task, "Gaps are neutral: the model learns nothing from a value's absence."
