"""Results as text for a terminal."""

import io
import sys
import textwrap
from collections.abc import Sequence


def paragraph(text: str, bullet: str = "") -> str:
    """Wrap text. Control characters, which a terminal would obey, become spaces."""
    printable = "".join(c if c.isprintable() else " " for c in text)
    indent = " " * len(bullet)
    return textwrap.fill(
        printable, 88, initial_indent=bullet, subsequent_indent=indent, break_on_hyphens=False
    )


def table(rows: Sequence[Sequence[str]]) -> str:
    """Aligned columns: the first to the left, the others to the right."""
    rows = [list(map(_printable, row)) for row in rows]
    first_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = []
    for title, *cells in rows:
        lines.append("  ".join([title.ljust(first_width), *map(str.rjust, cells, widths)]))
    return "\n".join(lines)


def _printable(cell: str) -> str:
    return cell if cell.isprintable() else repr(cell)


def print_toml(text: str) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # TOML is UTF-8, whatever the locale
    print(text, end="")
