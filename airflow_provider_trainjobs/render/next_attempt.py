"""The next attempt's objects, copied from the last one's, so that a restart needs nothing from the DAG."""

import json
import re

from airflow_provider_trainjobs.model import identity, record
from airflow_provider_trainjobs.model.merging import patched
from airflow_provider_trainjobs.model.record import Ending
from airflow_provider_trainjobs.model.snapshot import JobView
from airflow_provider_trainjobs.render.avoidance import avoiding
from airflow_provider_trainjobs.render.environment import ATTEMPT_NUMBER
from airflow_provider_trainjobs.render.job_patches import deadline_patch, reservation_patch
from airflow_provider_trainjobs.render.scheduling import Manifest

_CONTROLLER_LABELS = dict.fromkeys(
    f"{prefix}{name}" for prefix in ("", "batch.kubernetes.io/") for name in ("controller-uid", "job-name")
)
# A queue writes its choice of nodes into these parts of a Job's template, and refuses a copy that has them.
_PLACEMENT = ("nodeSelector", "tolerations", "schedulingGates")
_ORIGINALS_KEY = "templates.json"


def remember(jobs: list[Manifest]) -> Manifest:
    """A patch for the ConfigMap, with what others may change in the Jobs' templates."""
    originals = {
        job["metadata"]["name"]: {
            "metadata": job["spec"]["template"]["metadata"],
            "spec": {key: job["spec"]["template"]["spec"].get(key) for key in _PLACEMENT},
        }
        for job in jobs
    }
    return {"data": {_ORIGINALS_KEY: json.dumps(originals)}}


def next_attempt(objects: list[Manifest], leader: JobView, ending: Ending, now: float) -> list[Manifest]:
    old, new = (identity.attempt_name(leader.job, leader.attempt + step) for step in (0, 1))
    renamed = json.loads(re.sub(rf"{old}(?!\d)", new, json.dumps(objects)))
    config = next(each for each in renamed if (each["kind"], each["metadata"]["name"]) == ("ConfigMap", new))
    originals = json.loads(config["data"][_ORIGINALS_KEY])
    copies: list[Manifest] = []
    for stored in renamed:
        copy = {key: value for key, value in stored.items() if key != "status"}
        copy["metadata"] = {
            key: value
            for key, value in stored["metadata"].items()
            if key in ("name", "namespace", "labels", "annotations")
        }
        if copy["kind"] == "Job":
            bare = patched(copy["spec"]["template"], {"metadata": None, "spec": dict.fromkeys(_PLACEMENT)})
            copy["spec"]["template"] = patched(bare, originals[copy["metadata"]["name"]])
            copy = patched(_fresh_job(copy, leader, ending.restarts or 0), deadline_patch(leader.deadline, now))
            copy = avoiding(copy, ending.avoided, instead_of=leader.avoided)
            if not copies and leader.takes_turns:
                copy = patched(copy, reservation_patch(now))
        elif stored is config:
            copy = patched(copy, {"data": {record.RESUMED_KEY: None}})
        copies.append(copy)
    return copies


def _fresh_job(job: Manifest, leader: JobView, restarts: int) -> Manifest:
    return patched(
        job,
        {
            "metadata": {
                "labels": {**_CONTROLLER_LABELS, identity.WAITING_LABEL: None},
                "annotations": {
                    **dict.fromkeys((record.ENDING, record.HELD_UNTIL, record.SEEN, record.NOTICE)),
                    record.RESTARTS: str(restarts),
                    record.PREVIOUS_ENDING: job["metadata"].get("annotations", {}).get(record.ENDING),
                },
            },
            "spec": {
                "selector": None,
                "parallelism": job["spec"]["completions"],  # Release 0.1.0 set it to 0 to halt a Job.
                "suspend": bool(leader.kueue_queue),
                "template": {"metadata": {"annotations": {ATTEMPT_NUMBER: str(leader.attempt + 1)}}},
            },
        },
    )
