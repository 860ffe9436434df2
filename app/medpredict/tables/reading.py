"""Read a file or a frame as blocks of checked rows, in bounded memory.

A table chooses the sheet to read, and its `RowScreen` sets aside the rows that are not data. A
`PlainTable` gives only the cells of the other rows. A `Table` also gives a task's feature values.
"""

import threading
from bisect import bisect_right
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import closing
from functools import cached_property
from itertools import compress, groupby, islice
from typing import IO, Any, NamedTuple, Self

import numpy as np

from medpredict.errors import InputError, LimitError, Problem, listed, quoted
from medpredict.ml.arrays import Bools, Floats, Ints, blocks
from medpredict.tables import MAX_UNPACKED_BYTES
from medpredict.tables.layout import (
    Evidence,
    Layout,
    Vocabulary,
    Wanted,
    count_numbers,
    evidence,
    find_layout,
    holds_measurements,
    is_comment,
    is_header,
)
from medpredict.tables.readers.formats import read_file
from medpredict.tables.sheet import Chunk, LeftOut, Sheet, Sheets, column_of
from medpredict.tables.values import RowParser, is_missing
from medpredict.task.columns import match_columns, names_a_patient, same_name, unknown_columns
from medpredict.task.definition import Task
from medpredict.task.frames import Frame, aligned, as_cells, as_frame, read_frame
from medpredict.task.names import normalise_name

_ROWS_IN_A_SHEET = 1 << 20  # A spreadsheet can export this many empty rows.
_FREE_PADDING = 1_000_000  # Past this many cells, padding short rows may at most double the file.
_VALUES_AT_ONCE = 1 << 19
_MOST_FAULTS_DESCRIBED = 3  # in one row
_SPLIT_IT = "Split it, or ask whoever runs the service to process it whole."
_NO_MEASUREMENTS = "The row holds no measurements."

GIVEN_LABELS = "the given labels"  # the header of the column that `labels=` becomes


def _search_sheets(
    sheets: Sheets, wanted: Wanted, max_rows: int | None, left_out: list[LeftOut]
) -> Generator[tuple[Sheet, Layout, bool]]:
    """Yield the first sheet that can be read, its layout, and whether it goes on past its head.

    Sheets arrive in order, so the search pauses there while the rows are read. When it is resumed,
    it adds the later sheets to `left_out`, or refuses the file if one of them has data too.
    """
    vocabulary = wanted.vocabulary
    with_data: list[str] = []
    refusals: dict[Evidence, list[Problem]] = {}
    was_read = False
    with closing(sheets):
        for sheet, *alternatives in sheets:
            if alternatives:
                sheet = max(sheet, *alternatives, key=lambda s: evidence(vocabulary, s.preview))
            sheet.chunks = _within_limit(sheet.chunks, max_rows)
            head, has_more_rows = sheet.read_head()
            if sheet.name is not None and not head:
                reason = sheet.why_unread or "It is empty."
                left_out.append(LeftOut(sheet=sheet.name, reason=reason))
                continue
            try:
                layout = find_layout(wanted, sheet, head)
            except InputError as error:
                if sheet.name is None:  # The file has no other sheet.
                    raise
                found = evidence(vocabulary, head)
                refusals.setdefault(found, error.problems)
                if found.names > vocabulary.size / 2 and found.numbers:
                    with_data.append(sheet.name)  # It is data, so it must not be passed over.
                else:
                    reason = f"Its rows were not read. {error.problems[0].msg}"
                    left_out.append(LeftOut(sheet=sheet.name, reason=reason))
                continue
            with_data.append(sheet.name or "")
            if len(with_data) == 1:
                was_read = True
                yield sheet, layout, has_more_rows

    if len(with_data) > 1:
        both = "both" if len(with_data) == 2 else "all"
        message = f"The sheets {listed(map(quoted, with_data))} {both} hold data. Choose one with"
        options, choice = {"sheet": "NAME"}, {"sheets": with_data}
        raise InputError([Problem(("body",), message, "several_sheets", options, choice)])
    if not was_read:  # The likeliest sheet's problems are the ones to report.
        raise InputError(refusals[max(refusals)] if refusals else "The file is empty.")


