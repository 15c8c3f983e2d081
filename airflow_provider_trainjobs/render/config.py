"""The ConfigMap's content: the hostfile, the pod's scripts and the user's files."""

import base64
import math
from collections.abc import Mapping
from shlex import quote
from typing import Any

from airflow_provider_trainjobs import pod
from airflow_provider_trainjobs.model.diagnosis import invalid
from airflow_provider_trainjobs.model.plan import Plan, RolePlan
from airflow_provider_trainjobs.model.quantities import amount
from airflow_provider_trainjobs.model.record import MAX_RESULT_BYTES
from airflow_provider_trainjobs.model.spec import JobSpec
from airflow_provider_trainjobs.render.environment import exports, unshell_names, user_variables
from airflow_provider_trainjobs.render.layout import Layout, is_wrapped
from airflow_provider_trainjobs.render.pre_stop import sees_stops

MAX_CONFIG_BYTES = 1024 * 1024
_ENTRY_SCRIPTS = (
    "entry.sh",
    "gate.sh",
    "command.sh",
    "signals.sh",
    "memory.sh",
    "stacks.sh",
    "monitor.sh",
    "report.sh",
    "user-init.sh",
)
_ENV_PROGRAM = "$(PATH=$PATH:/usr/bin:/bin && command -v env)"  # BusyBox images have no /usr/bin/env


def file_keys(spec: JobSpec) -> dict[str, str]:
    """A key may hold few characters, so the files are numbered and the volume gives them their names."""
    return {name: f"file-{position}" for position, name in enumerate(spec.files)}


def config_content(spec: JobSpec, plan: Plan, layout: Layout) -> dict[str, Any]:
    slots = [role.slots for role in plan.roles for _ in range(role.count)]
    data = {
        **pod.scripts(*_ENTRY_SCRIPTS, *pod.PYTHON_HOOK * spec.watch_python),
        **plan.scripts,
        "hostfile": "".join(f"{host} slots={count}\n" for host, count in zip(layout.hosts, slots, strict=True)),
        "job.sh": _job_script(spec, plan, layout),
    }
    for role in filter(is_wrapped, plan.roles):
        data[f"settings-{role.name}.sh"] = _role_settings(spec, role)
        data[f"role-{role.name}.sh"] = _role_script(spec, plan, role)
    own = sum(len(text.encode()) for text in data.values())
    size = sum(map(len, spec.files.values()))
    if own + size > MAX_CONFIG_BYTES:
        largest = sorted(spec.files.items(), key=lambda item: -len(item[1]))[:5]
        raise invalid(
            f"files: {size:,} bytes is over the {max(0, MAX_CONFIG_BYTES - own):,} left in this job's 1 MiB ConfigMap. "
            f"The largest: {', '.join(f'{name} ({len(content):,})' for name, content in largest) or 'none'}. "
            "Put them in the image or on a volume"
        )
    binary = {key: base64.b64encode(spec.files[name]).decode() for name, key in file_keys(spec).items()}
    return {"data": data, **({"binaryData": binary} if binary else {})}


def _job_script(spec: JobSpec, plan: Plan, layout: Layout) -> str:
    settings = {
        "tj_attempt": layout.attempt,
        "tj_nodes": plan.nodes,
        "tj_roles": " ".join(f"{role.name}:{role.count}" for role in plan.roles),
        "tj_needed": 1 if plan.min_nodes else plan.nodes,
        "tj_elastic": int(bool(plan.min_nodes)),
        "tj_use_dns": int(not plan.exec_access),
        "tj_several_jobs": int(len(layout.groups) > 1),
        # Later than the watcher's own limit, whose verdict can say more.
        "tj_gate_seconds": math.ceil(spec.startup_timeout) + 3,
        "tj_grace_seconds": math.ceil(spec.grace_period),
        "tj_poll_seconds": 0.05 if plan.nodes <= 16 else 1,
        "tj_max_result_bytes": MAX_RESULT_BYTES,
    }
    return assignments(settings)


def _role_settings(spec: JobSpec, role: RolePlan) -> str:
    """What the entry script needs before it reads the framework's hooks, which look at what is installed."""
    home_is_given = "HOME" in user_variables(spec, role)
    return assignments({"tj_home_is_given": int(home_is_given), "tj_sees_stops": int(sees_stops(role))})


def _role_script(spec: JobSpec, plan: Plan, role: RolePlan) -> str:
    own = user_variables(spec, role)
    aliases = " ".join(f'"{name}=${alias}"' for name, alias in unshell_names(spec, role).items())
    lines = [
        "tj_export() {",
        *exports({name: value for name, value in role.env.items() if name not in own}),
        *(_thread_limit(role) if plan.limits_threads else []),
        ":",
        "}",
        *([f'tj_exec() {{ exec $tj_setsid "{_ENV_PROGRAM}" -- {aliases} "$@"; }}'] if aliases else []),
        *(f'. "$TRAINJOB_DIR/config/"{quote(name)}' for name in role.hooks),
    ]
    return assignments(role.settings) + "\n".join(lines) + "\n"


def _thread_limit(role: RolePlan) -> list[str]:
    """Libraries otherwise start a thread for each of the machine's cores, which the CPU limit then throttles."""
    # horovodrun would hand a separate launcher's small share on to every rank.
    if not (cpus := role.shape.limits.get("cpu")) or not (role.slots or role.helper):
        return []
    threads = max(1, int(amount(cpus) / max(1, role.slots)))
    return [f'export OMP_NUM_THREADS="${{OMP_NUM_THREADS-{threads}}}"']


def assignments(settings: Mapping[str, object]) -> str:
    return "".join(f"{name}={quote(str(value))}\n" for name, value in settings.items())
