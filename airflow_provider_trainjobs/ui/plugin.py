"""Adds the Training tab to Airflow's UI, the clear-up to the triggerer's start, and functions' types to XCom."""

from functools import cache
from typing import Any

from airflow.sdk.plugins_manager import AirflowPlugin

from airflow_provider_trainjobs.runtime import triggerer_start
from airflow_provider_trainjobs.runtime.typed_value import allow_in_xcom
from airflow_provider_trainjobs.ui.link import TAB_ROUTE


@cache
def _routes() -> Any:
    from airflow_provider_trainjobs.ui.routes import app

    return app


class LazyApp:
    """Imports the routes at the first request, so that only the API server pays for them."""

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        await _routes()(scope, receive, send)


class TrainJobsPlugin(AirflowPlugin):
    name = "trainjobs"

    def __init__(self) -> None:
        super().__init__()
        allow_in_xcom()  # Every task loads the plugins, whichever DAG it is of.
        self.listeners = [triggerer_start]
        self.fastapi_apps = [{"name": "Training jobs", "app": LazyApp(), "url_prefix": "/trainjobs"}]
        self.external_views = [
            {
                "name": "Training",
                "destination": "task_instance",
                "url_route": TAB_ROUTE,
                # The operator and the sensors, by a field so as to cover subclasses. Airflow 3.3 ignores this.
                "applies_to": {"task.template_fields": ["procs_per_node", "job"]},
                "href": "trainjobs/?dag_id={DAG_ID}&run_id={RUN_ID}&task_id={TASK_ID}&map_index={MAP_INDEX}",
            }
        ]
