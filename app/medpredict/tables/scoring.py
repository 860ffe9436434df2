"""Score a table block by block."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from medpredict.errors import MAX_PROBLEMS, InputError, Problem
from medpredict.ml.arrays import Floats
from medpredict.model.results import Predictions
from medpredict.tables.table import Block, Table


@dataclass
class Totals:
    scored: int = 0
    positive: int = 0
    warned: int = 0
    failed: int = 0
    first_failures: list[Problem] = field(default_factory=list)


def score_table(
    table: Table, score: Callable[[Floats], Predictions], totals: Totals
) -> Iterator[tuple[Block, Predictions]]:
    """Yield each block with its good rows' predictions. A file with no good row is refused."""
    for block in table.blocks():
        predictions = score(block.X)
        totals.scored += len(block.X)
        totals.positive += int(predictions.positive.sum())
        totals.warned += sum(1 for flags in predictions.row_flags if flags.warnings)
        totals.failed += len(block.errors)
        for index in sorted(block.errors)[: MAX_PROBLEMS - len(totals.first_failures)]:
            row = block.row_numbers[index]
            message = f"Row {row}: {block.errors[index]}"
            totals.first_failures.append(Problem(("body", "row", row), message, "bad_row"))
        yield block, predictions
    if not totals.scored:
        summary = Problem(("body",), "No row of the file can be scored.", "no_good_row")
        raise InputError([summary, *totals.first_failures[:5]])
