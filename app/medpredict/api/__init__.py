"""The FastAPI app. A request passes `http/middleware`, `routing`, and then its endpoint."""
