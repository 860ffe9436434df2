"""The whole pipe: a file or a frame in, blocks of checked rows out, in bounded memory.

`Choice` picks the sheet, `RowScreen` sets aside the rows that are not data, and a table gives the
rest. A `PlainTable` gives only their cells, and a `Table` also the values of a task's features.
"""

import threading
from bisect import bisect_right
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import closing
from functools import cached_property
from itertools import groupby, islice
from typing import IO, Any, NamedTuple, Self

import numpy as np

from medpredict.errors import InputError, LimitError, Problem, listed, quoted
from medpredict.ml.arrays import Bools, Floats, Ints
from medpredict.tables import MAX_UNPACKED_BYTES
from medpredict.tables.layout import (
    Evidence,
    Layout,
    Vocabulary,
    Wanted,
    count_numbers,
    evidence,
    find_header,
    find_layout,
    holds_measurements,
    is_comment,
    is_header,
)
from medpredict.tables.readers.formats import read_file
from medpredict.tables.sheet import Chunk, LeftOut, Sheet, Sheets, column_of
from medpredict.tables.values import RowParser, is_missing
from medpredict.task.columns import is_bookkeeping, match_columns, names_a_patient, same_name
from medpredict.task.definition import Task
from medpredict.task.frames import Frame, aligned, as_cells, as_frame, read_frame
from medpredict.task.names import normalise_name

_ROWS_IN_A_SHEET = 1 << 20  # spreadsheets can export this many empty ones

_FREE_PADDING = 1_000_000  # cells; past this, padding short rows may at most double the file

_MOST_FAULTS_DESCRIBED = 3  # in one row
_SPLIT_IT = "Split it, or ask whoever runs the service to process it whole."
_NO_MEASUREMENTS = "The row holds no measurements."

GIVEN_LABELS = "the given labels"  # the header of the column that `labels=` becomes


class Choice:
    """The one sheet that has the wanted columns, with its layout. Close it to close the reader."""

    def __init__(self, sheets: Sheets, wanted: Wanted, max_rows: int | None = None) -> None:
        self.left_out: list[LeftOut] = []
        # Sheets arrive in order, so the search pauses at the chosen one while its rows are read.
        self._search = _search(sheets, wanted, max_rows, self.left_out)
        self.sheet, self.layout, has_more_rows = next(self._search)
        if not has_more_rows:
            self._check_other_sheets()  # a small file is refused before any row of it is used
        self.left_out += self.layout.left_out

    def chunks(self) -> Iterator[Chunk]:
        """All the sheet's rows. After them, a second sheet of data refuses the file."""
        yield from self.sheet.chunks
        self._check_other_sheets()

    def _check_other_sheets(self) -> None:
        """Resume the search, which raises if another sheet has data too."""
        next(self._search, None)

    def close(self) -> None:
        self._search.close()


def _search(
    sheets: Sheets, wanted: Wanted, max_rows: int | None, left_out: list[LeftOut]
) -> Generator[tuple[Sheet, Layout, bool]]:
    """Yield the first sheet that can be read. When resumed, account for the sheets after it."""
    vocabulary = wanted.vocabulary
    with_data: list[str] = []
    refusals: list[tuple[Evidence, list[Problem]]] = []
    was_read = False
    with closing(sheets):
        for sheet, *rivals in sheets:
            if rivals:
                sheet = max(sheet, *rivals, key=lambda each: evidence(vocabulary, each.preview))
            sheet.chunks = _within_limit(sheet.chunks, max_rows)
            head, has_more_rows = sheet.read_head()
            if sheet.name is not None and not head:
                left_out.append(
                    LeftOut(sheet=sheet.name, reason=sheet.why_unread or "It is empty.")
                )
                continue
            try:
                layout = find_layout(wanted, sheet, head, find_header(vocabulary, sheet, head))
            except InputError as error:
                if sheet.name is None:  # the file has no other sheet
                    raise
                found = evidence(vocabulary, head)
                refusals.append((found, error.problems))
                if found.names > vocabulary.size / 2 and found.numbers:
                    with_data.append(sheet.name)  # it is data, so it must not be passed over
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
    if not was_read and refusals:
        _, problems = max(refusals, key=lambda refusal: refusal[0])  # the likeliest sheet's
        raise InputError(problems)
    if not was_read:
        raise InputError("The file is empty.")


def _within_limit(chunks: Iterator[Chunk], max_rows: int | None) -> Iterator[Chunk]:
    """Refuse an endless run of empty rows, which no other limit counts."""
    for chunk in chunks:
        if max_rows and chunk.row_numbers[0] > max_rows + _ROWS_IN_A_SHEET:
            raise too_many_rows(max_rows)
        yield chunk


