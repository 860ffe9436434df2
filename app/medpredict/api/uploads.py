"""An uploaded file, and the options that say how to read it."""

import csv
import io
from contextlib import suppress
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

from pydantic import Field
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.requests import Request

from medpredict.api.openapi import Json
from medpredict.api.parsing import Query, options_in
from medpredict.errors import InputError
from medpredict.options import ReadOptions
from medpredict.tables.readers.formats import may_be_text


class UploadQuery(Query):
    filename: str | None = Field(
        default=None, description="For the report and its advice (default: the multipart field's)."
    )


class Upload(NamedTuple):
    content: bytes
    filename: str | None
    options: dict[str, Any]  # the keywords with which a `Table` reads it


def read_upload(request: Request, body: bytes, query: UploadQuery) -> Upload:
    """The multipart field `file`, or under any other Content-Type, the body itself."""
    kind, parameters = parse_options_header(request.headers.get("content-type"))
    if kind.lower() == b"multipart/form-data":
        body, parameters = _only_part(body, parameters.get(b"boundary", b""))
    options = options_in(query, ReadOptions)
    charset = parameters.get(b"charset")
    if charset and may_be_text(body):
        options.setdefault("encoding", charset.decode("latin-1"))
    path = query.filename or parameters.get(b"filename", b"").decode(errors="replace")
    filename = PureWindowsPath(path).name[:200]  # It accepts both kinds of slash.
    return Upload(body, filename or None, options)


def _only_part(body: bytes, boundary: bytes) -> tuple[bytes, dict[bytes, bytes]]:
    """The content of a multipart body's one part, and the parameters of that part's headers.

    Starlette's form parser would write a big file to disk. python-multipart's FormParser has a
    reference cycle, which would keep the file in memory until the next garbage collection.
    """
    content = io.BytesIO()
    headers: dict[bytes, bytes] = {}
    header_name = b""
    events = set()

    def on_part_begin() -> None:
        if "begin" in events:
            raise InputError("Send one multipart field, named file. Options go in the query.")
        events.add("begin")

    def on_header_field(data: bytes, start: int, end: int) -> None:
        nonlocal header_name
        header_name = data[start:end].lower()

    def on_header_value(data: bytes, start: int, end: int) -> None:
        headers[header_name] = data[start:end]

    def on_part_data(data: bytes, start: int, end: int) -> None:
        content.write(memoryview(data)[start:end])

    callbacks: Any = {
        "on_part_begin": on_part_begin,
        "on_header_field": on_header_field,
        "on_header_value": on_header_value,
        "on_part_data": on_part_data,
        "on_end": lambda: events.add("end"),
    }
    with suppress(ValueError):
        MultipartParser(boundary, callbacks).write(body)
    if not boundary or "end" not in events:
        raise InputError("The multipart body is malformed or cut short.")
    _, disposition = parse_options_header(headers.get(b"content-disposition"))
    _, type_parameters = parse_options_header(headers.get(b"content-type"))
    if disposition.get(b"name") != b"file":
        raise InputError("The multipart body has no field named file.")
    return content.getvalue(), type_parameters | disposition


def upload_content(rows: list[list[Any]]) -> Json:
    """The request body for OpenAPI, with these rows as an example that can be sent as it is."""
    file = {"type": "string", "format": "binary", "contentMediaType": "application/octet-stream"}
    form = {"type": "object", "properties": {"file": file}, "required": ["file"]}
    sample = io.StringIO()
    csv.writer(sample, lineterminator="\n").writerows(rows)
    return {
        "text/csv": {"schema": {"type": "string"}, "example": sample.getvalue()},
        "multipart/form-data": {"schema": form},
    }
