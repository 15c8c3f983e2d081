"""The preStop hook, by which the entry script learns that its pod is being stopped, whatever signal follows."""

from collections.abc import Mapping
from typing import Any

from airflow_provider_trainjobs.model.plan import RolePlan
from airflow_provider_trainjobs.render.environment import ROOT
from airflow_provider_trainjobs.render.layout import is_wrapped

# pod/signals.sh reads the mark. The user's own hook follows as the arguments.
_MARK = ["/bin/sh", "-c", f'PATH=$PATH:/usr/bin:/bin date +%s.%N >{ROOT}/scratch/stopping; exec "$@"', "sh"]


def sees_stops(role: RolePlan) -> bool:
    return is_wrapped(role) and _users_command(role.shape.trainer_patch) is not None


def with_pre_stop(trainer: Mapping[str, Any]) -> dict[str, Any]:
    if (command := _users_command(trainer)) is None:
        return dict(trainer)
    return {**trainer, "lifecycle": {**trainer.get("lifecycle", {}), "preStop": {"exec": {"command": _MARK + command}}}}


def _users_command(container: Mapping[str, Any]) -> list[str] | None:
    """None for a hook that no command can stand in for. A container has room for only one."""
    match (container.get("lifecycle") or {}).get("preStop") or None:
        case None:
            return []
        case {"exec": {"command": list(command)}}:
            return command
        case {"sleep": {"seconds": int(seconds)}}:
            return ["sleep", str(seconds)]
    return None