def _within_limit(chunks: Iterator[Chunk], max_rows: int | None) -> Iterator[Chunk]:
    """Refuse an endless run of empty rows, which no other limit counts."""
    for chunk in chunks:
        if max_rows and chunk.row_numbers[0] > max_rows + _ROWS_IN_A_SHEET:
            raise _too_many_rows(max_rows)
        yield chunk


def _too_many_rows(limit: int) -> LimitError:
    return LimitError(f"The file has more than {limit:,} rows. {_SPLIT_IT}")


def _all_except(count: int, indices: Iterable[int]) -> Ints:
    return np.delete(np.arange(count), list(indices))


class Block:
    """The rows of a chunk that are data, each as wide as the header, and their values.

    `fitted` has the cells of the rows that were padded or cut to that width, and `errors` says why
    each bad row is refused. Both are keyed by the row's index in the block.
    """

    def __init__(
        self, chunk: Chunk, is_data: Bools, fitted: dict[int, list[str]], errors: dict[int, str]
    ) -> None:
        """These `fitted` and `errors` are keyed by the row's index in the chunk."""
        self.chunk, self.rows = chunk, np.flatnonzero(is_data)
        index = is_data.cumsum() - 1
        self.fitted = {int(index[at]): cells for at, cells in fitted.items()}
        self.errors = {int(index[at]): error for at, error in errors.items()}
        self.row_numbers: Sequence[int] = self._of_data(chunk.row_numbers)
        self.X: Floats = np.empty((len(self.rows) - len(errors), 0))  # of the rows with no error
        self.limits: Bools | None = None  # which values of X were written like `<0.5`, if any were

    def texts(self, column: int) -> list[str]:
        return self._with_surplus(self.chunk.texts(column), column)

    def stored(self, column: int) -> list[Any]:
        return self._with_surplus(self.chunk.stored(column), column)

    def row(self, at: int) -> list[str]:
        return self.fitted.get(at) or self.chunk.row(int(self.rows[at]))

    def lines(self, separator: str) -> list[str] | None:
        """As `Chunk.lines`. Those of the `fitted` rows still have their old length."""
        lines = self.chunk.lines(separator)
        return None if lines is None else list(self._of_data(lines))

    def refuse(self, errors: Mapping[int, str]) -> None:
        """Turn some good rows into bad ones. `errors` are keyed by the row's index in `X`."""
        good_rows = _all_except(len(self.rows), self.errors)
        self.errors |= {int(good_rows[at]): error for at, error in errors.items()}
        self.drop_values(errors)

    def drop_values(self, rows: Iterable[int]) -> None:
        kept = _all_except(len(self.X), rows)
        self.X = self.X.T.take(kept, axis=1).T  # Each column stays contiguous.
        if self.limits is not None:
            self.limits = self.limits[kept]

    def X_of_all_rows(self) -> Floats:
        """`X` with a row of NaN for each row that has an error."""
        if not self.errors:
            return self.X
        X = np.full((len(self.rows), self.X.shape[1]), np.nan)
        X[_all_except(len(X), self.errors)] = self.X
        return X

    def _of_data(self, values: Sequence[Any]) -> Sequence[Any]:
        if len(self.rows) == len(values):
            return values
        return [values[at] for at in self.rows.tolist()]

    def _with_surplus(self, values: Sequence[Any], column: int) -> list[Any]:
        """A column's cells. In a row that was too long, the last one also holds the surplus."""
        cells = list(self._of_data(values))
        for at, row in self.fitted.items():
            if self.chunk.lengths[self.rows[at]] > len(row) == column + 1:
                cells[at] = row[column]
        return cells


