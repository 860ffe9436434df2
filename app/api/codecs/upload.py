"""An uploaded file, and its scores as JSON."""

import io
from typing import IO, Any

import orjson
from python_multipart import FormParser
from python_multipart.multipart import Field, File, parse_options_header

from app.api.codecs import answers
from app.errors import InputError
from app.service import Scores
from app.tables.table import Block, Table


def uploaded_file(body: bytes, content_type: bytes) -> IO[bytes]:
    """The multipart field `file`, or under any other Content-Type, the body itself."""
    if not content_type.lower().startswith(b"multipart/form-data"):
        return io.BytesIO(body)
    parts: list[Field | File] = []
    is_whole = []

    def keep(part: Field | File) -> None:
        if parts:
            raise InputError(
                "Send one multipart field, named file. Options go in the query string."
            )
        parts.append(part)

    try:
        boundary = parse_options_header(content_type)[1].get(b"boundary")
        in_memory = {"MAX_MEMORY_FILE_SIZE": len(body)}
        parser = FormParser(
            "multipart/form-data",
            keep,
            keep,
            lambda: is_whole.append(True),
            boundary,
            config=in_memory,
        )
        for start in range(0, len(body), 1 << 20):
            parser.write(body[start : start + (1 << 20)])
    except (ValueError, LookupError):
        is_whole.clear()
    if not is_whole:
        raise InputError("The multipart body is malformed or cut short.")
    if not parts or parts[0].field_name != b"file":
        raise InputError("The multipart body has no field named file.")
    if isinstance(parts[0], Field):
        return io.BytesIO(parts[0].value or b"")
    parts[0].file_object.seek(0)
    return parts[0].file_object


class JsonWriter:
    """Writes the batch shape a block at a time, as `CsvWriter` writes CSV."""

    ending = b"]}"

    def __init__(self, table: Table) -> None:
        self._id_column, self._has_begun = table.layout.id_column, False

    def write(self, block: Block, scores: Scores) -> bytes:
        scored = iter(answers.entries(scores))
        rows = []
        for index, number in enumerate(block.numbers):
            entry: dict[str, Any] = {"row": number}
            if index in block.errors:
                rows.append(entry | {"error": block.errors[index]})
                continue
            if self._id_column is not None:  # JSON cannot hold bytes that are not text
                entry["id"] = block.rows[index][self._id_column].encode(errors="replace").decode()
            rows.append(entry | next(scored))
        if self._has_begun:
            return b"," + orjson.dumps(rows)[1:-1]
        self._has_begun = True
        return orjson.dumps(answers.heading(scores) | {"predictions": rows}).removesuffix(
            self.ending
        )
