"""Fixtures for the tests of file formats."""

import pytest

from tests.helpers import (
    command,
)


@pytest.fixture
def score(capsys, tmp_path):
    """Score these bytes to a file. Gives the status, the file's path and the messages."""

    def score(data, output, *options):
        (tmp_path / "in").write_bytes(data)
        out = tmp_path / output
        status, _, said = command(capsys, "score", "diabetes", tmp_path / "in", "-o", out, *options)
        return status, out, said

    return score


@pytest.fixture
def use_small_blocks(monkeypatch):
    """Call it to have chunks cut into parts of this many values, as they are for a wide model."""
    return lambda values: monkeypatch.setattr("medpredict.tables.reading._VALUES_AT_ONCE", values)
