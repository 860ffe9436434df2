"""What a running service keeps between requests. Nothing here knows of HTTP."""
