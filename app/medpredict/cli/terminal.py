"""Results as text for a terminal."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence

from medpredict.errors import listed, quoted
from medpredict.files.sheet import LeftOut


def paragraph(text: str, bullet: str = "") -> str:
    printable = "".join(c if c.isprintable() else " " for c in text)
    indent = " " * len(bullet)
    return textwrap.fill(printable, 88, initial_indent=bullet, subsequent_indent=indent)


def table(rows: Sequence[Sequence[str]]) -> str:
    """Aligned columns: the first to the left, the others to the right."""
    rows = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows)
    return "\n".join(map("  ".join, lines))


def left_out_lines(left_out: Sequence[LeftOut]) -> list[str]:
    """A line for each sheet, and one for all the rows that were left out for the same reason."""
    lines, rows = [], defaultdict(list)
    for each in left_out:
        if "sheet" in each:
            lines.append(f"Left out the sheet {quoted(each['sheet'])}. {each['reason']}")
        else:
            rows[each["reason"]].append(str(each["row"]))
    for reason, numbers in rows.items():
        noun = "rows" if len(numbers) > 1 else "row"
        lines.append(f"Left out {noun} {listed(numbers, 20)}. {reason}")
    return lines