class RowScreen:
    """Tells data from empty rows, comments and repeated headers, and fails misshapen rows."""

    def __init__(
        self, wanted: Wanted, sheet: Sheet, layout: Layout, left_out: list[LeftOut]
    ) -> None:
        self._task, self._sheet, self._layout, self._left_out = wanted.task, sheet, layout, left_out
        self._width = len(layout.header)
        self._names = list(map(normalise_name, layout.header))
        self._padding_left = _FREE_PADDING
        if task := wanted.task:
            self._number_columns = list(_numeric_features(task, layout))
            self._vocabulary = wanted.vocabulary
        else:
            self._number_columns = layout.wanted_columns
            # Data may hold one of the file's own names, such as `patient`, but hardly two.
            columns = {name: column for column, name in enumerate(self._names)}
            self._vocabulary = Vocabulary(columns, enough=2)

    def screen(self, chunk: Chunk, is_doubtful: Bools) -> Block:
        """Only the doubtful and the irregular rows are looked at, since all others are data."""
        sheet, width = self._sheet, self._width
        is_data = np.ones(len(is_doubtful), np.bool_)
        is_data[: bisect_right(chunk.row_numbers, self._layout.last_row_above)] = False
        is_doubtful = is_doubtful | chunk.is_irregular(width) | bool(sheet.comment_mark)
        fitted, errors = {}, {}
        for at in np.flatnonzero(is_data & is_doubtful).tolist():
            number, cells = chunk.row_numbers[at], chunk.row(at)
            # In a format that declares its columns, even a record with no values is a row.
            is_record = sheet.header is not None and len(cells) == width
            if not (is_record or "".join(cells).strip()):
                is_data[at] = False
            elif reason := self._reason_to_leave_out(number, cells):
                is_data[at] = False
                self._left_out.append(LeftOut(row=number, reason=reason))
            else:
                if error := self._error(cells):
                    errors[at] = error
                    last = width - 1  # A row that is too long keeps its surplus in this cell.
                    cells = [*cells[:last], sheet.separator.join(cells[last:])]
                if chunk.lengths[at] != width:
                    self._count_padding(chunk.lengths[at])
                    fitted[at] = (cells + [""] * width)[:width]
        whole_rows = int(is_data.sum()) - len(fitted)
        self._padding_left += width * whole_rows
        if unread := sheet.errors:
            errors |= {at: unread.pop(n) for at, n in enumerate(chunk.row_numbers) if n in unread}
        return Block(chunk, is_data, fitted, errors)

    def _error(self, cells: list[str]) -> str | None:
        if self._task and all(map(is_missing, cells)):  # such as a line of dashes
            return _NO_MEASUREMENTS
        return self._layout.length_error(cells) or self._joined_by_quotes(cells)

    def _count_padding(self, length: int) -> None:
        """Each cell that the file has allows one of padding."""
        self._padding_left += 2 * length - self._width
        if self._padding_left < 0:
            raise LimitError(f"Most rows have far fewer cells than the header's {self._width:,}.")

    def _reason_to_leave_out(self, number: int, cells: list[str]) -> str | None:
        mark = self._sheet.comment_mark
        if mark and cells[0].lstrip().startswith(mark):
            return "It is a comment."
        if self._sheet.header is None and self._is_header(cells):
            if self._repeats_header(cells):
                return "It repeats the header."
            # In files joined end to end, the rows after it would be misread.
            raise InputError(
                f"Row {number} is a second header, with other columns. Split the file there."
            )
        return "It is a comment." if is_comment(cells, self._width) else None

    def _is_header(self, cells: list[str]) -> bool:
        padded = cells + [""] * self._width
        number_cells = [padded[column] for column in self._number_columns]
        # Without a task, the key column must hold a name, which is far quicker to test.
        if not (self._task or self._vocabulary.count(number_cells or cells[:1])):
            return False
        return is_header(self._vocabulary, cells, number_cells)

    def _repeats_header(self, cells: list[str]) -> bool:
        """Whether every feature and every other known column is where the first header has it."""
        names = list(map(normalise_name, cells[: self._width + 1]))
        if list(filter(None, names)) == list(filter(None, self._names)):
            return True
        if len(cells) != self._width or not self._task:
            return False
        find = self._task.name_table.find
        for column, name in enumerate(names):
            if name == self._names[column]:
                continue
            match = find(cells[column])
            if column in self._layout.wanted_columns:
                if not match or match != find(self._layout.header[column]):
                    return False
            elif match or name in self._names:
                return False
        return True

    def _joined_by_quotes(self, cells: list[str]) -> str | None:
        """Two stray quotes turn the lines of several patients into one valid CSV record."""
        if self._sheet.encoding is None:  # Only a text file has quotes.
            return None
        text = self._sheet.separator.join(cells)
        lines = list(filter(str.strip, text.splitlines()))
        if len(lines) < 2 or not all(map(self._looks_like_a_row, lines)):
            return None
        return (
            f"Quotes join {len(lines)} lines, each of which looks like a row of its own. If they "
            "are, remove the stray quotes."
        )

    def _looks_like_a_row(self, line: str) -> bool:
        separator = self._sheet.separator
        cells = line.split(None if separator == " " else separator)
        if len(cells) != self._width:
            return False
        number_cells = [cells[column] for column in self._number_columns]
        return count_numbers(number_cells) >= len(number_cells) / 2


