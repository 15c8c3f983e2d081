"""What the API server serves under /trainjobs. Airflow guards no plugin route, so each is guarded here."""

import time
from pathlib import Path
from typing import Annotated
from uuid import UUID

import msgspec
from fastapi import Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.staticfiles import StaticFiles

from airflow_provider_trainjobs.runtime.airflow_internals import (
    database,
    find_tries,
    requires_login,
    requires_right_to_logs,
)
from airflow_provider_trainjobs.ui.nodes import NodeChoice
from airflow_provider_trainjobs.ui.report import describe
from airflow_provider_trainjobs.ui.stored import read_try

_FILES = StaticFiles(directory=Path(__file__).with_name("static"))
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "base-uri 'none'; frame-ancestors 'self'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "private, no-cache",
}
Index = Annotated[int | None, Query(ge=-1, lt=2**31)]
Text = Annotated[str, Query(max_length=300)]

app = FastAPI(openapi_url=None, dependencies=[Depends(requires_login())])


# The history holds lines that pods printed, so it takes the right to read the task's log.
@app.get("/dags/{dag_id}/report", dependencies=[Depends(requires_right_to_logs())])
def report(
    dag_id: str,
    run_id: Text,
    task_id: Text,
    map_index: Index = None,
    region_id: UUID | None = None,
    region_index: Index = None,
    try_number: int | None = None,
    period: Text = "",
    find: Text = "",
    page: Annotated[int, Query(ge=0)] = 0,
) -> Response:
    index = next(index for index in (region_index, map_index, -1) if index is not None)
    with database() as session:
        tries = {ti.try_number: ti for ti in find_tries(session, dag_id, run_id, task_id, index, region_id)}
        if not tries:
            raise HTTPException(404, "No such task instance. Of a mapped task or a loop, choose one instance.")
        numbers = list(tries)
        task = read_try(session, tries[try_number if try_number in tries else numbers[-1]])
        if try_number not in tries and task.state == "up_for_retry" and not task.history and len(numbers) > 1:
            task = read_try(session, tries[numbers[-2]])  # why it failed says more than an empty page
    body = {"tries": numbers, **describe(task, NodeChoice(period, find, page), time.time())}
    return Response(msgspec.json.encode(body), media_type="application/json", headers=_HEADERS)


@app.get("/{path:path}")
async def file(path: str, request: Request) -> Response:
    response = await _FILES.get_response(path or "index.html", request.scope)
    response.headers.update(_HEADERS)
    return response
