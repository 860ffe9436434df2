"""Figures as text for a terminal."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import cast

from medpredict.errors import listed, quoted
from medpredict.model.card import Figure, Figures
from medpredict.tables.source import LeftOut

_TITLES = {
    "accuracy": "Accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "accuracy_at_half": "Accuracy at 0.5",
    "auc": "AUC",
    "log_loss": "Log loss",
    "brier": "Brier",
}


def table(rows: Sequence[Sequence[object]]) -> str:
    """Aligned columns: the first to the left, the others to the right."""
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(f"{cell!s:{'>' if at else '<'}{widths[at]}}" for at, cell in enumerate(row))
        for row in rows
    )


def figures_table(figures: Figures) -> str:
    rows = [
        (_TITLES[name], f"{figure['value']:.3f}", f"{figure['low']:.3f} to {figure['high']:.3f}")
        for name, figure in cast(Mapping[str, Figure], figures).items()
    ]
    return table([("", "Value", "95% interval"), *rows])


def left_out_lines(left_out: Sequence[LeftOut]) -> list[str]:
    """A line for each sheet, and one for all the rows that were left out for the same reason."""
    lines, rows = [], defaultdict(list)
    for each in left_out:
        if "sheet" in each:
            lines.append(f"Left out the sheet {quoted(each['sheet'])}. {each['reason']}")
        else:
            rows[each["reason"]].append(str(each["row"]))
    for reason, numbers in rows.items():
        lines.append(f"Left out row{'s' * (len(numbers) > 1)} {listed(numbers, 20)}. {reason}")
    return lines
