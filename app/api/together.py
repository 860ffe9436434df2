"""Score the single rows that arrive in one turn of the event loop as one batch.

Most of the cost of scoring one row is that of calling NumPy at all, and a batch shares it. Nothing
waits for company: a lone request is scored in the next turn. A row's answer is the same, to the
last bit, in any batch.
"""

import asyncio
from collections.abc import Callable

from app.api.codecs.rows import Values, as_matrix
from app.artifact import Artifact
from app.ml.arrays import Floats
from app.service import Options, RowError, Scores

_Waiting = dict[asyncio.Future[Scores], Values]


class Together:
    def __init__(self, score: Callable[[Artifact, Floats, Options], Scores]) -> None:
        self._score = score
        self._waiting: dict[tuple[Artifact, Options], _Waiting] = {}

    def score(self, model: Artifact, row: Values, options: Options) -> asyncio.Future[Scores]:
        """The scores of this one row, or its RowError."""
        loop, key = asyncio.get_running_loop(), (model, options)
        if (waiting := self._waiting.get(key)) is None:
            waiting = self._waiting[key] = {}
            loop.call_soon(lambda: self._settle(model, self._waiting.pop(key), options))
        future: asyncio.Future[Scores] = loop.create_future()
        waiting[future] = row
        return future

    def _settle(self, model: Artifact, waiting: _Waiting, options: Options) -> None:
        futures = [future for future in waiting if not future.done()]
        if not futures:
            return
        try:
            scores = self._score(model, as_matrix([waiting[f] for f in futures]), options)
        except RowError as error:  # one caller's row must not fail another's
            for row, own_error in error.by_row().items():
                futures[row].set_exception(own_error)
            self._settle(model, waiting, options)
        except Exception as error:
            for future in futures:
                future.set_exception(error)
        else:
            for future, own_scores in zip(futures, scores.split(), strict=True):
                future.set_result(own_scores)