def too_many_rows(limit: int) -> LimitError:
    return LimitError(f"The file has more than {limit:,} rows. {_SPLIT_IT}")


class RowScreen:
    def __init__(self, wanted: Wanted, choice: Choice) -> None:
        self._task, self._wanted = wanted.task, wanted
        self._sheet, self._layout, self._left_out = choice.sheet, choice.layout, choice.left_out
        self._width = len(self._layout.header)
        if task := wanted.task:
            placements = self._layout.placements.items()
            self._number_columns = [p.column for f, p in placements if not task.features[f].levels]
            self._vocabulary = wanted.vocabulary
        else:
            self._number_columns = self._layout.wanted_columns
            self._vocabulary = Vocabulary.of_header(self._layout.header)
        self._padding_left = _FREE_PADDING
        self._watched_columns = self._columns_to_watch()

    def screen(
        self, chunk: Chunk, is_doubtful: Bools
    ) -> tuple[Bools, dict[int, list[str]], dict[int, str]]:
        """Which rows are data, the cells of those that had to be fitted, and the errors of some.

        Only the doubtful and the irregular rows are looked at, since all others are data.
        """
        is_data = np.ones(len(is_doubtful), np.bool_)
        is_data[: bisect_right(chunk.row_numbers, self._layout.last_row_above)] = False
        is_doubtful = is_doubtful | chunk.is_irregular(self._width) | bool(self._sheet.comment_mark)
        fitted, errors = {}, {}
        for at in np.flatnonzero(is_data & is_doubtful).tolist():
            number, cells = chunk.row_numbers[at], chunk.row(at)
            is_record = self._sheet.header is not None and len(cells) == self._width
            if not (is_record or "".join(cells).strip()):
                is_data[at] = False
            elif reason := self._reason_to_leave_out(number, cells):
                is_data[at] = False
                self._left_out.append(LeftOut(row=number, reason=reason))
            else:
                if error := self._fault(cells):
                    errors[at] = error
                    last = self._width - 1  # a row that is too long keeps its surplus in this cell
                    cells = [*cells[:last], self._sheet.separator.join(cells[last:])]
                if chunk.lengths[at] != self._width:
                    self._count_padding(chunk.lengths[at])
                    fitted[at] = self._layout.fitted(cells)
        self._padding_left += self._width * (int(is_data.sum()) - len(fitted))
        if unread := self._sheet.errors:
            errors |= {at: unread.pop(n) for at, n in enumerate(chunk.row_numbers) if n in unread}
        return is_data, fitted, errors

    def _fault(self, cells: list[str]) -> str | None:
        if self._task and all(map(is_missing, cells)):  # such as a rule of dashes, or blank units
            return _NO_MEASUREMENTS
        return self._layout.misfit(cells) or self._joined_by_quotes(cells)

    def _count_padding(self, length: int) -> None:
        self._padding_left += 2 * length - self._width
        if self._padding_left < 0:
            raise LimitError(f"Most rows have far fewer cells than the header's {self._width:,}.")

    def watch(self, block: "Block") -> None:
        task, header = self._task, self._layout.header
        for column in self._watched_columns:
            if task and holds_measurements(task, header[column], block.texts(column)):
                match_columns(task, header, [column], self._wanted.chosen)  # It raises.

    def _columns_to_watch(self) -> list[int]:
        """The unused columns that start empty, and may yet hold a feature that has no column.

        Measurements further down such a column refuse the file, as they would at the top.
        """
        task, layout = self._task, self._layout
        if not task or len(layout.placements) == len(task.features) or not layout.has_header:
            return []
        return [
            c
            for c in layout.other_columns
            if not (is_bookkeeping(layout.header[c]) or self._wanted.is_other(layout.header[c]))
            and all(map(is_missing, column_of(layout.first_rows, c)))
        ]

    def _reason_to_leave_out(self, number: int, cells: list[str]) -> str | None:
        mark = self._sheet.comment_mark
        if mark and cells[0].lstrip().startswith(mark):
            return "It is a comment."
        number_cells = [cells[c] if c < len(cells) else "" for c in self._number_columns]
        # Without a task, the key column must hold a name, which is far quicker to test.
        may_be_header = self._task or self._vocabulary.count(number_cells or cells[:1])
        if (
            self._sheet.header is None
            and may_be_header
            and is_header(self._vocabulary, cells, number_cells)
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
        layout = self._layout
        own = list(map(normalise_name, layout.header))
        names = list(map(normalise_name, cells[: self._width + 1]))
        if [name for name in names if name] == [name for name in own if name]:
            return True
        if len(cells) != self._width or not self._task:
            return False
        find = self._task.name_table.find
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


class Block:
    """The rows of a chunk that are data, each as wide as the header, and their values."""

    def __init__(
        self, chunk: Chunk, is_data: Bools, fitted: dict[int, list[str]], errors: dict[int, str]
    ) -> None:
        """`fitted` and `errors` are by the row's index in the chunk."""
        self.chunk, self.rows = chunk, np.flatnonzero(is_data)
        index = is_data.cumsum() - 1
        self.fitted = {int(index[at]): cells for at, cells in fitted.items()}
        self.errors = {int(index[at]): error for at, error in errors.items()}
        self.row_numbers: Sequence[int] = self._of_data(chunk.row_numbers)
        self.X: Floats = np.empty((len(self.rows) - len(errors), 0))  # of the rows with no error
        self.limits: Bools | None = None  # which values of X were written like `<0.5`, if any were

    def texts(self, column: int) -> list[str]:
        return self._with_fitted(self.chunk.texts(column), column)

    def stored(self, column: int) -> list[Any]:
        return self._with_fitted(self.chunk.stored(column), column)

    def row(self, at: int) -> list[str]:
        return self.fitted.get(at) or self.chunk.row(int(self.rows[at]))

    def lines(self, separator: str) -> list[str] | None:
        """As `Chunk.lines`. Those of the `fitted` rows still have their old length."""
        lines = self.chunk.lines(separator)
        return None if lines is None else list(self._of_data(lines))

    def refuse(self, errors: Mapping[int, str]) -> None:
        """Make bad rows of some good ones. `errors` are by the row's index in `X`."""
        good_rows = np.delete(np.arange(len(self.rows)), list(self.errors))
        self.errors |= {int(good_rows[at]): error for at, error in errors.items()}
        self.X = np.delete(self.X, list(errors), axis=0)
        if self.limits is not None:
            self.limits = np.delete(self.limits, list(errors), axis=0)

    def X_of_all_rows(self) -> Floats:
        """With NaN for the rows that have an error."""
        if not self.errors:
            return self.X
        X = np.full((len(self.row_numbers), self.X.shape[1]), np.nan)
        X[np.delete(np.arange(len(X)), list(self.errors))] = self.X
        return X

    def _of_data(self, values: Sequence[Any]) -> Sequence[Any]:
        is_whole = len(self.rows) == len(values)
        return values if is_whole else [values[at] for at in self.rows.tolist()]

    def _with_fitted(self, values: Sequence[Any], column: int) -> list[Any]:
        cells = list(self._of_data(values))
        for at, row in self.fitted.items():
            if self.chunk.lengths[self.rows[at]] > len(row) == column + 1:
                cells[at] = row[column]
        return cells


class Rows(NamedTuple):
    """All the rows of a table, good and bad."""

    X: Floats  # the values of a bad row mean nothing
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
        self._choice = choice = Choice(sheets, wanted, max_rows)
        self._max_rows, self._max_values = max_rows, max_values
        self._features = len(wanted.task.features) if wanted.task else 1
        self.source, self.layout, self.left_out = choice.sheet, choice.layout, choice.left_out
        self._screen = RowScreen(wanted, choice)
        self._units: dict[int, str] = {}  # of the features, by column

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._choice.close()

    def blocks(
        self, *, training: bool = False, cancelled: threading.Event | None = None
    ) -> Iterator[Block]:
        count = 0
        for chunk in self._choice.chunks():
            if cancelled and cancelled.is_set():
                raise CancelledError
            chunk.units = self._units
            block = self._read(chunk, training)
            count += len(block.row_numbers)
            if self._max_rows and max(count, len(self.left_out)) > self._max_rows:
                raise too_many_rows(self._max_rows)
            self._check_values(count)
            if block.row_numbers:
                yield block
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
        rows, errors = [], list[str]()
        for block in self.blocks():
            cells = zip(*map(block.texts, range(len(units))), strict=True)
            rows += [row for at, row in enumerate(cells) if at not in block.errors]
            errors += block.errors.values()
        if not rows:
            raise InputError(f"No row can be used. {errors[0]}")
        return list(zip(*rows, strict=True))

    def _read(self, chunk: Chunk, training: bool) -> Block:
        """A row with a number in the key column is data."""
        [keys] = chunk.numbers([self.layout.key_column or 0], self.layout.marks)
        return Block(chunk, *self._screen.screen(chunk, ~np.isfinite(keys)))

    def _check_values(self, rows: int) -> None:
        features = self._features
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
        self.refused = Counter[str]()  # how many values so far, by feature
        self.parser = RowParser(task, self.layout.placements, self.layout.marks)
        self._units = {
            column: unit or task.features[index].unit or ""
            for index, (column, unit, _) in self.layout.placements.items()
        }

    def ids_of(self, block: Block) -> list[str] | None:
        column = self.layout.id_column
        return None if column is None else block.texts(column)

    def patient_ids_of(self, block: Block) -> list[str] | None:
        return None if self.patient_column is None else block.texts(self.patient_column)

    @cached_property
    def patient_column(self) -> int | None:
        """Beside a `patient_id`, a plain `id` is that of a row or a visit."""
        layout, stated = self.layout, self.task.group_column or ""
        columns = [c for c in layout.other_columns if same_name(layout.header[c], stated)]
        columns += [c for c in layout.id_columns if names_a_patient(layout.header[c])]
        return columns[0] if columns else layout.id_column

    @cached_property
    def numeric_features(self) -> dict[int, int]:
        """The features that are numbers, by their column."""
        features, placements = self.task.features, self.layout.placements.items()
        return {p.column: f for f, p in placements if not features[f].levels}

    def _read(self, chunk: Chunk, training: bool) -> Block:
        X, limits = self.parser.parse(chunk)
        # A header or a comment has a value that cannot be read, and an empty row has none.
        is_doubtful = np.logical_or(np.isinf(X).any(axis=1), np.isnan(X).all(axis=1))
        block = Block(chunk, *self._screen.screen(chunk, is_doubtful))
        self._screen.watch(block)
        if len(block.rows) < len(X):
            X, limits = X[block.rows], limits[block.rows]
        faults = self.task.faults(X, training=training)
        faults[list(block.errors)] = False
        if faults.any():
            self.refused.update(self.task.count_faults(faults))
            for at in np.flatnonzero(faults.any(axis=1)).tolist():
                block.errors[at] = self._describe(block.row(at), X[at], faults[at])
        if block.errors:
            is_good = np.delete(np.arange(len(X)), list(block.errors))
            X, limits = X.T.take(is_good, axis=1).T, limits[is_good]
        block.X, block.limits = X, limits if limits.any() else None
        return block

    def _describe(self, cells: list[str], values: Floats, faults: Bools) -> str:
        if all(is_missing(cells[column]) for column in self.layout.feature_columns):
            return _NO_MEASUREMENTS
        faulty = [index for index in self.layout.placements if faults[index]]
        reasons = [
            self.parser.refusal(f, cells, values[f]) for f in faulty[:_MOST_FAULTS_DESCRIBED]
        ]
        if not reasons:  # An imported model needs a feature that has no column.
            return self.task.features[faults.argmax()].refusal(values[faults.argmax()])
        more = len(faulty) - len(reasons)
        return " ".join(reasons) + (f" And {more} more." if more else "")


class MemoryRows:
    """Rows that Python code holds, numbered from 0. Features are read as `predict` reads them."""

    def __init__(self, wanted: Wanted, rows: Any, labels: Any = None) -> None:
        task, key = wanted.task, wanted.key
        names = key.names[:1] if key else task.names if task else ()
        frame = rows if isinstance(rows, Frame) else as_frame(rows, names)
        if not frame.rows:
            raise InputError("There are no rows.")
        self._count, header = frame.rows, frame.header
        self._values = read_frame(task, frame, wanted.chosen, wanted.others) if task else None
        if labels is not None:
            frame = frame._replace(
                columns=[*frame.columns, aligned(labels, rows, frame.rows, "labels")]
            )
            header = [*header, GIVEN_LABELS]
        self._frame = frame
        placements = self._values.placements if self._values else {}
        key_column = key.find(frame.header) if key else None
        self.layout = Layout(header, True, placements, [], [], key_column=key_column)
        self.left_out: list[LeftOut] = []

    def read_all(
        self,
        columns: Iterable[int],
        training: bool = False,
        cancelled: threading.Event | None = None,
    ) -> Rows:
        X, errors = np.empty((self._count, 0)), {}
        if values := self._values:
            X = np.ascontiguousarray(values.X)
            problems = values.problems(values.task.faults(X, training=training))
            for row, found in groupby(problems, lambda problem: int(problem.loc[0])):
                errors[row] = " ".join(each.msg for each in islice(found, _MOST_FAULTS_DESCRIBED))
        cells = {column: as_cells(self._frame.array(column)) for column in columns}
        return Rows(X, np.arange(self._count), cells, errors)
