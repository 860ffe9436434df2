"""Choose among what a reader offers: the separator that splits best, and the sheet with data."""

from collections.abc import Generator, Iterator
from contextlib import closing

from medpredict.errors import InputError, LimitError, Problem, listed, quoted
from medpredict.files.header import Evidence, evidence, find_header
from medpredict.files.layout import Layout, Wanted, find_layout
from medpredict.files.sheet import Chunk, LeftOut, Sheet, Sheets

_ROWS_IN_A_SHEET = 1 << 20  # spreadsheets can export this many empty ones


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
        """The rows below the header. After them, a second sheet of data refuses the file."""
        yield Chunk(self.layout.first_rows)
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
        options, choice = {"sheet": with_data[0]}, {"sheets": with_data}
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
    return LimitError(
        f"The file has more than {limit:,} rows. Split it, or use the `medpredict` command, which "
        "takes any number."
    )
