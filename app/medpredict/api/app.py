"""Wire the app together."""

from fastapi import APIRouter, FastAPI
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import BaseRoute

from medpredict import __version__
from medpredict.api import evaluation, files, form, pages, status
from medpredict.api.auth import Keys
from medpredict.api.errors import handle_http_exception
from medpredict.api.middleware import RequestMiddleware
from medpredict.api.openapi import name_schemas
from medpredict.api.predict import routes as predict
from medpredict.api.routing import Routes
from medpredict.api.v2 import routes as v2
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
    _follow_models(app.router, state, keys)
    status.add_service_routes(routes, state)
    v2.add_service_routes(routes)
    pages.add_routes(routes)
    name_schemas(app)
    return app


def _follow_models(router: APIRouter, state: AppState, keys: Keys) -> None:
    """Keep the routes of the models in service in the router, now and after each reload.

    Each route belongs to one predictor, so one version answers the whole of a request.
    """
    added: list[BaseRoute] = []

    def rebuild() -> None:
        # All are added again, even if a model is only retired. Adding is what tells FastAPI, and
        # any app that includes this router, that the routes have changed.
        for route in added:
            router.routes.remove(route)
        start = len(router.routes)
        for predictor in state.predictors.values():
            for module in (predict, files, form, evaluation, status, v2):
                module.add_model_routes(Routes(router, keys, predictor.name), state, predictor)
        added[:] = router.routes[start:]

    rebuild()
    state.on_reload.append(rebuild)
