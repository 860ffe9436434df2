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
    charset: str | None
    filename: str | None

    def options(self, query: UploadQuery) -> dict[str, Any]:
        """The keywords with which a `Table` reads it. A text file has its declared charset."""
        options = options_in(query, ReadOptions)
        if self.charset and may_be_text(self.content):
            options.setdefault("encoding", self.charset)
        return options


def read_upload(request: Request, body: bytes, query: UploadQuery) -> Upload:
    """The multipart field `file`, or under any other Content-Type, the body itself."""
    kind, parameters = parse_options_header(request.headers.get("content-type"))
    if kind.lower() == b"multipart/form-data":
        body, parameters = _only_part(body, parameters.get(b"boundary", b""))
    charset = parameters.get(b"charset", b"").decode("latin-1")
    filename = query.filename or parameters.get(b"filename", b"").decode(errors="replace")
    return Upload(body, charset or None, PureWindowsPath(filename).name[:200] or None)


def _only_part(body: bytes, boundary: bytes) -> tuple[bytes, dict[bytes, bytes]]:
    """The content of a multipart body's one part, and the parameters of that part's headers.

    Starlette's form parser would write a big file to disk. python-multipart's FormParser has a
    reference cycle, which would keep the file in memory until the next garbage collection.
    """
    names: list[bytes] = []
    values: list[bytes] = []
    content, begins, ends = io.BytesIO(), [], []

    def begin_part() -> None:
        begins.append(True)
        if len(begins) > 1:
            raise InputError("Send one multipart field, named file. Options go in the query.")

    def add_name(data: bytes, start: int, end: int) -> None:
        names.append(data[start:end].lower())
        values.append(b"")

    def set_value(data: bytes, start: int, end: int) -> None:
        values[-1] = data[start:end]

    callbacks: Any = {
        "on_part_begin": begin_part,
        "on_header_field": add_name,
        "on_header_value": set_value,
        "on_part_data": lambda data, start, end: content.write(memoryview(data)[start:end]),
        "on_end": lambda: ends.append(True),
    }
    with suppress(ValueError):
        MultipartParser(boundary, callbacks).write(body)
    if not (ends and boundary):
        raise InputError("The multipart body is malformed or cut short.")
    headers = dict(zip(names, values, strict=True))
    _, disposition = parse_options_header(headers.get(b"content-disposition"))
    _, of_type = parse_options_header(headers.get(b"content-type"))
    if disposition.get(b"name") != b"file":
        raise InputError("The multipart body has no field named file.")
    return content.getvalue(), of_type | disposition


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
