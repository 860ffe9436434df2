"""The bytes inside a gzip file, unpacked as they are read."""

import io
import zlib
from typing import Any

from medpredict.errors import InputError, LimitError

_DAMAGED = "The gzip file is damaged or cut short. Copy it again."
_PACKED_AT_ONCE = 1 << 14
_MEMBER_COST = 1 << 10  # bytes, so that a run of empty members also reaches the limit
_MOST_GROWTH = 100  # real tables shrink to a tenth or so


class Unpacked(io.RawIOBase):
    """An upload stops at `limit`. A local file may go on, unless it also grows implausibly."""

    def __init__(self, file: io.BufferedReader, limit: int, is_upload: bool) -> None:
        self._file, self._limit = file, limit
        self._growth = 0 if is_upload else _MOST_GROWTH
        self._member = zlib.decompressobj(zlib.MAX_WBITS | 16)
        self._waiting = b""
        self._packed = self._unpacked = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        """Fill the buffer if the file allows, because the encoding is judged by the first read."""
        filled = 0
        while filled < len(buffer) and self._has_more():
            try:
                part = self._member.decompress(self._waiting, len(buffer) - filled)
            except zlib.error:
                raise InputError(_DAMAGED) from None
            member = self._member
            self._waiting = member.unused_data if member.eof else member.unconsumed_tail
            buffer[filled : filled + len(part)] = part
            filled += len(part)
            self._count(len(part))
        return filled

    def _has_more(self) -> bool:
        while True:
            if self._member.eof:
                self._waiting = self._waiting.lstrip(b"\0")  # gzip allows this padding
            if self._waiting:
                break
            self._waiting = self._file.read(_PACKED_AT_ONCE)
            self._packed += len(self._waiting)
            if not self._waiting and self._member.eof:
                return False
            if not self._waiting:
                raise InputError(_DAMAGED)
        if self._member.eof:
            self._member = zlib.decompressobj(zlib.MAX_WBITS | 16)
            self._count(_MEMBER_COST)
        return True

    def _count(self, size: int) -> None:
        self._unpacked += size
        if self._unpacked > max(self._limit, self._growth * self._packed):
            raise LimitError(
                f"The gzip file unpacks to more than {self._limit:,} bytes. Unpack it, and give it "
                "to the `medpredict` command."
            )
