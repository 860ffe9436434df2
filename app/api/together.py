"""Score the single requests that arrive in one turn of the event loop as one batch.

Most of the cost of scoring one row is that of calling NumPy at all, and a batch shares it. Nothing
waits for company: a lone request is scored in the next turn. A row's answer is the same, to the
last bit, in any batch.
"""

import asyncio
from collections.abc import Callable, Sequence

from app.api.codecs.rows import Values
from app.errors import InputError
from app.service import Options

Outcome = bytes | InputError


class Together:
    def __init__(self, answer: Callable[[list[Values], Options], Sequence[Outcome]]) -> None:
        self._answer = answer
        self._waiting: dict[Options, dict[asyncio.Future[Outcome], Values]] = {}

    def submit(self, row: Values, options: Options) -> asyncio.Future[Outcome]:
        loop = asyncio.get_running_loop()
        if options not in self._waiting:
            self._waiting[options] = {}
            loop.call_soon(self._settle, options)
        future: asyncio.Future[Outcome] = loop.create_future()
        self._waiting[options][future] = row
        return future

    def _settle(self, options: Options) -> None:
        waiting = self._waiting.pop(options)
        try:
            outcomes = self._answer(list(waiting.values()), options)
            for future, outcome in zip(waiting, outcomes, strict=True):
                if not future.done():
                    future.set_result(outcome)
        except Exception as error:
            for future in waiting:
                if not future.done():
                    future.set_exception(error)
