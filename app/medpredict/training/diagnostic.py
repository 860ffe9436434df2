"""A diagnostic level gives a probability of 1, so it is kept only if the labels bear it out."""

from medpredict.files.cohort import Cohort
from medpredict.task.definition import Task

_MOST_DISAGREEING = 0.05  # the share of such rows that may be put down to a wrong label


def keep_agreed_diagnostics(task: Task, cohort: Cohort) -> tuple[Task, list[str]]:
    """The task without the levels that the cohort contradicts, and a note for each of those."""
    notes = []
    for index, rows in zip(task.diagnostics, task.at_diagnostic_levels(cohort.X).T, strict=True):
        feature, labels = task.features[index], cohort.y[rows]
        healthy = len(labels) - int(labels.sum())
        if healthy > _MOST_DISAGREEING * len(labels):
            task = task.with_feature(feature.name, diagnostic_from=None)
            notes.append(
                f"Dropped the rule that {feature.name} of {feature.diagnostic_from:g} or more is "
                f"diagnostic: {healthy:,} of the {len(labels):,} such rows are labelled "
                f"{task.labels[0]}."
            )
    return task, notes
