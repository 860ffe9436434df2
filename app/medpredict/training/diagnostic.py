"""A diagnostic level gives a probability of 1, so it is kept only if the labels bear it out."""

from medpredict.files.cohort import Cohort
from medpredict.task.definition import Task

_MOST_DISAGREEING = 0.05  # the share of such rows that may be put down to a wrong label


def keep_agreed_diagnostics(task: Task, cohort: Cohort) -> tuple[Task, list[str]]:
    """The task without the levels that the cohort contradicts, and a note for each of those."""
    notes = []
    for index, level in task.diagnostics:
        name, labels = task.names[index], cohort.y[cohort.X[:, index] >= level]
        healthy = len(labels) - int(labels.sum())
        if healthy > _MOST_DISAGREEING * len(labels):
            task = task.with_feature(name, diagnostic_from=None)
            notes.append(
                f"Dropped the rule that {name} of {level:g} or more is diagnostic: {healthy:,} of "
                f"the {len(labels):,} such rows are labelled {task.labels[0]}."
            )
    return task, notes
