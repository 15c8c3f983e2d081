"""The training container's variables, in the pod spec and in the script that runs after the gate."""

import re
from collections.abc import Mapping
from shlex import quote
from typing import Any

from airflow_provider_trainjobs.model import record
from airflow_provider_trainjobs.model.diagnosis import invalid
from airflow_provider_trainjobs.model.identity import PREFIX, Owner
from airflow_provider_trainjobs.model.plan import JOB_DIR, NODE_RANK, Plan, RolePlan
from airflow_provider_trainjobs.model.spec import JobSpec
from airflow_provider_trainjobs.render.layout import Group, Layout

ROOT = "/trainjob"
TERMINATION_LOG = "/dev/termination-log"
ATTEMPT_NUMBER = PREFIX + "attempt-number"
_REFERENCE = re.compile(r"\$\((TRAINJOB_\w+)\)")
_HOST = re.compile(r"\$\(TRAINJOB_HOST_(\d+)\)")
_SHELL_NAME = re.compile(r"[A-Za-z_]\w*")
_LEADER = "$(TRAINJOB_LEADER_ADDR)"
_INDEX = "$(JOB_COMPLETION_INDEX)"


def container_env(spec: JobSpec, plan: Plan, layout: Layout, group: Group, owner: Owner) -> list[dict[str, Any]]:
    role = group.roles[0]
    from_pod = {
        "JOB_COMPLETION_INDEX": "metadata.annotations['batch.kubernetes.io/job-completion-index']",
        "TRAINJOB_ATTEMPT": f"metadata.annotations['{ATTEMPT_NUMBER}']",
        "TRAINJOB_LEADER_ADDR": f"metadata.annotations['{record.LEADER}']",
        "TRAINJOB_POD_IP": "status.podIP",
    }
    values = {
        "TRAINJOB_DIR": ROOT,
        "TRAINJOB_FIRST_RANK": str(group.first_rank),
        "TRAINJOB_NODES": str(sum(each.count for each in plan.roles if each.slots)),
        "TRAINJOB_RUN_KEY": owner.run_key,
        "TRAINJOB_HOSTFILE": f"{JOB_DIR}/scratch/hostfile",
        "TRAINJOB_FILES_DIR": f"{JOB_DIR}/files",
        "TRAINJOB_RESULT_FILE": f"{JOB_DIR}/scratch/result.json" if group.wrapped else TERMINATION_LOG,
        "PYTHONUNBUFFERED": "1",  # live logs, and nothing left in a buffer when a rank is killed
    }
    # Kubernetes cannot add, so only the entry script knows the rank in any other case.
    if group.first_rank == 0 or group.count == 1:
        values["TRAINJOB_NODE_RANK"] = str(group.first_rank) if group.first_rank else _INDEX
    if len(group.roles) == 1:
        values |= {"TRAINJOB_ROLE": role.name, "TRAINJOB_ROLE_INDEX": _INDEX}
    for name, value in role.env.items():
        value = _HOST.sub(lambda match: layout.hosts[int(match[1])] if int(match[1]) else _LEADER, value)
        known = set(_REFERENCE.findall(value)) <= {*values, *from_pod}
        if known and all(other.env.get(name) == role.env[name] for other in group.roles):
            values[name] = value
        elif not group.wrapped and NODE_RANK in value:
            raise invalid(
                f"roles.{role.name}.command: is required, because {name} must be worked out inside the container "
                "when roles have different pods; put the image's entrypoint in `command`"
            )
    own = user_variables(spec, role)
    return [
        *({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}} for name, path in from_pod.items()),
        *({"name": name, "value": value} for name, value in values.items() if name not in own),
        *({"name": name, "valueFrom": source} for name, source in _secret_references(spec, layout).items()),
        *({"name": name, "value": value} for name, value in role.shape.env.items()),
    ]


def user_variables(spec: JobSpec, role: RolePlan) -> dict[str, None]:
    patched = [item.get("name", "") for item in role.shape.trainer_patch.get("env") or []]
    return dict.fromkeys([*spec.secret_env, *role.shape.env, *patched])


def unshell_names(spec: JobSpec, role: RolePlan) -> dict[str, str]:
    """dash drops variables such as `a.b`, so each also travels under an alias."""
    odd = [name for name in user_variables(spec, role) if not _SHELL_NAME.fullmatch(name)]
    return {name: f"TRAINJOB_ALIAS_{position}" for position, name in enumerate(odd)}


def refers_to_an_address(role: RolePlan) -> bool:
    """Whether Kubernetes will expand a node's address into the user's own text, before the entry script runs."""
    names = ["TRAINJOB_LEADER_ADDR", *(name for name, value in role.env.items() if _HOST.search(value))]
    patched = [str(item.get("value")) for item in role.shape.trainer_patch.get("env") or []]
    texts = [*role.shape.command, *role.shape.args, *role.shape.env.values(), *patched]
    return any(f"$({name})" in text for name in names for text in texts)


def exports(env: Mapping[str, str]) -> list[str]:
    return [f"export {name}={_shell_word(value)}" for name, value in env.items()]


def _shell_word(value: str) -> str:
    pieces = _REFERENCE.split(value)  # text and names alternate
    return "".join(f'"${piece}"' if position % 2 else quote(piece) for position, piece in enumerate(pieces) if piece)


def _secret_references(spec: JobSpec, layout: Layout) -> dict[str, Any]:
    return {
        name: {"secretKeyRef": {"name": source.secret or layout.job, "key": source.key or record.secret_key(name)}}
        for name, source in spec.secret_env.items()
    }
