"""The link from a task to its Training tab."""

from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlencode

from airflow.sdk import BaseOperatorLink

TAB_ROUTE = "training"


class TrainingLink(BaseOperatorLink):
    name = "Training"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        """Relative to the UI's own base, which a worker may not know."""
        from airflow_provider_trainjobs.runtime.airflow_internals import loop_pass_of

        ti = ti_key
        path = f"dags/{quote(ti.dag_id)}/runs/{quote(ti.run_id, safe='')}/tasks/{quote(ti.task_id)}"
        if ti.map_index is not None and ti.map_index >= 0:
            path += f"/mapped/{ti.map_index}"
        query = {"try_number": ti.try_number}
        if loop_pass := loop_pass_of(ti):
            query["region_id"], query["region_index"] = loop_pass
        return f"{path}/plugin/{TAB_ROUTE}?{urlencode(query)}"

    def push(self, ti: Any) -> None:
        """Shows the link now: Airflow itself stores it only when the task ends or defers."""
        from airflow.sdk.bases.xcom import BaseXCom

        from airflow_provider_trainjobs.runtime.airflow_calls import TaskKey

        # Past any custom XCom backend, since the UI reads links straight from the database.
        with suppress(Exception):  # a link is worth less than the job, and Airflow stores it again
            BaseXCom.set(self.xcom_key, self.get_link(None, ti_key=ti), **TaskKey.of(ti)._asdict())
