"""The command that starts a function on every rank."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from airflow_provider_trainjobs import frameworks
from airflow_provider_trainjobs.arguments.functions.packing import RUNNER, function_files
from airflow_provider_trainjobs.arguments.importers.imported import ImportedJob
from airflow_provider_trainjobs.frameworks.base import LEADING_ROLES
from airflow_provider_trainjobs.frameworks.deepspeed import DeepSpeed
from airflow_provider_trainjobs.frameworks.mpi import LAUNCHER, Mpi
from airflow_provider_trainjobs.frameworks.paddle import Paddle
from airflow_provider_trainjobs.frameworks.torch import Torch
from airflow_provider_trainjobs.model.diagnosis import invalid
from airflow_provider_trainjobs.model.plan import Site
from airflow_provider_trainjobs.model.spec import WORKER
from airflow_provider_trainjobs.render.validate import plan_job

_PYTHON = "python3"
_TRAINING_ROLES = (*LEADING_ROLES, LAUNCHER, "head", WORKER)


def calling(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], arguments: Mapping[str, Any]
) -> dict[str, Any]:
    """The job's `arguments`, made to run the function. A `command` among them is what starts a Python file."""
    if arguments.get("args"):
        raise invalid("args: a function takes its arguments from its call; put a launcher's options in `command`")
    roles = arguments.get("roles")
    for name, role in roles.items() if isinstance(roles, Mapping) else ():
        if name in _TRAINING_ROLES and isinstance(role, Mapping) and role.keys() & {"command", "args"}:
            raise invalid(f"roles.{name}.command: would run in place of the function; leave it out")
    files = {**arguments.get("files", {}), **function_files(function, args, kwargs, arguments)}
    command = arguments.get("command") or _launcher(arguments)
    return {**arguments, "files": files, "command": command, "args": [f"$(TRAINJOB_FILES_DIR)/{RUNNER}"]}


def _launcher(arguments: Mapping[str, Any]) -> list[str]:
    _, plan = plan_job({**arguments, "command": [_PYTHON]}, Site())
    framework = frameworks.resolve(arguments["framework"])
    framework = framework.framework if isinstance(framework, ImportedJob) else framework
    several = any(role.slots > 1 for role in plan.roles)
    if isinstance(framework, Mpi):
        return ["mpirun" if framework.implementation == "openmpi" else "mpiexec", _PYTHON]
    lacks_ranks = any(role.slots and "RANK" not in role.env for role in plan.roles)
    if isinstance(framework, Torch | DeepSpeed) and (several or lacks_ranks):
        return [_PYTHON, "-m", "torch.distributed.run"]
    if isinstance(framework, Paddle) and several and framework.mode != "legacy":
        return [_PYTHON, "-m", "paddle.distributed.launch"]
    return list(getattr(framework, "python", None) or [_PYTHON])