def _numeric_features(task: Task, layout: Layout) -> dict[int, int]:
    """The index of each feature that is a number, by its column."""
    return {p.column: f for f, p in layout.placements.items() if not task.features[f].levels}


class Rows(NamedTuple):
    """All the rows of a table, good and bad."""

    X: Floats  # The values of a bad row mean nothing.
    numbers: Ints  # by which a message names each row
    cells: dict[int, list[str]]  # of the columns that were asked for
    errors: dict[int, str]  # by the row's index


class PlainTable:
    """A file's rows as cells under their header. It needs no task, and parses no value."""

    def __init__(
        self,
        wanted: Wanted,
        file: IO[bytes],
        *,
        sheet: str | None = None,
        encoding: str | None = None,
        max_rows: int | None = None,
        max_values: int | None = None,
        max_unpacked_bytes: int = MAX_UNPACKED_BYTES,
        is_upload: bool = False,
        owns_process: bool = False,
        cancelled: threading.Event | None = None,
    ) -> None:
        sheets = read_file(
            file, sheet, encoding, max_unpacked_bytes, is_upload, owns_process, cancelled
        )
        self._wanted, self._max_rows, self._max_values = wanted, max_rows, max_values
        self._values_in_a_row = len(wanted.task.features) if wanted.task else 1
        self.left_out: list[LeftOut] = []
        self._search = _search_sheets(sheets, wanted, max_rows, self.left_out)
        self.source, self.layout, has_more_rows = next(self._search)
        if not has_more_rows:
            self._check_other_sheets()  # A small file is refused before any row of it is used.
        self.left_out += self.layout.left_out
        self._screen = RowScreen(wanted, self.source, self.layout, self.left_out)
        self._units: dict[int, str] = {}  # of the features, by column

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._search.close()  # It closes the reader.

    def blocks(
        self, *, training: bool = False, cancelled: threading.Event | None = None
    ) -> Iterator[Block]:
        count = 0
        for chunk in self._chunks():
            if cancelled and cancelled.is_set():
                raise CancelledError
            chunk.units = self._units
            block = self._read(chunk, training)
            count += len(block.rows)
            self._check_size(count)
            if block.row_numbers:
                yield block
        self._check_other_sheets()
        if not count:
            raise InputError("The file has a header but no rows.")

    def read_all(
        self,
        columns: Iterable[int],
        training: bool = False,
        cancelled: threading.Event | None = None,
    ) -> Rows:
        parts, numbers, errors = [], list[int](), dict[int, str]()
        cells: dict[int, list[str]] = {column: [] for column in columns}
        for block in self.blocks(training=training, cancelled=cancelled):
            errors |= {len(numbers) + index: error for index, error in block.errors.items()}
            numbers += block.row_numbers
            parts.append(block.X_of_all_rows())
            for column, kept in cells.items():
                kept += block.texts(column)
        return Rows(np.concatenate(parts), np.array(numbers), cells, errors)

    def read_columns(self, units: Sequence[str]) -> list[Sequence[str]]:
        """Every column's cells, in these units, without the rows that do not fit the header."""
        self._units = {c: unit for c, unit in enumerate(units) if c != self.layout.key_column}
        rows = self.read_all(range(len(units)))
        is_good = [at not in rows.errors for at in range(len(rows.X))]
        if not any(is_good):
            raise InputError(f"No row can be used. {rows.errors[0]}")
        return [tuple(compress(cells, is_good)) for cells in rows.cells.values()]

    def _chunks(self) -> Iterator[Chunk]:
        """A reader bounds a chunk's cells, but a task can have many more features than columns."""
        most_rows = _VALUES_AT_ONCE // self._values_in_a_row
        for chunk in self.source.chunks:
            count = len(chunk.row_numbers)
            if count <= most_rows:
                yield chunk
            else:
                yield from map(chunk.part, blocks(count, most_rows))

    def _read(self, chunk: Chunk, training: bool) -> Block:
        """A row with a number in the key column is certain to be data."""
        [keys] = chunk.numbers([self.layout.key_column or 0], self.layout.marks)
        return self._screen.screen(chunk, ~np.isfinite(keys))

    def _check_other_sheets(self) -> None:
        """Resume the search, which raises if another sheet has data too."""
        next(self._search, None)

    def _check_size(self, rows: int) -> None:
        if self._max_rows and max(rows, len(self.left_out)) > self._max_rows:
            raise _too_many_rows(self._max_rows)
        features = self._values_in_a_row
        if self._max_values and rows * features > self._max_values:
            raise LimitError(
                f"For a model of {features} features, a file can have at most "
                f"{self._max_values // features:,} rows. {_SPLIT_IT}"
            )


