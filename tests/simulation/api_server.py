"""The API server's verbs, for objects of any kind."""

import asyncio
import json
import re

from tests.simulation import clock
from tests.simulation.boundary import Reply, refusal
from tests.simulation.patches import PatchError, json_patch, merge_patch
from tests.simulation.store import matches, owner_uids

_PATH = re.compile(r"/apis?/.+/namespaces/[^/]+/(?P<plural>\w+)(?:/(?P<name>[^/]+))?(?P<log>/log)?")
_BOOKMARK_SECONDS = 60
_KUBELET_DIAL_SECONDS = 30


class ApiServer:
    def __init__(self, cluster):
        self._cluster, self._store = cluster, cluster.store
        self.patch_refusal_code = None  # set while an admission policy refuses every patch

    async def answer(self, request):
        plural, name, log = _PATH.fullmatch(request.path).groups()
        if "fieldSelector" in request.params:
            raise NotImplementedError("field selectors")
        if request.method == "POST":
            return self._create(plural, request.body)
        if request.method == "GET" and not name:
            return self._list(plural, request.params)
        if request.method not in ("GET", "PATCH", "DELETE") or not name:
            raise NotImplementedError(f"{request.method} {request.path}")
        if not (stored := self._store.get(plural, name)):
            return refusal(404, "NotFound", f'{plural} "{name}" not found')
        if log:
            return await self._log(name, request.params)
        if request.method == "PATCH":
            return self._patch(plural, stored, request)
        if request.method == "DELETE":
            return self._delete(plural, stored, request.body or {})
        return Reply(body=stored)

    def _create(self, plural, manifest):
        name = manifest["metadata"]["name"]
        if self._store.get(plural, name):
            return refusal(409, "AlreadyExists", f'{plural} "{name}" already exists')
        stored = self._store.create(plural, merge_patch({}, {**manifest, "status": None}))
        self._cluster.ledger.note_write(plural, None, stored)
        return Reply(201, stored)

    def _list(self, plural, params):
        selector = params.get("labelSelector", "")
        if params.get("watch") == "true":
            ends_at = clock.now() + int(params.get("timeoutSeconds", 1800))
            return Reply(stream=self._watch(plural, selector, int(params["resourceVersion"]), ends_at))
        items = [stored for stored in self._store.all(plural) if matches(stored, selector)]
        return Reply(body={"metadata": {"resourceVersion": str(self._store.version)}, "items": items})

    async def _watch(self, plural, selector, version, ends_at):
        bookmark_at = clock.now() + _BOOKMARK_SECONDS

        def has_news():
            return self._store.version > version

        while clock.now() < ends_at:
            if not await self._cluster.changes.until(has_news, bookmark_at - clock.now()):
                bookmark_at = clock.now() + _BOOKMARK_SECONDS
                yield watch_line("BOOKMARK", {"metadata": {"resourceVersion": str(version)}})
                continue
            change = self._store.history[version]
            version += 1
            if change.plural == plural:
                before = change.old is not None and matches(change.old, selector)
                after = not change.removed and matches(change.new, selector)
                if before or after:
                    yield watch_line("DELETED" if not after else "MODIFIED" if before else "ADDED", change.new)

    def _patch(self, plural, stored, request):
        form = request.headers["Content-Type"]
        apply = {"application/merge-patch+json": merge_patch, "application/json-patch+json": json_patch}.get(form)
        if not apply:
            raise NotImplementedError(f"patches of type {form}")
        try:
            new = apply(stored, request.body)
        except PatchError:
            return refusal(422, "Invalid", "the server rejected our request due to an error in our request")
        if new["metadata"]["resourceVersion"] != stored["metadata"]["resourceVersion"]:
            return refusal(409, "Conflict", "the object has been modified; please apply your changes to the latest")
        if new["metadata"]["uid"] != stored["metadata"]["uid"]:
            return refusal(422, "Invalid", "metadata.uid: Invalid value: field is immutable")
        if code := self.patch_refusal_code:
            message = "ValidatingAdmissionPolicy 'freeze' with binding 'freeze' denied request: no changes now"
            return refusal(code, "Forbidden" if code == 403 else "Invalid", message)
        self._cluster.ledger.note_write(plural, stored, new)
        return Reply(body=self._store.put(plural, new))

    def _delete(self, plural, stored, options):
        metadata = stored["metadata"]
        for key, expected in options.get("preconditions", {}).items():
            if expected is not None and expected != metadata[key]:
                return refusal(409, "Conflict", f"Precondition failed: {key} in precondition: {expected}")
        policy = options.get("propagationPolicy", "Orphan" if plural == "jobs" else "Background")
        if policy == "Foreground":
            raise NotImplementedError("foreground deletion")
        if policy == "Orphan":
            self._orphan_dependents(metadata["uid"])
        self._cluster.ledger.note_write(plural, stored, None)
        self._store.delete(plural, metadata["name"], options.get("gracePeriodSeconds"))
        return Reply(body=stored)

    def _orphan_dependents(self, uid):
        for (plural, name), stored in list(self._store.objects.items()):
            if uid in owner_uids(stored):
                others = [owner for owner in stored["metadata"]["ownerReferences"] if owner["uid"] != uid]
                self._store.patch(plural, name, {"metadata": {"ownerReferences": others or None}})

    async def _log(self, name, params):
        node = self._cluster.nodes[name]
        if node.lost:
            await asyncio.sleep(_KUBELET_DIAL_SECONDS)
            return refusal(500, "InternalError", "dial tcp: i/o timeout")
        if not (container := node.containers.get(params["container"])):
            return refusal(400, "BadRequest", f'container "{params["container"]}" is waiting to start')
        return Reply(stream=self._log_lines(node, container, params))

    async def _log_lines(self, node, container, params):
        since = clock.seconds(params["sinceTime"]) if "sinceTime" in params else 0
        position = max(0, len(container.log) - int(params.get("tailLines", len(container.log))))

        def has_news():
            return not node.lost and (container.has_exited or len(container.log) > position)

        while True:
            lines, complete = container.log[position:], container.has_exited
            for moment, text in lines:
                position += 1
                prefix = f"{clock.log_stamp(moment, position)} " if params.get("timestamps") == "true" else ""
                if moment >= since:
                    yield f"{prefix}{text}\n".encode()
            if complete or params.get("follow") != "true":
                return
            await self._cluster.changes.until(has_news)


def watch_line(kind, content):
    return json.dumps({"type": kind, "object": content}).encode() + b"\n"
