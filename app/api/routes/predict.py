"""`/predict/{model}` and `/predict/{model}/batch`."""

import asyncio

from app.api.codecs import answers
from app.api.codecs.parsing import parse_options
from app.api.codecs.rows import RowReader, as_matrix, locate
from app.api.exchange import Exchange
from app.api.gateway import Gateway
from app.api.runtime import Runtime
from app.service import RowError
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
        self._reader = RowReader(task)

    async def single(self, exchange: Exchange) -> None:
        runtime, options = self._runtime, parse_options(exchange.scope["query_string"])
        row = self._reader.single(await exchange.body(runtime.settings.max_single_bytes))
        model = runtime.registry.current[self._task.name]
        try:
            if options.explain:  # the first one builds tables, and a big forest's are slow
                scores = await asyncio.to_thread(runtime.score, model, as_matrix([row]), options)
            else:
                scores = await runtime.together.score(model, row, options)
        except RowError as error:
            raise locate(error, in_batch=False) from None
        await exchange.reply(answers.single(scores))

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

        if not options.explain and exchange.is_small(runtime.settings.max_batch_bytes):
            await exchange.reply(work(await exchange.body(runtime.settings.max_batch_bytes)))
        else:
            await runtime.answer_big(exchange, work)
