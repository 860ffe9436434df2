"""Build the FastAPI app: its middleware, the routes of the service, and those of each model."""

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import BaseRoute

from medpredict import __version__
from medpredict.api import pages, predict, score_file, status, v2, validate
from medpredict.api.middleware import RequestMiddleware
from medpredict.api.openapi import serve_document
from medpredict.api.responses import handle_http_exception
from medpredict.api.routing import ApiKeys, RouterBuilder
from medpredict.api.state import AppState
from medpredict.api.versions import VersionedRoutes
from medpredict.model.predictor import Predictor
from medpredict.settings import Settings, read_settings

_ABOUT = (
    "Checked, explained risk predictions. `probability` is always that of the disease. For "
    "research and teaching: this is not a medical device."
)


def create_app(settings: Settings | None = None) -> FastAPI:
    """An ordinary FastAPI app. Without `settings`, it reads them from the environment."""
    return build_app(AppState(settings or read_settings()))


def build_app(state: AppState) -> FastAPI:
    app = FastAPI(
        title="medpredict",
        version=__version__,
        description=_ABOUT,
        lifespan=state.lifespan,
        openapi_url=None,
        docs_url=None,
        redoc_url=None,
        servers=[{"url": "."}],  # a relative URL works behind any path prefix
        root_path_in_servers=False,
        redirect_slashes=False,
        exception_handlers={HTTPException: handle_http_exception},
    )
    app.state.medpredict = state
    app.state.keys = keys = ApiKeys(state.settings.api_keys)
    if state.settings.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=state.settings.cors_origins,
            allow_methods=["GET", "HEAD", "POST"],
            allow_headers=["*"],
            expose_headers=["*"],
        )
    app.add_middleware(
        RequestMiddleware,
        state.metrics,
        state.settings.access_log,
        state.refresh_if_stale,
        state.recorder.refused,
    )

    serve_document(app)
    routes = RouterBuilder(app.router, keys)
    _follow_models(app, state, keys)
    status.add_service_routes(routes, state)
    validate.add_service_routes(routes, state)
    v2.add_service_routes(routes, state)
    pages.add_service_routes(routes)
    return app


def _groups(state: AppState) -> list[dict[str, str]]:
    """The groups of routes, in the order in which /docs shows them."""
    about = {name: each.card["purpose"] for name, each in state.predictors.items()}
    about["service"] = "The list of models, health, metrics, and validation with no model."
    about["v2"] = "The same models through the Open Inference Protocol, as KServe's clients use it."
    return [{"name": name, "description": text} for name, text in about.items()]


def _follow_models(app: FastAPI, state: AppState, keys: ApiKeys) -> None:
    """Keep the routes of the models in service in the router, now and after each reload.

    Each route belongs to one predictor, so one version answers the whole of a request.
    """
    router = app.router
    added: list[BaseRoute] = []

    def add_version(routes: VersionedRoutes, predictor: Predictor, is_live: bool) -> None:
        routes.version, routes.is_live = predictor.version, is_live
        for module in predict, score_file, pages, validate, v2:
            module.add_model_routes(routes, state, predictor)

    def rebuild() -> None:
        app.openapi_tags = _groups(state)
        # Every route is added again, even if a model was only removed. FastAPI, and any app that
        # includes this router, notices a change only when a route is added.
        # The list is replaced, because a thread may be building the OpenAPI document from it.
        outdated = set(map(id, added))
        router.routes = [route for route in router.routes if id(route) not in outdated]
        start = len(router.routes)
        for name, predictor in state.predictors.items():
            routes = VersionedRoutes(router, keys, name)
            if name in state.shadows:
                add_version(routes, state.shadows[name], is_live=False)
            add_version(routes, predictor, is_live=True)
            status.add_model_routes(routes, state, predictor)
        added[:] = router.routes[start:]

    rebuild()
    state.on_reload.append(rebuild)
