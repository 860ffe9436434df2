"""Bodies on their way in or out: each must keep up a least rate, and together they have a ceiling.

A transfer holds only the bytes that it has. When they would pass the ceiling, transfers that dawdle
are dropped to make room, so no slow caller can keep a quick one out.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from operator import attrgetter
from time import monotonic
from types import TracebackType

from medpredict.errors import UnavailableError

_SWEEP_SECONDS = 0.1
_BRISK_RATE = 1 << 20  # bytes a second; a transfer is dawdling once it is so far behind this:
_BRISK_SECONDS = 3
_NO_ROOM = "The service is full of big requests. Try again shortly."


class Transfers:
    def __init__(self, capacity: int, timeout: float, min_rate: int) -> None:
        self.timeout, self.min_rate = timeout, min_rate
        self.free = capacity
        self._active: set[Transfer] = set()
        self._swept_by: asyncio.AbstractEventLoop | None = None

    @contextmanager
    def holding(self, size: int) -> Iterator[None]:
        """Count a body that has arrived, for as long as it waits and is worked on."""
        self.free -= size
        try:
            yield
        finally:
            self.free += size

    def add(self, transfer: "Transfer") -> None:
        # One timer looks at all transfers. A timer for each would slow every small request.
        self._active.add(transfer)
        loop = asyncio.get_running_loop()
        if self._swept_by is not loop:
            self._swept_by = loop
            loop.call_later(_SWEEP_SECONDS, self._sweep, loop)

    def remove(self, transfer: "Transfer") -> None:
        self._active.discard(transfer)
        self.free += transfer.held
        transfer.held = 0

    def make_room(self, size: int, wanted_by: "Transfer") -> bool:
        """Drop those that dawdle most until `size` bytes are free, if that can be done."""
        while self.free < size:
            holders = (transfer for transfer in self._active if transfer.held)
            slowest = min(holders, key=attrgetter("brisk_until"), default=wanted_by)
            if slowest.brisk_until >= min(monotonic(), wanted_by.brisk_until):
                return False
            slowest.interrupt(UnavailableError)
        return True

    def _sweep(self, loop: asyncio.AbstractEventLoop) -> None:
        now = monotonic()
        for transfer in [each for each in self._active if each.deadline < now]:
            transfer.interrupt(TimeoutError)
        if self._active:
            loop.call_later(_SWEEP_SECONDS, self._sweep, loop)
        else:
            self._swept_by = None


class Transfer:
    """An `async with` block that ends in TimeoutError if it falls behind the least rate."""

    def __init__(self, transfers: Transfers) -> None:
        self._transfers = transfers
        self._scope = asyncio.timeout(None)
        self._reason: type[Exception] | None = None
        self.held = 0
        now = monotonic()
        self.deadline = now + transfers.timeout
        self.brisk_until = now + _BRISK_SECONDS

    async def __aenter__(self) -> "Transfer":
        await self._scope.__aenter__()
        self._transfers.add(self)
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._transfers.remove(self)
        try:
            await self._scope.__aexit__(kind, error, traceback)
        except TimeoutError:
            if self._reason is UnavailableError:
                raise UnavailableError(_NO_ROOM) from None
            raise

    def hold(self, size: int, *, always: bool = False) -> None:
        """Claim memory until the block ends. `always` is for bytes that exist already."""
        if not self._transfers.make_room(size, self) and not always:
            raise UnavailableError(_NO_ROOM)
        self._transfers.free -= size
        self.held += size

    def advance(self, size: int) -> None:
        """Bytes have moved. They earn time at the least rate, up to one whole timeout ahead."""
        transfers, now = self._transfers, monotonic()
        self.deadline = min(self.deadline + size / transfers.min_rate, now + transfers.timeout)
        self.brisk_until = min(self.brisk_until + size / _BRISK_RATE, now + _BRISK_SECONDS)

    def interrupt(self, reason: type[Exception]) -> None:
        self._reason = reason
        self._transfers.remove(self)
        self._scope.reschedule(0)
