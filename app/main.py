"""What `uvicorn app.main:app` finds in a checkout. Add your own middleware and routes here."""

import logging
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))  # a checkout serves its own code, installed or not

from medpredict import MedpredictError, create_app
from medpredict.logs import configure_logs

configure_logs()
try:
    app = create_app()
except MedpredictError as error:
    logging.getLogger("medpredict").error("cannot start", extra={"error": str(error)})
    sys.exit(3)  # this status tells uvicorn's supervisor to stop, and not to try again
