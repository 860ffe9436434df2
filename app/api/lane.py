"""Big requests take turns on a thread, so memory has a ceiling and the event loop stays free."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from app.api.errors import HttpError
from app.api.exchange import Exchange, Reply


class Lane:
    def __init__(self, places: int, patience: float) -> None:
        self._places, self._patience = asyncio.Semaphore(places), patience
        self._thread = ThreadPoolExecutor(1)  # more would only take turns at the interpreter lock

    async def answer(self, exchange: Exchange, limit: int, work: Callable[[bytes], Reply]) -> None:
        """Hold a place from before the body is read until the reply has left."""
        exchange.declared_length(limit)
        try:
            async with asyncio.timeout(self._patience):
                await self._places.acquire()
        except TimeoutError:
            message = "The service is full of big requests. Try again shortly."
            raise HttpError(503, "busy", message, {"Retry-After": "1"}) from None
        try:
            loop = asyncio.get_running_loop()
            reply = await loop.run_in_executor(self._thread, work, await exchange.body(limit))
            await exchange.stream(reply)
        finally:
            self._places.release()
