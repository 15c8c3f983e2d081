"""The changes to a Job that are made both when it is rendered and while it exists."""

import math

from airflow_provider_trainjobs.model import identity, record
from airflow_provider_trainjobs.model.merging import patched
from airflow_provider_trainjobs.render.scheduling import Manifest


def deadline_patch(deadline: float | None, started_at: float) -> Manifest:
    """The cluster counts from a Job's start, so the moment itself is kept for restarts and retries."""
    seconds = max(record.HALTED_DEADLINE_SECONDS + 1, math.ceil(deadline - started_at)) if deadline else None
    return {
        "metadata": {"annotations": {record.DEADLINE: str(deadline) if deadline else None}},
        "spec": {"activeDeadlineSeconds": seconds},
    }


def hold_patch(until: float) -> Manifest:
    marks = {"labels": {identity.WAITING_LABEL: "true"}, "annotations": {record.HELD_UNTIL: str(until)}}
    return {"metadata": marks, "spec": {"suspend": True}}


def with_jobs_patched(objects: list[Manifest], patch: Manifest) -> list[Manifest]:
    return [patched(each, patch) if each["kind"] == "Job" else each for each in objects]


def reservation_patch(pods_end_by: float) -> Manifest:
    """Puts a restarting job at the head of the line, for a limited time because its watcher may go away."""
    until = f"{pods_end_by + record.RESERVED_SECONDS:.0f}"
    return {"metadata": {"labels": {identity.WAITING_LABEL: "true"}, "annotations": {record.RESERVED_UNTIL: until}}}
