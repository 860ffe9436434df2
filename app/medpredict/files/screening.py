"""Before any cell is read: set aside the rows that are not data, and fail the misshapen ones."""

from medpredict.errors import InputError, LimitError
from medpredict.files.header import count_numbers, is_comment, is_header
from medpredict.files.layout import Layout
from medpredict.files.source import LeftOut, RawRows, Row
from medpredict.files.values import is_number
from medpredict.task.definition import Task
from medpredict.task.names import normalise_name

_FREE_PADDING = 1_000_000  # cells; past this, short rows may at most double the file's size


class RowScreen:
    def __init__(self, task: Task, layout: Layout, source: RawRows) -> None:
        self._task, self._layout, self._source = task, layout, source
        self._width = len(layout.header)
        pairs = zip(task.features, layout.sources, strict=True)
        self._number_columns = [s.column for feature, s in pairs if s and not feature.levels]
        self._padding_left = _FREE_PADDING

    def screen(self, rows: list[Row]) -> tuple[list[Row], dict[int, str]]:
        """The data rows, each as wide as the header, and by their index why some cannot be read."""
        self._padding_left += sum(2 * len(cells) - self._width for _, cells in rows)
        if self._padding_left < 0:
            raise LimitError(f"Most rows have far fewer cells than the header's {self._width:,}.")
        kept: list[Row] = []
        errors: dict[int, str] = {}
        for number, cells in rows:
            if self._is_ordinary(cells):
                kept.append((number, cells))
            elif reason := self._reason_to_leave_out(number, cells):
                self._source.left_out.append(LeftOut(row=number, reason=reason))
            else:
                if error := self._layout.misfit(cells) or self._swallowed_rows(cells):
                    errors[len(kept)] = error
                kept.append((number, self._fitted(cells, keep_all=bool(error))))
        return kept, errors

    def _is_ordinary(self, cells: list[str]) -> bool:
        """A quick test, which nearly every row of data passes and no other row does."""
        if len(cells) != self._width or not self._number_columns or cells[0][:1] == "%":
            return False
        first, last = cells[self._number_columns[0]], cells[self._number_columns[-1]]
        text = "".join(cells)
        has_numbers = first[-1:].isdigit() and last[-1:].isdigit() and first[:1].isdigit()
        return has_numbers and "\n" not in text and "\r" not in text

    def _reason_to_leave_out(self, number: int, cells: list[str]) -> str | None:
        mark = self._source.comment_mark
        if mark and cells[0].lstrip().startswith(mark):
            return "It is a comment."
        number_cells = [cells[c] if c < len(cells) else "" for c in self._number_columns]
        is_data = count_numbers(number_cells) > len(number_cells) / 2
        if (
            not is_data
            and self._source.header is None
            and is_header(self._task, cells, number_cells)
        ):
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

    def _swallowed_rows(self, cells: list[str]) -> str | None:
        """Two stray quotes make valid CSV of several patients. Each line is then a whole row."""
        if self._source.encoding is None:
            return None
        separator = self._source.separator
        lines = [line for line in separator.join(cells).splitlines() if line.strip()]
        split = [line.split(separator if separator != " " else None) for line in lines]
        columns = self._number_columns
        if len(split) < 2 or any(len(line) != self._width for line in split):
            return None
        if any(sum(is_number(line[c]) for c in columns) < len(columns) / 2 for line in split):
            return None
        return (
            f"Quotes join {len(lines)} lines, each of which looks like a row of its own. If they "
            "are, remove the stray quotes."
        )

    def _fitted(self, cells: list[str], keep_all: bool) -> list[str]:
        """As wide as the header. A row that is too long keeps its surplus in its last cell."""
        width = self._width
        if keep_all and len(cells) > width:
            return [*cells[: width - 1], self._source.separator.join(cells[width - 1 :])]
        return (cells + [""] * (width - len(cells)))[:width]
