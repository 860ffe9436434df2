"""Score the single rows that arrive within two turns of the event loop as one batch.

Most of the cost of scoring one row is the overhead of calling NumPy, and a batch shares that cost.
There is no timer, so a row waits only for requests that have already arrived. Its probability is
the same, to the last bit, in any batch.
"""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, groupby

import numpy as np

from medpredict.errors import InputError, Problem
from medpredict.ml.arrays import Floats
from medpredict.model.predictor import Predictor
from medpredict.model.results import Predictions, RowError
from medpredict.task.definition import Task

FeatureValues = Sequence[float | None]  # one patient's, in the task's order

_BatchKey = tuple[Predictor, bool, float | None]  # rows share a batch if these are the same
_Answer = asyncio.Future[tuple[Predictions, int]]


class MicroBatcher:
    def __init__(
        self, predict: Callable[[Predictor, Floats, bool, float | None], Predictions]
    ) -> None:
        self._predict = predict
        self._waiting: dict[_BatchKey, dict[_Answer, FeatureValues]] = {}

    def predict(
        self,
        predictor: Predictor,
        row: FeatureValues,
        explain: bool,
        threshold: float | None,
        is_alone: bool = False,
    ) -> _Answer:
        """The predictions of the batch that this row joins, and the row's index in them.

        A request that is alone in the worker is scored at once.
        """
        loop = asyncio.get_running_loop()
        key, future = (predictor, explain, threshold), loop.create_future()
        if is_alone:
            self._score(key, [future], stack_rows(predictor.task, [row]))
        elif batch := self._waiting.get(key):
            batch[future] = row
        else:
            self._waiting[key] = {future: row}
            # The requests that this turn reads run in the next, so the flush comes after that.
            loop.call_soon(loop.call_soon, self._flush, key)
        return future

    def _flush(self, key: _BatchKey) -> None:
        waiting = self._waiting.pop(key)
        task = key[0].task
        futures = [future for future in waiting if not future.cancelled()]
        X = stack_rows(task, [waiting[future] for future in futures])
        if futures:
            self._score(key, futures, X)

    def _score(self, key: _BatchKey, futures: list[_Answer], X: Floats) -> None:
        predictor, explain, threshold = key
        try:
            predictions = self._predict(predictor, X, explain, threshold)
        except RowError:  # One caller's bad row must not fail the batch.
            refused = dict(refused_rows(predictor.task, X))
            for index, problems in refused.items():
                futures[index].set_exception(InputError(problems))
            others = [future for future in futures if not future.done()]
            if others:
                self._score(key, others, np.delete(X, list(refused), axis=0))
        except Exception as error:
            if len(futures) > 1:  # any row may have caused it, so score each by itself
                for index, future in enumerate(futures):
                    self._score(key, [future], X[[index]])
            else:
                futures[0].set_exception(error)
        else:
            for index, future in enumerate(futures):
                future.set_result((predictions, index))


def stack_rows(task: Task, rows: Sequence[FeatureValues]) -> Floats:
    """Rows as a matrix, in which None is NaN."""
    width = len(task.names)
    return np.fromiter(chain.from_iterable(rows), np.float64, len(rows) * width).reshape(-1, width)


def refused_rows(task: Task, X: Floats) -> Iterator[tuple[int, list[Problem]]]:
    """The index of each row that the task refuses, with its problems.

    The predictor's own error lists only the first few, so it cannot say which rows are good.
    """
    X = task.mark_missing(X)
    for row, problems in groupby(task.problems(X, task.faults(X)), lambda problem: problem.loc[0]):
        yield int(row), list(problems)
