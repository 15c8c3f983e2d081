"""Host names that the old operator gave its pods, where a manifest spells them out."""

import re
from collections.abc import Iterator
from typing import Any

from airflow_provider_trainjobs.arguments.importers.fields import Report
from airflow_provider_trainjobs.arguments.importers.imported import Imported
from airflow_provider_trainjobs.frameworks.mpi import LAUNCHER
from airflow_provider_trainjobs.model.spec import WORKER

_LEADER = "$(TRAINJOB_LEADER_ADDR)"
# Where a host can stand: alone, after `=`, `//` or `@`, or in a list. Not inside a path or a longer name.
_BEFORE = r"(?:(?<![^\s=,@'\"])|(?<=//))"
_AFTER = r"(?![^\s:,;'\"])"


def rewrite_old_hosts(job: Imported, report: Report) -> None:
    """Node 0 has a variable that can stand in. Any other name would never resolve, and the job would hang."""
    if not job.name or not job.old_hosts:
        return
    first_role = next((role for role in (job.leader, LAUNCHER) if role in job.roles), WORKER)
    if job.framework.get("separate_launcher"):
        first_role = LAUNCHER
    domain = rf"(?:\.{re.escape(job.name)}|(?:\.[-a-z0-9]+){{1,2}}\.svc(?:\.[-.a-z0-9]+)?|\.[-a-z0-9]+(?=:\d))?"
    for role, prefix in job.old_hosts.items():
        host = re.compile(rf"{_BEFORE}{re.escape(prefix)}-(\d+){domain}{_AFTER}")
        for replicas in job.roles.values():
            for path, holder, key in _texts(replicas.trainer, replicas.trainer_path):
                indexes = set(host.findall(holder[key]))
                if indexes == {"0"} and role == first_role:
                    holder[key] = host.sub(_LEADER, holder[key])
                    report.note(path, f"names the host {prefix}-0, which is read as {_LEADER}")
                elif indexes:
                    report.refuse(
                        path,
                        f"names the host {prefix}-{max(indexes)}, which will not exist; "
                        "read the addresses from $TRAINJOB_HOSTFILE",
                    )
            for position, container in enumerate(replicas.pod.get("initContainers", [])):
                path = f"{replicas.path}.initContainers[{position}]"
                if any(host.search(holder[key]) for _, holder, key in _texts(container, path)):
                    report.refuse(
                        path,
                        f"names a host of {prefix}, which will not exist. "
                        "If it waits for that host, remove it: every pod waits for the others",
                    )


def _texts(container: dict[str, Any], path: str) -> Iterator[tuple[str, Any, Any]]:
    """Each text's path, its holder, and its key there."""
    for key in ("command", "args"):
        for position, word in enumerate(container.get(key, [])):
            if isinstance(word, str):
                yield f"{path}.{key}[{position}]", container[key], position
    env = container.get("env")
    for entry in env if isinstance(env, list) else []:
        if isinstance(entry, dict) and isinstance(entry.get("value"), str):
            yield f"{path}.env[{entry.get('name')}]", entry, "value"
