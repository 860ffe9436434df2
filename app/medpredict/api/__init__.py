"""The FastAPI app. A request passes `middleware`, `routing`, and then its endpoint."""
