"""Kubernetes' controller for Indexed Jobs. Like the real one, it counts a pod once and then drops its finalizer."""

import itertools
from collections import defaultdict
from dataclasses import dataclass, field

from tests.simulation import clock
from tests.simulation.patches import merge_patch
from tests.simulation.store import condition, has_ended, is_deleted, owner_uids, true_conditions

INDEX = "batch.kubernetes.io/job-completion-index"
_FINALIZER = "batch.kubernetes.io/job-tracking"


@dataclass
class _Count:
    succeeded: set = field(default_factory=set)
    failed: int = 0
    breaks_policy: bool = False


class JobController:
    def __init__(self, store, on_new_pod):
        self._store, self._on_new_pod = store, on_new_pod
        self._counts = defaultdict(_Count)
        self._suffixes = itertools.count(10000)

    def sync(self):
        jobs = self._store.all("jobs")
        for job in jobs:
            self._sync_job(job)
        uids = {job["metadata"]["uid"] for job in jobs}
        for pod in self._store.all("pods"):
            if uids.isdisjoint(owner_uids(pod)):
                self._release(pod)

    def next_deadline(self):
        deadlines = filter(None, map(_deadline, self._store.all("jobs")))
        return min((moment for moment in deadlines if moment > clock.now()), default=None)

    def _sync_job(self, job):
        name, count = job["metadata"]["name"], self._counts[job["metadata"]["uid"]]
        for pod in self._pods_of(job):
            self._count(job, pod, count)
        indexes = ",".join(map(str, sorted(count.succeeded)))
        status = {"completedIndexes": indexes, "succeeded": len(count.succeeded), "failed": count.failed}
        self._store.patch("jobs", name, {"status": status})
        unfinished = [pod for pod in self._pods_of(job) if not has_ended(pod)]
        if end := _end_of(job, count):
            interim, final, reason = end
            for pod in unfinished:
                self._store.delete("pods", _name(pod))
            reached = [interim] if unfinished else [interim, final]
            self._store.set_conditions("jobs", name, *(condition(kind, True, reason) for kind in reached))
        elif job["spec"].get("suspend"):
            self._scale_down(unfinished)
            self._store.set_conditions("jobs", name, condition("Suspended", True, "JobSuspended"))
        else:
            self._start(job)
            self._scale(job, unfinished, count)

    def _count(self, job, pod, count):
        if not pod["metadata"].get("finalizers"):
            return
        policy = job["spec"].get("podFailurePolicy")
        if pod["status"]["phase"] == "Succeeded":  # even if it was deleted first
            count.succeeded.add(_index(pod))
        elif has_ended(pod) or (is_deleted(pod) and not policy):
            action = next((rule["action"] for rule in (policy or {}).get("rules", []) if _applies(rule, pod)), "Count")
            count.failed += action != "Ignore"
            count.breaks_policy |= action == "FailJob"
        else:
            return
        self._release(pod)

    def _start(self, job):
        resumed = "Suspended" in true_conditions(job)
        if resumed:
            self._store.set_conditions("jobs", _name(job), condition("Suspended", False, "JobResumed"))
        if resumed or "startTime" not in job.get("status", {}):
            self._store.patch("jobs", _name(job), {"status": {"startTime": clock.stamp()}})

    def _scale(self, job, unfinished, count):
        spec = job["spec"]
        active = [pod for pod in unfinished if not is_deleted(pod)]
        self._scale_down(active[spec["parallelism"] :])
        # With a failure policy, a pod is replaced only once it has ended.
        occupying = unfinished if "podFailurePolicy" in spec else active
        missing = set(range(spec["completions"])) - count.succeeded - set(map(_index, occupying))
        for index in sorted(missing)[: max(0, spec["parallelism"] - len(occupying))]:
            metadata = {
                "name": f"{_name(job)}-{index}-{next(self._suffixes)}",
                "annotations": {INDEX: str(index)},
                "finalizers": [_FINALIZER],
                "ownerReferences": [{"kind": "Job", "name": _name(job), "uid": job["metadata"]["uid"]}],
            }
            pod = merge_patch(spec["template"], {"kind": "Pod", "metadata": metadata, "status": {"phase": "Pending"}})
            self._on_new_pod(self._store.create("pods", pod))

    def _scale_down(self, pods):
        """These do not count as failures."""
        for pod in pods:
            self._release(pod)
            self._store.delete("pods", _name(pod))

    def _release(self, pod):
        self._store.patch("pods", _name(pod), {"metadata": {"finalizers": None}})

    def _pods_of(self, job):
        return [pod for pod in self._store.all("pods") if job["metadata"]["uid"] in owner_uids(pod)]


def _end_of(job, count):
    """The condition that is set at once, the one that waits for the pods to end, and the reason."""
    spec, conditions = job["spec"], true_conditions(job)
    failure, success = ("FailureTarget", "Failed"), ("SuccessCriteriaMet", "Complete")
    for kinds in (failure, success):
        if kinds[0] in conditions:
            return *kinds, conditions[kinds[0]]["reason"]
    if count.breaks_policy:
        return *failure, "PodFailurePolicy"
    if count.failed > spec.get("backoffLimit", 6):
        return *failure, "BackoffLimitExceeded"
    if (deadline := _deadline(job)) and clock.now() >= deadline:
        return *failure, "DeadlineExceeded"
    rules = spec.get("successPolicy", {}).get("rules", [])
    if any(_indexes(rule["succeededIndexes"]) <= count.succeeded for rule in rules):
        return *success, "SuccessPolicy"
    return (*success, "CompletionsReached") if len(count.succeeded) >= spec["completions"] else None


def _deadline(job):
    limit, started = job["spec"].get("activeDeadlineSeconds"), job.get("status", {}).get("startTime")
    paused = job["spec"].get("suspend") or "Suspended" in true_conditions(job)
    return clock.seconds(started) + limit if limit and started and not paused else None


def _applies(rule, pod):
    if "onPodConditions" in rule:
        return any(each["type"] in true_conditions(pod) for each in rule["onPodConditions"])
    wanted = rule["onExitCodes"]
    states = (each["state"] for each in pod["status"].get("containerStatuses", []))
    codes = filter(None, (state.get("terminated", {}).get("exitCode") for state in states))
    return any((code in wanted["values"]) == (wanted["operator"] == "In") for code in codes)


def _indexes(text):
    spans = (span.split("-") for span in text.split(","))
    return {index for span in spans for index in range(int(span[0]), int(span[-1]) + 1)}


def _index(pod):
    return int(pod["metadata"]["annotations"][INDEX])


def _name(stored):
    return stored["metadata"]["name"]