class Table(PlainTable):
    """A file's rows with the values of a task's features, each row checked."""

    def __init__(
        self,
        task: Task,
        file: IO[bytes],
        *,
        columns: Mapping[str, str | None] | None = None,
        set_aside: Sequence[str] = (),
        **reading: Any,
    ) -> None:
        """`columns` maps features to headers. `set_aside` names columns that have another use."""
        super().__init__(Wanted(task, columns or {}, set_aside), file, **reading)
        self.task = task
        self.refused = Counter[str]()  # how many values have been refused, by feature
        self.parser = RowParser(task, self.layout.placements, self.layout.marks)
        self.numeric_features = _numeric_features(task, self.layout)
        for index, (column, unit, _) in self.layout.placements.items():
            self._units[column] = unit or task.features[index].unit or ""
        self._watched_columns = self._columns_to_watch()

    def ids_of(self, block: Block) -> list[str] | None:
        column = self.layout.id_column
        return None if column is None else block.texts(column)

    def patient_ids_of(self, block: Block) -> list[str] | None:
        return None if self.patient_column is None else block.texts(self.patient_column)

    @cached_property
    def patient_column(self) -> int | None:
        """Where there is also a `patient_id`, a plain `id` is that of a row or a visit."""
        layout, stated = self.layout, self.task.group_column or ""
        columns = [c for c in layout.other_columns if same_name(layout.header[c], stated)]
        columns += [c for c in layout.id_columns if names_a_patient(layout.header[c])]
        return columns[0] if columns else layout.id_column

    def _columns_to_watch(self) -> list[int]:
        """The unknown columns that start empty, and may yet hold a feature that has no column."""
        layout = self.layout
        if len(layout.placements) == len(self.task.features) or not layout.has_header:
            return []
        unknown = unknown_columns(self.task, layout.header, self._wanted.others)
        return [c for c in unknown if all(map(is_missing, column_of(layout.first_rows, c)))]

    def _check_watched_columns(self, block: Block) -> None:
        """Measurements further down such a column refuse the file, as they would at the top."""
        header = self.layout.header
        for column in self._watched_columns:
            if holds_measurements(self.task, header[column], block.texts(column)):
                match_columns(self.task, header, [column], self._wanted.chosen)

    def _read(self, chunk: Chunk, training: bool) -> Block:
        X, limits = self.parser.parse(chunk)
        is_unreadable = np.isinf(X).any(axis=1)  # as a header or a comment is
        is_empty = np.isnan(X).all(axis=1)
        block = self._screen.screen(chunk, np.logical_or(is_unreadable, is_empty))
        self._check_watched_columns(block)
        if len(block.rows) < len(X):
            X, limits = X[block.rows], limits[block.rows]
        block.X, block.limits = X, limits if limits.any() else None

        faults = self.task.faults(X, training=training)
        faults[list(block.errors)] = False
        if faults.any():
            self.refused.update(self.task.count_faults(faults))
            for at in np.flatnonzero(faults.any(axis=1)).tolist():
                block.errors[at] = self._describe(block.row(at), X[at], faults[at])
        if block.errors:
            block.drop_values(block.errors)
        return block

    def _describe(self, cells: list[str], values: Floats, faults: Bools) -> str:
        if all(is_missing(cells[column]) for column in self.layout.wanted_columns):
            return _NO_MEASUREMENTS
        faulty = [index for index in self.layout.placements if faults[index]]
        if not faulty:  # An imported model needs a feature that has no column.
            first = faults.argmax()
            return self.task.features[first].refusal(values[first])
        described = faulty[:_MOST_FAULTS_DESCRIBED]
        reasons = [self.parser.refusal(index, cells, values[index]) for index in described]
        if more := len(faulty) - len(described):
            reasons.append(f"And {more} more.")
        return " ".join(reasons)


