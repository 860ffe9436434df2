"""Write a task as the text of a task file."""

import textwrap
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import tomlkit

from medpredict.task.definition import Task


def comment(text: str) -> str:
    """Sentences as comment lines, whatever characters they hold."""
    printable = "".join(each if each.isprintable() else " " for each in text)
    return textwrap.fill(printable, 100, initial_indent="# ", subsequent_indent="# ")


def task_text(
    task: Task, notes: Mapping[str, str] | None = None, commented_out: Collection[str] = ()
) -> str:
    """`notes` are comments by key, such as `labels` or `features.age.range`."""

    def lines(table: Mapping[str, Any], *place: str) -> Iterable[str]:
        if place:
            yield f"\n[{tomlkit.key(place).as_string()}]"
        for key, value in table.items():
            path = ".".join([*place, key])
            line = f"{tomlkit.key(key).as_string()} = {_inline(value)}"
            if notes and path in notes:
                line += f"  {comment(notes[path])}"
            yield f"# {line}" if path in commented_out else line

    data = task.to_dict()
    tables = {kind: data.pop(kind, {}) for kind in ("features", "examples")}
    text = list(lines(data))
    for kind, named in tables.items():
        for name, table in named.items():
            text += lines(table, kind, name)
    return "\n".join(text) + "\n"


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update(value)
        return table.as_string()
    return str(tomlkit.item(value).as_string())
