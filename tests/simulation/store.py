"""The objects of one namespace and the history of their changes. A stored object is replaced, never changed."""

import itertools
from typing import NamedTuple

from tests.simulation import clock
from tests.simulation.patches import merge_patch


class Change(NamedTuple):
    plural: str
    old: dict | None
    new: dict
    removed: bool


class Store:
    def __init__(self, changes):
        self.objects = {}  # by plural and name
        self.history = []  # the change at index n made resourceVersion n + 1
        self._changes = changes
        self._uids = itertools.count(1)

    @property
    def version(self):
        return len(self.history)

    def get(self, plural, name):
        return self.objects.get((plural, name))

    def all(self, plural):
        return [stored for (kind, _), stored in self.objects.items() if kind == plural]

    def create(self, plural, manifest):
        identity = {"uid": f"uid-{next(self._uids)}", "creationTimestamp": clock.stamp()}
        return self.put(plural, merge_patch(manifest, {"metadata": identity}))

    def patch(self, plural, name, patch):
        if stored := self.get(plural, name):
            self.put(plural, merge_patch(stored, patch))

    def put(self, plural, new):
        metadata = new["metadata"]
        if new == self.get(plural, metadata["name"]):
            return new
        removed = metadata.get("deletionGracePeriodSeconds") == 0 and not metadata.get("finalizers")
        return self._record(plural, new, removed)

    def delete(self, plural, name, grace_seconds=None):
        """A pod that may be running stays until its kubelet deletes it again, with no grace."""
        if not (stored := self.get(plural, name)):
            return
        if plural != "pods" and not stored["metadata"].get("finalizers"):
            self._record(plural, stored, removed=True)
            return
        if plural != "pods" or not stored["spec"].get("nodeName") or has_ended(stored):
            grace_seconds = 0
        elif grace_seconds is None:
            grace_seconds = stored["spec"].get("terminationGracePeriodSeconds", 30)
        metadata, asked_at = stored["metadata"], clock.now()
        if is_deleted(stored):
            grace_seconds = min(grace_seconds, metadata["deletionGracePeriodSeconds"])
            asked_at = clock.seconds(metadata["deletionTimestamp"]) - metadata["deletionGracePeriodSeconds"]
        due = {"deletionTimestamp": clock.stamp(asked_at + grace_seconds), "deletionGracePeriodSeconds": grace_seconds}
        self.patch(plural, name, {"metadata": due})

    def set_conditions(self, plural, name, *conditions):
        """Each keeps its transition time for as long as its status stays the same."""
        if stored := self.get(plural, name):
            self.patch(plural, name, {"status": {"conditions": with_conditions(stored, conditions)}})

    def _record(self, plural, new, removed):
        key = (plural, new["metadata"]["name"])
        new = merge_patch(new, {"metadata": {"resourceVersion": str(self.version + 1)}})
        self.history.append(Change(plural, self.objects.get(key), new, removed))
        self.objects[key] = new
        if removed:
            del self.objects[key]
        self._changes.announce()
        return new


def condition(kind, status, reason="", message=""):
    return {"type": kind, "status": str(bool(status)), "reason": reason, "message": message}


def with_conditions(stored, conditions):
    by_type = {each["type"]: each for each in stored.get("status", {}).get("conditions", [])}
    for new in conditions:
        if by_type.get(new["type"], {}).get("status") != new["status"]:
            by_type[new["type"]] = {**new, "lastTransitionTime": clock.stamp()}
    return list(by_type.values())


def true_conditions(stored):
    return {each["type"]: each for each in stored.get("status", {}).get("conditions", []) if each["status"] == "True"}


def is_deleted(stored):
    return "deletionTimestamp" in stored["metadata"]


def has_ended(pod):
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def owner_uids(stored):
    return [owner["uid"] for owner in stored["metadata"].get("ownerReferences", [])]


def matches(stored, selector):
    labels = stored["metadata"].get("labels", {})
    for term in filter(None, selector.split(",")):
        key, equals, value = term.removeprefix("!").partition("=")
        if "!" in key or "(" in term:
            raise NotImplementedError(f"the label selector {term}")
        if (key in labels and not (equals and labels[key] != value)) == term.startswith("!"):
            return False
    return True
