"""What the API server serves under /trainjobs."""

from fastapi import FastAPI

app = FastAPI(openapi_url=None)
