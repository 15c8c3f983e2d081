"""The next attempt's objects, copied from the last one's, so that a restart needs nothing from the DAG."""

import json
import re

from airflow_provider_trainjobs.model import identity, record
from airflow_provider_trainjobs.model.merging import patched
from airflow_provider_trainjobs.model.snapshot import JobView
from airflow_provider_trainjobs.render.environment import ATTEMPT_NUMBER
from airflow_provider_trainjobs.render.scheduling import Manifest

_CONTROLLER_LABELS = dict.fromkeys(
    f"{prefix}{name}" for prefix in ("", "batch.kubernetes.io/") for name in ("controller-uid", "job-name")
)


def successor(objects: list[Manifest], leader: JobView, restarts: int, now: float) -> list[Manifest]:
    old, new = (identity.attempt_name(leader.job, leader.attempt + step) for step in (0, 1))
    renamed = json.loads(re.sub(rf"{old}(?!\d)", new, json.dumps(objects)))
    copies = []
    for stored in renamed:
        copy = {key: value for key, value in stored.items() if key != "status"}
        copy["metadata"] = {
            key: value
            for key, value in stored["metadata"].items()
            if key in ("name", "namespace", "labels", "annotations")
        }
        if copy["kind"] == "Job":
            copy = patched(_fresh_job(copy, leader, restarts), record.deadline_patch(leader.deadline, now))
        elif copy["kind"] == "ConfigMap":
            copy = patched(copy, {"data": {record.RESUMED_KEY: None}})
        copies.append(copy)
    return copies


def _fresh_job(job: Manifest, leader: JobView, restarts: int) -> Manifest:
    return patched(
        job,
        {
            "metadata": {
                "labels": {**_CONTROLLER_LABELS, identity.WAITING_LABEL: None},
                "annotations": {record.ENDING: None, record.HELD_UNTIL: None, record.RESTARTS: str(restarts)},
            },
            "spec": {
                "selector": None,
                "parallelism": job["spec"]["completions"],
                "suspend": bool(leader.kueue_queue),
                "template": {
                    "metadata": {"labels": _CONTROLLER_LABELS, "annotations": {ATTEMPT_NUMBER: str(leader.attempt + 1)}}
                },
            },
        },
    )
