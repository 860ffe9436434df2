import csv

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from medpredict.bundled.simulate import simulate
from medpredict.tables import sheet, values
from medpredict.tables.readers import plain_text
from tests.helpers import DIABETES, HEADER, LINE, ROW, as_csv, listed, read_all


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


@settings(max_examples=200)
@given(st.lists(st.sampled_from(LINES), max_size=12), st.sampled_from([",.", ";,", "\t."]))
def test_the_quick_way_through_plain_lines_changes_nothing(lines, dialect):
    text = "\n".join([f"id,{HEADER}", *[f"a,{LINE}"] * 8, *lines])
    text = text.translate(str.maketrans(",.", dialect))

    def read(quick):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(plain_text, "_READ_AT_ONCE", 30)
            patch.setattr(sheet, "HEAD_ROWS", 3)
            if not quick:
                for module in (plain_text, values):
                    patch.setattr(module, "read_simple_numbers", lambda *_: None)
            return read_all(text)

    assert read(quick=True) == read(quick=False)
