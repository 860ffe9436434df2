"""JSON Lines files with broken or very uneven lines."""

import json

import pytest

from medpredict.errors import LimitError
from tests.helpers import (
    PATIENT,
    ROW,
    read,
)


def test_a_bad_line_of_json_fails_only_its_row():
    good = json.dumps({name: x for name, x in PATIENT.items() if x is not None})
    late = json.dumps(PATIENT | {"insulin": 80})
    twice = good.replace("{", '{"age": 30, ')
    lines = [good[:30], good, "", "[1]", twice, "{}", *[good] * 10_000, late]
    rows, errors = read("\n".join(lines))
    assert rows == [ROW] * 10_001
    assert list(errors) == [1, 4, 5, 6, 10_007]
    assert "not one JSON object" in errors[1]
    assert "'insulin' is new" in errors[10_007]


def test_short_lines_of_json_cannot_ask_for_many_cells():
    wide = json.dumps(PATIENT | {f"note{n}": "x" for n in range(1900)})
    with pytest.raises(LimitError, match="far fewer keys"):
        read(wide + "\n{}" * 5000)
