"""What the command and the service share to score a file: its blocks, totals and columns."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Self

import numpy as np

from medpredict.errors import MAX_PROBLEMS, InputError, Problem
from medpredict.ml.arrays import Ints
from medpredict.model.profile import Profile
from medpredict.model.results import Predictions
from medpredict.model.shifts import Shift
from medpredict.tables.reading import Block, Table
from medpredict.tables.sheet import TypedChunk
from medpredict.tables.values import is_limit, ungrouped_number
from medpredict.task.columns import LAST_COLUMNS, RESULT_COLUMNS
from medpredict.task.definition import Task

HIDDEN_ROWS = "Rows that the sheet hides or filters out were scored too"

_MOST_BLOCKS_HELD = 50
_FAILURES_IN_A_REFUSAL = 5


@dataclass
class Totals:
    """Running counts of the rows of one file, for its summary."""

    profile: Profile
    scored: int = 0
    positive: int = 0
    warned: int = 0
    failed: int = 0
    hidden: int = 0  # scored rows that a workbook hides
    first_failures: list[Problem] = field(default_factory=list)
    counts: Ints | int = 0  # of the scored values, in the bins of the profile's histograms

    def add(self, block: Block, predictions: Predictions) -> None:
        self.scored += len(predictions)
        self.positive += int(predictions.positive.sum())
        self.warned += int(predictions.warning_flags.any(axis=1).sum())
        self.failed += len(block.errors)
        self.counts += self.profile.count(predictions.X)
        self.first_failures += islice(_failures(block), MAX_PROBLEMS - len(self.first_failures))
        if hidden := block.chunk.hidden_rows:
            scored = np.delete(block.row_numbers, list(block.errors))
            self.hidden += sum(number in hidden for number in scored.tolist())

    def shifts(self, task: Task) -> list[Shift] | None:
        return self.profile.shifts(task, np.asarray(self.counts))


class Writer(ABC):
    """Writes scored blocks. Leaving its `with` block without an error completes the file."""

    @abstractmethod
    def write(self, block: Block, predictions: Predictions) -> None: ...

    @abstractmethod
    def finish(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error is None:
            self.finish()


def blocks_to_score(table: Table) -> Iterator[Block]:
    """The table's blocks. A file with no good row is refused.

    Blocks are held back until there is a good row, so that nothing is written for such a file.
    Only a very long run of bad rows is let through, to keep memory bounded.
    """
    blocks, held, failures = table.blocks(), [], list[Problem]()
    for block in blocks:
        held.append(block)
        if len(block.X):
            yield from held
            held.clear()
            yield from blocks
            return
        failures += islice(_failures(block), _FAILURES_IN_A_REFUSAL - len(failures))
        if len(held) > _MOST_BLOCKS_HELD:
            yield from held
            held.clear()
    summary = Problem(("body",), "No row of the file can be scored.", "no_good_row")
    raise InputError([summary, *failures])


def _failures(block: Block) -> Iterator[Problem]:
    for index, error in sorted(block.errors.items()):
        row = block.row_numbers[index]
        yield Problem(("body", "row", row), f"Row {row}: {error}", "bad_row")


def typed_cells(table: Table, block: Block, column: int) -> list[Any]:
    """A column's stored values. A text file has no types, so its numeric features are parsed."""
    cells = block.stored(column)
    if isinstance(block.chunk, TypedChunk) or column not in table.numeric_features:
        return cells
    numbers = table.parser.as_written(table.numeric_features[column], cells).tolist()
    values = list(map(_number_or_text, cells, numbers))
    # A row that is too long has its extra cells joined in the last column, where 42,5 is no number.
    if column == len(table.layout.header) - 1:
        for at in block.fitted.keys() & block.errors:
            values[at] = cells[at]
    return values


def _number_or_text(cell: str, number: float) -> float | str:
    """`number` is NaN for a missing value, and infinity for a cell that cannot be read."""
    if math.isnan(number):
        code = ungrouped_number(cell)  # a code for a missing value, such as 999, stays a number
        return cell if code is None else code
    return cell if math.isinf(number) or is_limit(cell) else number


def scored_header(table: Table, explain: bool) -> list[str]:
    """The input's columns, then the results. On a clash, the input's name gets `input_` first."""
    results = list(RESULT_COLUMNS)
    if explain:
        results += ["base", *(f"contribution_{name}" for name in table.task.names)]
    results += LAST_COLUMNS

    taken = {*results, *table.layout.header}
    inputs = []
    for name in table.layout.header:
        if name in results:
            while name in taken:
                name = f"input_{name}"
            taken.add(name)
        inputs.append(name)
    return inputs + results
