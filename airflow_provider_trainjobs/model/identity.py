"""Whose job this is, and the names and labels that follow from that."""

import hashlib
import json
import re

from msgspec import Struct

PREFIX = "trainjobs/"
MANAGED_BY = {"app.kubernetes.io/managed-by": "airflow-provider-trainjobs"}
INSTALLATION_LABEL = PREFIX + "installation"
TASK_LABEL = PREFIX + "task"
JOB_LABEL = PREFIX + "job"
ATTEMPT_LABEL = PREFIX + "attempt"
FIRST_RANK_LABEL = PREFIX + "first-rank"
WAITING_LABEL = PREFIX + "waiting"

DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")  # a namespace, or a job's name

# With the hash, attempt, role and index, a host name must fit 63 characters.
_SLUG_LENGTH = 26


def digest(*parts: object, length: int = 20) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:length]


class Owner(Struct, frozen=True, omit_defaults=True):
    """One execution of a task, over all its retries."""

    installation: str
    dag_id: str
    task_id: str
    run_id: str
    map_index: int = -1
    loop_pass: str = ""
    generation: int = 0  # changes when the task is cleared

    @property
    def task_key(self) -> str:
        return digest(self.installation, self.dag_id, self.task_id, self.run_id, self.map_index, self.loop_pass)

    @property
    def run_key(self) -> str:
        return digest(self.task_key, self.generation)

    @property
    def labels(self) -> dict[str, str]:
        return {**MANAGED_BY, INSTALLATION_LABEL: digest(self.installation), TASK_LABEL: self.task_key}

    def job_name(self, try_number: int) -> str:
        dag = _slug(self.dag_id)
        task = _slug(self.task_id)[: max(_SLUG_LENGTH // 2, _SLUG_LENGTH - len(dag) - 1)]
        slug = _slug(f"{dag[: _SLUG_LENGTH - len(task) - 1]}-{task}")
        if not slug[:1].isalpha():
            slug = _slug(f"job-{slug}"[:_SLUG_LENGTH])
        return f"{slug}-{digest(self.run_key, try_number, length=10)}"


def attempt_name(job: str, attempt: int) -> str:
    """Each attempt has names of its own, so that no cached DNS answer or stray rank carries over."""
    return f"{job}-a{attempt}"


def job_of_pod(name: str) -> str:
    """Empty for a pod that is not a job's."""
    match = re.match(r"(.*-[0-9a-f]{10})-a\d+-", name)
    return match[1] if match else ""


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")
