"""Wire the app together."""

from fastapi import APIRouter, FastAPI
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

from medpredict import __version__
from medpredict.api import files, pages, status
from medpredict.api.auth import Keys
from medpredict.api.errors import handle_http_exception
from medpredict.api.middleware import RequestMiddleware
from medpredict.api.openapi import name_request_schemas
from medpredict.api.predict import routes as predict
from medpredict.api.routing import Routes
from medpredict.api.v2 import routes as v2
from medpredict.model.predictor import Predictor
from medpredict.serving.state import AppState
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
        docs_url=None,
        redoc_url=None,
        servers=[{"url": "."}],  # relative to the document, and so right behind any path prefix
        root_path_in_servers=False,
        redirect_slashes=False,
        exception_handlers={HTTPException: handle_http_exception},
    )
    keys = Keys(state.settings.api_keys)
    app.state.medpredict = state
    app.state.keys = keys
    if state.settings.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=state.settings.cors_origins,
            allow_methods=["GET", "HEAD", "POST"],
            allow_headers=["*"],
            expose_headers=["*"],
        )
    app.add_middleware(RequestMiddleware, state=state)

    routes = Routes(app.router, keys)
    app.include_router(_model_router(state, keys))
    status.add_service_routes(routes, state)
    v2.add_service_routes(routes)
    pages.add_routes(routes, state)
    name_request_schemas(app)
    return app


def _model_router(state: AppState, keys: Keys) -> APIRouter:
    """A router that always holds the routes of the models in service.

    Each route belongs to one predictor, so one version answers the whole of a request.
    """
    router = APIRouter()
    built: dict[Predictor, APIRouter] = {}

    def follow() -> None:
        current = {p: built.get(p) or _routes_of(p, state, keys) for p in state.predictors.values()}
        built.clear()
        built.update(current)
        router.routes.clear()
        for model_router in current.values():
            router.include_router(model_router)

    follow()
    state.on_reload.append(follow)
    return router


def _routes_of(predictor: Predictor, state: AppState, keys: Keys) -> APIRouter:
    routes = Routes(APIRouter(), keys, predictor.name)
    for module in (predict, files, status, v2):
        module.add_model_routes(routes, state, predictor)
    return routes.router
