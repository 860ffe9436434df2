"""Score the single rows that arrive in one turn of the event loop as one batch.

Most of the cost of scoring one row is that of calling NumPy at all, and a batch shares that cost.
No row is held back to let a batch grow, and a row's probability is the same, to the last bit, in
any batch. While rows keep coming alone, most do not even wait for the turn to end.
"""

import asyncio
from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np

from medpredict.ml.arrays import Floats
from medpredict.model.predictor import Predictor
from medpredict.model.results import Predictions

Row = Sequence[float | None]
Predict = Callable[[Predictor, Floats, bool, float | None], Predictions]
_LONE_ROWS = 16  # after so many in a row, only one in so many looks for company

_Key = tuple[Predictor, bool, float | None]
_Waiting = dict[asyncio.Future[tuple[Predictions, int]], Row]


def stack_rows(rows: Sequence[Row], width: int) -> Floats:
    """Rows as a matrix, in which None is NaN."""
    return np.fromiter(chain.from_iterable(rows), np.float64, len(rows) * width).reshape(-1, width)


class MicroBatcher:
    def __init__(self, predict: Predict) -> None:
        self._predict = predict
        self._waiting: dict[_Key, _Waiting] = {}
        self._lone_rows = 0

    async def predict(
        self, predictor: Predictor, row: Row, explain: bool, threshold: float | None
    ) -> tuple[Predictions, int]:
        """The predictions of the batch that this row joined, and the row's place in them."""
        if self._lone_rows > _LONE_ROWS and self._lone_rows % _LONE_ROWS and not self._waiting:
            self._lone_rows += 1
            return self._predict(predictor, stack_rows([row], len(row)), explain, threshold), 0

        loop = asyncio.get_running_loop()
        key = predictor, explain, threshold
        if key not in self._waiting:
            self._waiting[key] = {}
            loop.call_soon(self._flush, key)
        future: asyncio.Future[tuple[Predictions, int]] = loop.create_future()
        self._waiting[key][future] = row
        return await future

    def _flush(self, key: _Key) -> None:
        waiting = self._waiting.pop(key)
        self._lone_rows = self._lone_rows + 1 if len(waiting) == 1 else 0
        self._settle(key, {future: row for future, row in waiting.items() if not future.done()})

    def _settle(self, key: _Key, waiting: _Waiting) -> None:
        predictor, explain, threshold = key
        X = stack_rows(list(waiting.values()), len(predictor.task.names))
        try:
            predictions = self._predict(predictor, X, explain, threshold)
        except Exception as error:
            # One caller's row must not fail another's, so each is tried again by itself.
            for future, row in waiting.items():
                if len(waiting) > 1:
                    self._settle(key, {future: row})
                else:
                    future.set_exception(error)
        else:
            for place, future in enumerate(waiting):
                future.set_result((predictions, place))
