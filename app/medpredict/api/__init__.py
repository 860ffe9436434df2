"""The FastAPI app. A request passes `middleware`, `auth` and `routing`, and then its endpoint."""
