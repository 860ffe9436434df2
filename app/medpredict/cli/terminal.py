"""Results as text for a terminal."""

import io
import sys
import textwrap
from collections.abc import Sequence


def paragraph(text: str, bullet: str = "") -> str:
    printable = "".join(c if c.isprintable() else " " for c in text)
    indent = " " * len(bullet)
    return textwrap.fill(
        printable, 88, initial_indent=bullet, subsequent_indent=indent, break_on_hyphens=False
    )


def table(rows: Sequence[Sequence[str]]) -> str:
    """Aligned columns: the first to the left, the others to the right."""
    rows = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows)
    return "\n".join(map("  ".join, lines))


def print_toml(text: str) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # TOML is UTF-8, whatever the locale
    print(text, end="")
