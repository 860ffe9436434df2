import csv
import io
import re

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from medpredict.bundled.simulate import simulate
from medpredict.tables import sheet, values
from medpredict.tables.readers import plain_text
from tests.helpers import DIABETES, HEADER, LINE, ROW, as_csv, from_csv, listed, read_all


@settings(max_examples=300)
@given(st.data())
def test_random_tables_in_random_dialects_read_back(data):
    def pick(*options):
        return data.draw(st.sampled_from(options))

    rows = [*listed(simulate(pick(1, 3, 20), seed=pick(*range(20)))[0]), ROW]
    separator, mark, blank = pick(*",;\t| "), pick(*".,"), pick("", "NA", "?", "null", "0", "n/a")
    note = st.lists(st.sampled_from([*"ab ,;\t\"'\n=#1", "\r\n", "110, 124, 131"]), max_size=8)
    header = [pick(f.name, f.label, f.name.upper(), *f.spellings) for f in DIABETES.features]
    body = [
        [blank if x is None else f"{x:g}".replace(".", mark) for x in row]
        + ["".join(data.draw(note)), pick("#A1", "#", "# 7", "007", "Zoë")]
        for row in rows
    ]
    order = data.draw(st.permutations(range(10)))
    header, *body = ([row[c] for c in order] for row in ([*header, "Note", "id"], *body))
    above = pick([], [["Clinic list, 2026"], []], [["# exported"]])
    joined = pick([], [header, *body])
    must_quote = separator == " " or pick(True, False)
    text = as_csv(
        [*above, header, *body, *joined, *pick([], [[], [""] * 9])],
        delimiter=separator,
        lineterminator="\r\n",
        quoting=csv.QUOTE_ALL if must_quote else csv.QUOTE_MINIMAL,
    )
    encoding = pick("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252")
    named = {"encoding": encoding} if encoding in ("cp1252", "utf-16-le") else {}
    good, errors, cells, _ = read_all(text.encode(encoding), **named)
    assert (good, errors) == (rows * (1 + bool(joined)), {})
    assert [row for _, row in cells] == body + joined[1:]


LINES = [
    *[f"a,{LINE}"] * 6,
    *("", " ", ",,,,,,,,", "# a note", "#A4,,,,,,,,", "#", "Total,12", f"id,{HEADER}", f"# {LINE}"),
    *(f"a,{LINE},x", f"a,-{LINE}", "a,4,155", f'a"b,{LINE}', f'"a"b,{LINE}', "NA," * 8 + "NA"),
    *(f"a,{LINE.replace('34.2', bmi)}" for bmi in ("NA", "034.2", ".5e2", "-", "NANA", "3 4", "0")),
]


@settings(max_examples=200)
@given(st.lists(st.sampled_from(LINES), max_size=25))
def test_every_row_is_scored_failed_or_left_out_exactly_once(lines):
    lines = [f"id,{HEADER}", f"a,{LINE}", *lines]
    good, errors, cells, left_out = read_all("\n".join(lines))
    numbers = [number for number, _ in cells] + [each["row"] for each in left_out]
    assert sorted(numbers) == [n for n, line in enumerate(lines, 1) if line.strip(", ") and n > 1]
    assert len(good) + len(errors) == len(cells)


QUOTED = [f'"a, ""b""",{LINE}', f'"",{LINE}', f'"=1",{LINE}', f'"a\nb",{LINE}', f'a,"4"{LINE[1:]}']


@settings(max_examples=300)
@given(st.lists(st.sampled_from(LINES + QUOTED), max_size=12), st.sampled_from([",.", ";,", "\t."]))
def test_reading_by_column_agrees_with_the_csv_module_and_the_rule_for_one_cell(lines, dialect):
    text = "\n".join([f"id,{HEADER}", *[f"a,{LINE}"] * 8, *lines])
    text = text.translate(str.maketrans(",.", dialect))

    def read(by_column):
        with pytest.MonkeyPatch.context() as patch:
            for name in ("_READ_AT_ONCE", "_TOP_CHARACTERS", "_CHUNK_CHARACTERS"):
                patch.setattr(plain_text, name, 150)
            patch.setattr(sheet, "HEAD_ROWS", 3)
            if not by_column:
                patch.setattr(plain_text._Lines, "split", lambda *_: None)
                patch.setattr(sheet, "simple_numbers", lambda _, ends, *__: ends * 0 + np.inf)
            return read_all(text)

    assert read(by_column=True) == read(by_column=False)


@settings(max_examples=300)
@given(
    st.lists(
        st.lists(st.text('ab1 ,"é' + "x" * 3, max_size=20), min_size=1, max_size=4),
        min_size=1,
        max_size=9,
    )
)
def test_a_chunks_columns_are_those_that_were_written(rows):
    content = io.BufferedReader(io.BytesIO(as_csv([["a", "b"], *rows]).encode()))
    [chunk] = next(plain_text.read_text(content, "utf-8"))[0].chunks
    assume(isinstance(chunk, plain_text._Lines))
    for column in range(5):
        expected = [row[column] if column < len(row) else "" for row in [["a", "b"], *rows]]
        texts, which = chunk.distinct(column)
        assert chunk.texts(column) == [texts[at] for at in which] == expected


@settings(max_examples=200)
@given(st.lists(st.text('=+-@1. \t,"a', max_size=5), min_size=1, max_size=6), st.booleans())
def test_a_note_comes_back_unchanged_unless_a_spreadsheet_would_run_it(client, notes, quote_all):
    rows = [[*DIABETES.names, "note"], *([*LINE.split(","), note] for note in notes)]
    content = as_csv(rows, quoting=csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL)
    reply = client.post("/predict/diabetes/file?column=insulin=insulin", content=content)
    for note, row in zip(notes, from_csv(reply.text), strict=True):
        is_formula = re.match(r"\s*[=+@-].|\t", note, re.DOTALL) and not values.is_number(note)
        assert row["note"] == ("'" + note if is_formula else note)
