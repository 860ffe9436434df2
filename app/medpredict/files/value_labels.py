"""Statistics packages store codes, such as 1 and 2, with labels. A task may name either."""

from collections.abc import Callable, Mapping, Sequence

from medpredict.files.sheet import TypedCell


class CodedCell(TypedCell):
    """A code that has a label. Its text is the code, so a measurement stays a number."""

    labels: Mapping[str, str]  # of every code of its column


def labels_of(cells: Sequence[str]) -> Mapping[str, str]:
    """The label of each code of this column, if it has any."""
    return next((cell.labels for cell in cells if isinstance(cell, CodedCell)), {})


def with_labels(cells: Sequence[str]) -> list[str]:
    labels = labels_of(cells)
    return [labels.get(cell, cell) for cell in cells]


def as_category(cells: Sequence[str]) -> Sequence[str]:
    """With no task to go by, a column is a category if each of its values has a label."""
    return with_labels(cells) if labels_of(cells).keys() >= set(filter(None, cells)) else cells


def as_levels(cells: Sequence[str], is_level: Callable[[str], bool]) -> Sequence[str]:
    """A category's codes or its labels, whichever spell more of its levels. Labels win a tie."""
    labels = labels_of(cells)
    known_labels = sum(map(is_level, labels.values()))
    if known_labels and known_labels >= sum(map(is_level, labels)):
        return with_labels(cells)
    return cells
