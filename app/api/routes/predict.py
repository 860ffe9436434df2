"""`/predict/{model}` and `/predict/{model}/batch`."""

import asyncio

from app.api.codecs import answers
from app.api.codecs.parsing import parse_options
from app.api.codecs.rows import RowReader, Values, as_matrix, locate
from app.api.exchange import Exchange
from app.api.gateway import Gateway
from app.api.runtime import Runtime
from app.api.together import Outcome, Together
from app.errors import InputError
from app.service import Options, RowError
from app.tasks import TASKS
from app.tasks.task import Task


def add_routes(app: Gateway, runtime: Runtime) -> None:
    for task in TASKS.values():
        routes, path = _Routes(task, runtime), f"/predict/{task.name}"
        app.add_direct(path, routes.single, summary="Predict for one patient", tags=[task.name])
        app.add_direct(f"{path}/batch", routes.batch, summary="Predict for many", tags=[task.name])


class _Routes:
    def __init__(self, task: Task, runtime: Runtime) -> None:
        self._task, self._runtime = task, runtime
        self._reader, self._together = RowReader(task), Together(self._answer_each)

    async def single(self, exchange: Exchange) -> None:
        options = parse_options(exchange.scope["query_string"])
        row = self._reader.single(await exchange.body(self._runtime.settings.max_single_bytes))
        if options.explain:  # the first one builds tables, and a big forest's are slow
            [outcome] = await asyncio.to_thread(self._answer_each, [row], options)
        else:
            outcome = await self._together.submit(row, options)
        if isinstance(outcome, InputError):
            raise outcome
        await exchange.reply(outcome)

    async def batch(self, exchange: Exchange) -> None:
        runtime, options = self._runtime, parse_options(exchange.scope["query_string"])

        def work(body: bytes) -> bytes:
            X, ids = self._reader.batch(body, runtime.settings.max_batch_rows)
            runtime.check_explained(len(X), options)
            try:
                scores = runtime.score(runtime.registry.current[self._task.name], X, options)
            except RowError as error:
                raise locate(error, in_batch=True) from None
            return answers.batch(scores, ids)

        await runtime.answer_batch(exchange, work, is_slow=options.explain)

    def _answer_each(self, rows: list[Values], options: Options) -> list[Outcome]:
        """A reply or a refusal for each row: one caller's row must not fail another's."""
        model, X = self._runtime.registry.current[self._task.name], as_matrix(rows)
        try:
            return [*answers.singles(self._runtime.score(model, X, options))]
        except RowError as error:
            refusals = {row: locate(why, in_batch=False) for row, why in error.by_row().items()}
        good = [values for row, values in enumerate(rows) if row not in refusals]
        replies = iter(self._answer_each(good, options) if good else ())
        return [refusals.get(row) or next(replies) for row in range(len(rows))]
