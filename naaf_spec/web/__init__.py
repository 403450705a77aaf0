"""The search page: one FastAPI application, and static files with no build step."""
