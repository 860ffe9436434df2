"""Wire the service together. `uvicorn app.main:app` finds `app` here."""

import logging
import sys

from fastapi import FastAPI

from app.api.gateway import Gateway
from app.api.routes import files, pages, predict, status, v2
from app.api.runtime import Runtime
from app.errors import MedpredictError
from app.logs import configure_logs
from app.registry import Registry
from app.settings import Settings, read_settings

_STARTUP_FAILURE = 3  # tells uvicorn's supervisor to stop, not to try again


def create_app(settings: Settings, registry: Registry | None = None) -> FastAPI:
    runtime = Runtime(settings, registry or Registry(settings.model_dir))
    app = Gateway(runtime)
    for routes in (predict, files, status, v2, pages):
        routes.add_routes(app, runtime)
    return app


def __getattr__(name: str) -> FastAPI:
    """Build `app` on first use, so that importing `create_app` loads no model."""
    if name != "app":
        raise AttributeError(name)
    configure_logs()
    try:
        app = globals()["app"] = create_app(read_settings())
    except MedpredictError as error:
        logging.getLogger(__name__).error("cannot start", extra={"error": str(error)})
        sys.exit(_STARTUP_FAILURE)
    return app
