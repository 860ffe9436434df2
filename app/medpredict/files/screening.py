"""Before any cell is parsed: set aside the rows that are not data, and fail the misshapen ones."""

from itertools import islice

from medpredict.errors import InputError, LimitError
from medpredict.files.choice import Choice
from medpredict.files.header import count_numbers, is_comment, is_header
from medpredict.files.layout import Wanted, holds_measurements
from medpredict.files.sheet import LeftOut, Row, column_of
from medpredict.files.values import is_missing, is_number
from medpredict.task.columns import is_bookkeeping, match_columns
from medpredict.task.definition import Task
from medpredict.task.names import normalise_name

_FREE_PADDING = 1_000_000  # cells; past this, padding short rows may at most double the file


class RowScreen:
    def __init__(self, task: Task, wanted: Wanted, choice: Choice) -> None:
        self._task, self._wanted = task, wanted
        self._sheet, self._layout, self._left_out = choice.sheet, choice.layout, choice.left_out
        self._width = len(self._layout.header)
        placements = self._layout.placements.items()
        self._number_columns = [p.column for f, p in placements if not task.features[f].levels]
        self._enough_numbers = min(len(self._number_columns), 2)
        self._padding_left = _FREE_PADDING
        self.watched_columns = self._columns_to_watch()

    def screen(self, rows: list[Row]) -> tuple[list[Row], dict[int, str]]:
        """The data rows, each as wide as the header, and the errors of some, by their index."""
        self._padding_left += sum(2 * len(cells) - self._width for _, cells in rows)
        if self._padding_left < 0:
            raise LimitError(f"Most rows have far fewer cells than the header's {self._width:,}.")
        kept: list[Row] = []
        errors: dict[int, str] = {}
        for number, cells in rows:
            if self._is_ordinary(cells):
                kept.append((number, cells))
            elif reason := self._reason_to_leave_out(number, cells):
                self._left_out.append(LeftOut(row=number, reason=reason))
            else:
                if error := self._layout.misfit(cells) or self._joined_by_quotes(cells):
                    errors[len(kept)] = error
                    last = self._width - 1  # a row that is too long keeps its surplus in this cell
                    cells = [*cells[:last], self._sheet.separator.join(cells[last:])]
                kept.append((number, self._layout.fitted(cells)))
        if unread := self._sheet.errors:
            errors |= {at: unread.pop(n) for at, (n, _) in enumerate(kept) if n in unread}

        header = self._layout.header
        for column in self.watched_columns:
            if holds_measurements(self._task, header[column], column_of(kept, column)):
                match_columns(self._task, header, [column], self._wanted.chosen)  # It raises.
        return kept, errors

    def _columns_to_watch(self) -> list[int]:
        """The unused columns that start empty, and may yet hold a feature that has no column.

        Measurements further down such a column refuse the file, as they would at the top.
        """
        layout = self._layout
        if len(layout.placements) == len(self._task.features) or not layout.has_header:
            return []
        return [
            c
            for c in layout.other_columns
            if not (is_bookkeeping(layout.header[c]) or self._wanted.is_other(layout.header[c]))
            and all(map(is_missing, column_of(layout.first_rows, c)))
        ]

    def _is_ordinary(self, cells: list[str]) -> bool:
        """A quick test, which nearly every row of data passes and no other row does."""
        if len(cells) != self._width or not self._number_columns or cells[0][:1] == "%":
            return False
        filled = filter(None, map(cells.__getitem__, self._number_columns))
        numbers = list(islice(filter(is_number, filled), self._enough_numbers))
        text = "".join(cells)
        return len(numbers) == self._enough_numbers and "\n" not in text and "\r" not in text

    def _reason_to_leave_out(self, number: int, cells: list[str]) -> str | None:
        mark = self._sheet.comment_mark
        if mark and cells[0].lstrip().startswith(mark):
            return "It is a comment."
        number_cells = [cells[c] if c < len(cells) else "" for c in self._number_columns]
        if self._sheet.header is None and is_header(self._wanted.vocabulary, cells, number_cells):
            if not self._repeats_header(cells):
                # In files joined end to end, the rows after it would be misread.
                raise InputError(
                    f"Row {number} is a second header, with other columns. Split the file there."
                )
            return "It repeats the header."
        return "It is a comment." if is_comment(cells, self._width) else None

    def _repeats_header(self, cells: list[str]) -> bool:
        """Whether every feature and every other known column is where the first header has it."""
        layout, find = self._layout, self._task.name_table.find
        own = list(map(normalise_name, layout.header))
        names = list(map(normalise_name, cells[: self._width + 1]))
        if [name for name in names if name] == [name for name in own if name]:
            return True
        if len(cells) != self._width:
            return False
        for column in (c for c in range(self._width) if names[c] != own[c]):
            if column not in layout.feature_columns:
                if names[column] in own or find(cells[column]):
                    return False
            elif not find(cells[column]) or find(cells[column]) != find(layout.header[column]):
                return False
        return True

    def _joined_by_quotes(self, cells: list[str]) -> str | None:
        """Two stray quotes turn the lines of several patients into one valid CSV record."""
        if self._sheet.encoding is None:
            return None
        separator, columns = self._sheet.separator, self._number_columns
        lines = [line for line in separator.join(cells).splitlines() if line.strip()]
        split = [line.split(separator if separator != " " else None) for line in lines]
        if len(split) < 2 or any(len(line) != self._width for line in split):
            return None
        if any(count_numbers([line[c] for c in columns]) < len(columns) / 2 for line in split):
            return None
        return (
            f"Quotes join {len(lines)} lines, each of which looks like a row of its own. If they "
            "are, remove the stray quotes."
        )
