"""An uploaded file, and its predictions as JSON."""

import io
from contextlib import suppress
from typing import IO, Any

import orjson
from python_multipart.multipart import MultipartParser, parse_options_header

from medpredict.api.predict.replies import heading
from medpredict.errors import InputError
from medpredict.model.results import Predictions
from medpredict.tables.table import Block, Table


def uploaded_file(body: bytes, content_type: bytes) -> IO[bytes]:
    """The multipart field `file`, or under any other Content-Type, the body itself."""
    if not content_type.lower().startswith(b"multipart/form-data"):
        return io.BytesIO(body)
    headers: list[bytes] = []
    content, ends = io.BytesIO(), []

    def begin_part() -> None:
        if headers:
            raise InputError("Send one multipart field, named file. Options go in the query.")
        headers.append(b"")

    # FormParser would be shorter, but refers to itself, and so keeps the file until a collection.
    callbacks: Any = {
        "on_part_begin": begin_part,
        "on_header_value": lambda data, start, end: headers.append(data[start:end]),
        "on_part_data": lambda data, start, end: content.write(memoryview(data)[start:end]),
        "on_end": lambda: ends.append(True),
    }
    with suppress(ValueError, KeyError):
        MultipartParser(parse_options_header(content_type)[1][b"boundary"], callbacks).write(body)
    if not ends:
        raise InputError("The multipart body is malformed or cut short.")
    if not any(parse_options_header(value)[1].get(b"name") == b"file" for value in headers):
        raise InputError("The multipart body has no field named file.")
    content.seek(0)
    return content


class JsonWriter:
    """Writes the batch shape a block at a time, as `CsvWriter` writes CSV."""

    ending = b"]}"

    def __init__(self, table: Table) -> None:
        self._id_column, self._has_begun = table.layout.id_column, False

    def write(self, block: Block, predictions: Predictions) -> bytes:
        scored = iter(predictions.records)
        rows = []
        for index, number in enumerate(block.row_numbers):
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
        return orjson.dumps(heading(predictions) | {"predictions": rows}).removesuffix(self.ending)
