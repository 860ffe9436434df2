"""Score a table block by block, and account for all of it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Self

import numpy as np

from medpredict.errors import MAX_PROBLEMS, InputError, Problem
from medpredict.ml.arrays import Floats, Ints
from medpredict.model.profile import Profile
from medpredict.model.results import Predictions
from medpredict.model.shifts import Shift
from medpredict.tables.reading import Block, Table
from medpredict.tables.sheet import TypedChunk
from medpredict.tables.values import is_limit, ungrouped_number
from medpredict.task.columns import LAST_COLUMNS, RESULT_COLUMNS
from medpredict.task.definition import Task

HIDDEN_ROWS = "Rows that the sheet hides or filters out were scored too"

_VALUES_COUNTED_AT_ONCE = 200_000
_MOST_BLOCKS_HELD = 50  # after this many without a good row, they are released to bound memory


@dataclass
class Totals:
    profile: Profile
    scored: int = 0
    positive: int = 0
    warned: int = 0
    failed: int = 0
    hidden: int = 0  # of the scored rows
    first_failures: list[Problem] = field(default_factory=list)
    counts: Ints | int = 0  # of the scored values, in the profile's bins
    uncounted: list[Floats] = field(default_factory=list)  # since many rows at once cost less

    def shifts(self, task: Task) -> list[Shift] | None:
        self._count()
        return self.profile.shifts(task, np.asarray(self.counts))

    def add(self, block: Block, predictions: Predictions) -> None:
        self.uncounted.append(predictions.X)
        if sum(X.size for X in self.uncounted) > _VALUES_COUNTED_AT_ONCE:
            self._count()
        self.scored += len(predictions)
        self.positive += int(predictions.positive.sum())
        self.warned += int(predictions.warning_flags.any(axis=1).sum())
        self.failed += len(block.errors)
        if hidden := block.chunk.hidden_rows:
            scored = np.delete(block.row_numbers, list(block.errors))
            self.hidden += sum(number in hidden for number in scored.tolist())
        self.first_failures += islice(_failures(block), MAX_PROBLEMS - len(self.first_failures))

    def _count(self) -> None:
        if self.uncounted:
            self.counts += self.profile.count(np.concatenate(self.uncounted))
            self.uncounted.clear()


class Writer(ABC):
    """Writes scored blocks. As a context, it completes the file unless there was an error."""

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
    """
    blocks, held, failures = table.blocks(), [], list[Problem]()
    for block in blocks:
        held.append(block)
        if len(block.X):
            yield from held
            held.clear()
            yield from blocks
            return
        failures += islice(_failures(block), 5 - len(failures))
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
    """A column as it was stored. In a text file, which has no types, a feature's are numbers."""
    cells = block.stored(column)
    if isinstance(block.chunk, TypedChunk) or column not in table.numeric_features:
        return cells
    numbers = table.parser.as_written(table.numeric_features[column], cells).tolist()
    values = list(map(_number_or_text, cells, numbers))
    if column == len(table.layout.header) - 1:  # It holds the surplus of a row that is too long.
        for at in block.fitted.keys() & block.errors:
            values[at] = cells[at]
    return values


def _number_or_text(cell: str, number: float) -> float | str:
    if math.isnan(number):
        code = ungrouped_number(cell)  # for a missing value
        return cell if code is None else code
    return cell if math.isinf(number) or is_limit(cell) else number


def scored_header(table: Table, explain: bool) -> list[str]:
    """The input's columns, then ours."""
    explained = ["base", *(f"contribution_{name}" for name in table.task.names)] if explain else []
    ours = [*RESULT_COLUMNS, *explained, *LAST_COLUMNS]
    taken = {*ours, *table.layout.header}
    theirs = []
    for name in table.layout.header:
        # A column with one of our names gets `input_` in front, until no other has its name.
        new_name = name
        while name in ours and new_name in taken:
            new_name = f"input_{new_name}"
        taken.add(new_name)
        theirs.append(new_name)
    return [*theirs, *ours]
