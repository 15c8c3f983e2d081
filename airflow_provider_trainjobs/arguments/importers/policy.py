"""What all the kinds have in common: an object's metadata, and the rules for running it."""

from typing import Any

from airflow_provider_trainjobs.arguments.importers.fields import Fields
from airflow_provider_trainjobs.arguments.importers.imported import Imported
from airflow_provider_trainjobs.model.record import KUEUE_QUEUE_LABEL

RESTARTS = "a crash fails the task, whose `retries` apply; after a disruption the whole job restarts (max_restarts)"
_CLEAN_UP = "a job is removed when its task ends; keep_failed_for keeps a failed one"
_STORED = "it describes the object that the cluster stored"
_STORED_FIELDS = (
    *("uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp", "selfLink"),
    *("deletionGracePeriodSeconds", "managedFields", "ownerReferences", "finalizers"),
)
_STORED_KEYS = (
    *("controller-uid", "job-name", "batch.kubernetes.io/controller-uid", "batch.kubernetes.io/job-name"),
    *("batch.kubernetes.io/job-tracking", "kubectl.kubernetes.io/last-applied-configuration"),
)


def read_marks(metadata: Fields) -> dict[str, Any]:
    """Labels and annotations, without what the cluster added."""
    for key in _STORED_FIELDS:
        metadata.no_effect(key, _STORED)
    for key in ("name", "generateName"):
        metadata.no_effect(key, "objects are named after the task")
    marks = {}
    for kind in ("labels", "annotations"):
        table = metadata.child(kind)
        for key in _STORED_KEYS:
            table.no_effect(key, _STORED)
        table.no_effect("kubectl.kubernetes.io/default-container", "the training container is the default")
        if values := table.rest():
            marks[kind] = values
    return marks


def read_metadata(document: Fields, job: Imported) -> None:
    document.no_effect("status", _STORED, unless=({},))
    metadata = document.child("metadata")
    if name := metadata.get("name", str):
        job.name = name
        metadata.note("name", "has no effect: objects are named after the task")
    job.arguments |= {"namespace": metadata.get("namespace", str) or None, **read_marks(metadata)}
    job.arguments["kueue_queue"] = job.arguments.get("labels", {}).pop(KUEUE_QUEUE_LABEL, None)


def read_run_policy(spec: Fields, job: Imported) -> None:
    """These fields have moved between `spec` and `spec.runPolicy` from version to version, so both are read."""
    for policy in (spec.child("runPolicy"), spec):
        policy.no_effect("cleanPodPolicy", _CLEAN_UP)
        policy.no_effect("ttlSecondsAfterFinished", _CLEAN_UP)
        policy.no_effect("backoffLimit", RESTARTS, unless=(0,))
        policy.no_effect("managedBy", "the task manages the job")
        policy.no_effect("suspend", "the job starts when its task runs and its queue admits it", unless=(False,))
        if seconds := policy.count("activeDeadlineSeconds"):
            job.deadline_seconds = min(seconds, job.deadline_seconds or seconds)
        scheduling = policy.child("schedulingPolicy")
        for key in ("minAvailable", "minResources", "scheduleTimeoutSeconds"):
            scheduling.no_effect(key, "the job waits for all its pods; see placement_timeout and startup_timeout")
        if queue := scheduling.get("queue", str):
            job.arguments["volcano_queue"] = queue
        if priority := scheduling.get("priorityClass", str):
            job.arguments["priority_class_name"] = priority