class MemoryRows:
    """Rows that Python code holds, numbered from 0. Features are read as `predict` reads them."""

    def __init__(self, wanted: Wanted, rows: Any, labels: Any = None) -> None:
        task = wanted.task
        names = task.names if task else ()
        if wanted.key:
            names = (wanted.key.names[0],)
        frame = rows if isinstance(rows, Frame) else as_frame(rows, names)
        if not frame.rows:
            raise InputError("There are no rows.")
        self._frame, header = frame, frame.header
        self._values = read_frame(task, frame, wanted.chosen, wanted.others) if task else None
        if labels is not None:
            labels = aligned(labels, rows, frame.rows, "labels")
            self._frame = frame._replace(columns=[*frame.columns, labels])
            header = [*header, GIVEN_LABELS]
        placements = self._values.placements if self._values else {}
        key_column = wanted.key_column(frame.header)
        self.layout = Layout(header, True, placements, [], [], key_column=key_column)
        self.left_out: list[LeftOut] = []

    def read_all(
        self,
        columns: Iterable[int],
        training: bool = False,
        cancelled: threading.Event | None = None,
    ) -> Rows:
        X, errors = np.empty((self._frame.rows, 0)), {}
        if values := self._values:
            X = np.ascontiguousarray(values.X)
            problems = values.problems(values.task.faults(X, training=training))
            for row, found in groupby(problems, lambda problem: int(problem.loc[0])):
                errors[row] = " ".join(each.msg for each in islice(found, _MOST_FAULTS_DESCRIBED))
        cells = {column: as_cells(self._frame.array(column)) for column in columns}
        return Rows(X, np.arange(len(X)), cells, errors)
