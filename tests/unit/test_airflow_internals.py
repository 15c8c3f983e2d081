"""Airflow's private API is used by one module, and is still where that module expects it."""

import ast
import inspect
import pkgutil
import re
from importlib.metadata import version
from pathlib import Path

import pytest

from airflow_provider_trainjobs.runtime import airflow_internals

MODULE = Path(airflow_internals.__file__)
PUBLIC = re.compile(r"airflow\.(sdk(?!\.(execution_time|api\b|.*\b_))|triggers\.base|listeners)\b")
SDK = "airflow.sdk.execution_time"
# Beyond the module's imports. After a function come the parameters that it is given.
RELIED_ON = [
    f"{SDK}.comms:GetVariable key",
    f"{SDK}.comms:GetConnection conn_id",
    f"{SDK}.comms:ErrorResponse error",
    f"{SDK}.comms:CommsDecoder.send",
    f"{SDK}.task_runner:RuntimeTaskInstance.get_task_states dag_id run_ids task_ids map_index",
    f"{SDK}.task_runner:RuntimeTaskInstance.get_dagrun_state dag_id run_id",
    "airflow.sdk.exceptions:ErrorType.VARIABLE_NOT_FOUND",
    "airflow.sdk.exceptions:ErrorType.CONNECTION_NOT_FOUND",
    "airflow.sdk.api.datamodels._generated:DagRun team_name",
    "airflow.utils.session:create_session scoped",
    "airflow.models.variable:Variable.get default_var team_name",
    "airflow.models.connection:Connection.get_connection_from_secrets team_name",
    "airflow.models.dag:DagModel.get_dag_id_to_team_name_mapping dag_ids",
    "airflow.models.xcom:XComModel.get_many key dag_ids run_id task_ids map_indexes",
    *(f"airflow.models.xcom:XComModel.{name}" for name in ("dag_id", "key", "value", "timestamp")),
    *(f"airflow.models.taskinstance:TaskInstance.{name}" for name in ("state", "try_number", "map_index", "end_date")),
    "airflow.api_fastapi.core_api.security:requires_access_dag method access_entity",
    "airflow.api_fastapi.auth.managers.models.resource_details:DagAccessEntity.TASK_LOGS",
]
# The module reads these with a default, so nothing else would notice that they have gone.
WORDS_IN_SOURCE = [
    (f"{SDK}.task_runner", "SUPERVISOR_COMMS"),
    (f"{SDK}.task_runner", "_ti_context_from_server"),
    (f"{SDK}.supervisor", "_AIRFLOW_PROCESS_CONTEXT"),
    ("airflow.sdk._shared.logging.structlog", "self.io = "),
    ("airflow.cli.cli_config", '"--team-name"'),
]
if not version("apache-airflow").startswith("3.3."):
    RELIED_ON += [
        "airflow.sdk.api.datamodels._generated:TIRunContext multi_team",
        f"{SDK}.task_runner:RuntimeTaskInstance region_id region_index",
        "airflow.models.taskinstance:TaskInstance.region_id",
        "airflow.models.xcom:XComModel.get_many region_id try_number",
    ]
    WORDS_IN_SOURCE += [("airflow.models.taskinstance", "include_all_attempts")]


def airflow_imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (name for each in node.names if re.match(r"airflow\b", name := prefix + each.name))


def moved(what):
    return f"Airflow {version('apache-airflow')} no longer has {what}. Adapt runtime/{MODULE.name} to this release."


def test_no_other_module_imports_a_private_part():
    others = sorted(set(MODULE.parents[1].rglob("*.py")) - {MODULE})
    private = [(path.name, name) for path in others for name in airflow_imports(path) if not PUBLIC.match(name)]
    assert private == [], f"Use these through runtime/{MODULE.name}."


@pytest.mark.parametrize("entry", [*sorted(set(airflow_imports(MODULE))), *RELIED_ON])
def test_airflow_still_has_the_part(entry):
    name, *parameters = entry.split()
    try:
        part = pkgutil.resolve_name(name)
    except ImportError, AttributeError:
        pytest.fail(moved(name), pytrace=False)
    for parameter in parameters:
        assert parameter in inspect.signature(part).parameters, moved(f"{parameter} in {name}")


@pytest.mark.parametrize(("module", "word"), WORDS_IN_SOURCE)
def test_airflow_still_uses_the_name(module, word):
    test_airflow_still_has_the_part(module)
    if word not in inspect.getsource(pkgutil.resolve_name(module)):
        pytest.fail(moved(f"{word} in {module}"), pytrace=False)
