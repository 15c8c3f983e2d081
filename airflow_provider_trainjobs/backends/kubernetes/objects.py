"""Changes to objects. A name is never taken for identity: labels and UIDs are checked first."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from airflow_provider_trainjobs.backends.base import Manifest
from airflow_provider_trainjobs.backends.concurrency import together
from airflow_provider_trainjobs.backends.kubernetes import resources
from airflow_provider_trainjobs.backends.kubernetes.api import Api, ApiError
from airflow_provider_trainjobs.backends.views import Metadata, Object
from airflow_provider_trainjobs.model import identity, record
from airflow_provider_trainjobs.model.diagnosis import Kind, Problem, Trouble
from airflow_provider_trainjobs.model.snapshot import JobView

_ACCEPT_METADATA = {"Accept": resources.METADATA_ONLY.format("")}
_JOB_LABEL_PATH = f"/metadata/labels/{identity.JOB_LABEL.replace('/', '~1')}"
_OWNED_KINDS = (
    resources.POD,
    resources.CONFIG_MAP,
    ("v1", "Service"),
    ("policy/v1", "PodDisruptionBudget"),
    ("networking.k8s.io/v1", "NetworkPolicy"),
    ("v1", "ServiceAccount"),
    resources.ROLE,
    ("rbac.authorization.k8s.io/v1", "RoleBinding"),
    ("scheduling.volcano.sh/v1beta1", "PodGroup"),
    ("scheduling.x-k8s.io/v1alpha1", "PodGroup"),
)
# An administrator may delete these from a running job, as to let a drain through. A restart does without them.
_DISPENSABLE_KINDS = {"PodDisruptionBudget", "NetworkPolicy"}
# A RoleBinding is checked against its Role. No pod starts without the ConfigMap, so none starts in a half-made set.
_STAGES = {"RoleBinding": 1, "ConfigMap": 2}


def _is_handed_on(manifest: Manifest, attempt: str) -> bool:
    return record.is_handed_on(manifest["kind"], manifest["metadata"]["name"], attempt)


class Objects:
    def __init__(self, api: Api, namespace: str) -> None:
        self._api, self._namespace = api, namespace

    async def create_family(self, objects: Sequence[Manifest], replacing: JobView | None) -> None:
        leader, *owned = objects
        creation = asyncio.ensure_future(self._create(leader))
        try:
            uid = (await asyncio.shield(creation)).uid
        finally:
            # When cancelled, let a request under way land, so that the clean-up that follows can see the Job.
            await asyncio.wait([creation], timeout=3)
            creation.cancel()
        name = leader["metadata"]["name"]
        if replacing and await self._read(resources.JOB, replacing.name) is None:
            # Whoever replaces a Job completes the new set first, so a lone Job is one that this call has brought back.
            if await self._read(resources.CONFIG_MAP, name) is None:
                await self.delete(resources.JOB, name, uid)
            return
        owners = [{"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid}]
        owned = [{**each, "metadata": {**each["metadata"], "ownerReferences": owners}} for each in owned]
        for stage in (0, *_STAGES.values()):
            await together(
                self._create(each, exists=bool(replacing) and _is_handed_on(each, name))
                for each in owned
                if (0 if _is_handed_on(each, name) else _STAGES.get(each["kind"], 0)) == stage
            )

    async def read_family(self, leader: JobView) -> list[Manifest] | None:
        async def read(version: str, kind: str, name: str) -> Manifest | None:
            if not record.is_handed_on(kind, name, leader.name):
                return await self._read((version, kind), name)
            metadata = {"name": name, "labels": {identity.JOB_LABEL: leader.job}}
            return {"apiVersion": version, "kind": kind, "metadata": metadata}

        owned = leader.record.objects if leader.record else ()
        wanted = [(*resources.JOB, leader.name), *owned]
        found = await together(read(*each) for each in wanted)
        missing = {kind for (_, kind, _), stored in zip(wanted, found, strict=True) if stored is None}
        return list(filter(None, found)) if missing <= _DISPENSABLE_KINDS else None

    async def patch(self, kind: tuple[str, str], name: str, patch: Manifest, uid: str = "", version: str = "") -> bool:
        """False if the object has gone, or is no longer at `version`."""
        guards = {key: value for key, value in (("uid", uid), ("resourceVersion", version)) if value}
        body = {**patch, "metadata": {**patch.get("metadata", {}), **guards}}
        headers = {**_ACCEPT_METADATA, "Content-Type": "application/merge-patch+json"}
        try:
            expect = (404, 422, 409) if version else (404, 422)
            await self._api.request("PATCH", self._path(kind, name), body, headers=headers, expect=expect)
        except ApiError as error:
            if error.code == 422 and "metadata.uid" not in error.message:
                raise error.trouble() from None
            return False
        return True

    async def delete(self, kind: tuple[str, str], name: str, uid: str, version: str = "") -> bool:
        """False if the object under that name is another by now, or has changed."""
        # Without a policy, deleting a Job leaves its pods running.
        options = {"propagationPolicy": "Background", "preconditions": {"uid": uid, "resourceVersion": version or None}}
        try:
            await self._api.request("DELETE", self._path(kind, name), options, expect=(404, 409))
        except ApiError as error:
            return error.code == 404
        return True

    async def orphans(self, labels: Mapping[str, str]) -> list[tuple[tuple[str, str], Metadata]]:
        selector = f"{resources.selector({**identity.MANAGED_BY, **labels})},{identity.JOB_LABEL}"

        async def of_kind(kind: tuple[str, str]) -> list[tuple[tuple[str, str], Metadata]]:
            try:
                found, _ = await resources.list_all(
                    self._api, self._path(kind), selector, lambda each: each.metadata, metadata_only=True
                )
            except Trouble as trouble:
                if trouble.kind is Kind.FORBIDDEN:  # then none of that kind was ever created
                    return []
                raise
            return [(kind, meta) for meta in found if not meta.owner_references]

        return [orphan for found in await together(map(of_kind, _OWNED_KINDS)) for orphan in found]

    async def own_secret(self, job: str) -> Metadata | None:
        return await self._claim(resources.SECRET, job, job, [])

    async def own_secret_data(self, job: str) -> Mapping[str, str]:
        try:
            body = await self._patch_own(resources.SECRET, job, job, [], {})
        except ApiError:
            return {}
        return msgspec.json.decode(body, type=Manifest).get("data") or {}

    async def _read(self, kind: tuple[str, str], name: str) -> Manifest | None:
        try:
            return msgspec.json.decode(
                await self._api.request("GET", self._path(kind, name), expect=(404,)), type=Manifest
            )
        except ApiError:
            return None

    async def _create(self, manifest: Manifest, *, exists: bool = False) -> Metadata:
        kind, metadata = (manifest["apiVersion"], manifest["kind"]), manifest["metadata"]
        if not exists:
            try:
                params = {"fieldValidation": "Strict"}  # a misspelt field in pod_patch must not vanish
                body = await self._api.request(
                    "POST", self._path(kind), manifest, params=params, headers=_ACCEPT_METADATA, expect=(404, 409)
                )
                return msgspec.json.decode(body, type=Object).metadata
            except ApiError as error:
                if error.code == 404:
                    lacking = error.message if "namespaces" in error.message else f"it has no {kind[1]} in {kind[0]}"
                    raise Problem(Kind.INVALID, f"The cluster refused the job: {lacking}.") from None
        owners = metadata.get("ownerReferences")
        changes = [{"op": "add", "path": "/metadata/ownerReferences", "value": owners}] if owners else []
        if owners and exists:  # Added to the others, so that a late watcher cannot take it from a later attempt.
            changes = [{"op": "add", "path": "/metadata/ownerReferences/-", "value": owners[0]}]
        try:
            claimed = await self._claim(kind, metadata["name"], metadata["labels"][identity.JOB_LABEL], changes)
        except ApiError:
            summary = f"{kind[1]} {metadata['name']} exists already and belongs to someone else. It was left untouched."
            raise Problem(Kind.NAME_TAKEN, summary, remedy="each try has names of its own, so try again.") from None
        except Trouble as trouble:
            if trouble.kind is not Kind.REFUSED:
                raise
            # It is the patch that was refused, and not the object, which exists.
            raise Trouble(Kind.UNREACHABLE, trouble.line) from None
        if claimed is None:
            raise Problem(Kind.LOST, f"its {kind[1]} {metadata['name']} was deleted from the cluster.")
        return claimed

    async def _claim(self, kind: tuple[str, str], name: str, job: str, changes: list[Any]) -> Metadata | None:
        """None if the object has gone. Raises ApiError if it is not the job's."""
        try:
            body = await self._patch_own(kind, name, job, changes, _ACCEPT_METADATA)
        except ApiError as error:
            if error.code == 404:
                return None
            raise
        return msgspec.json.decode(body, type=Object).metadata

    async def _patch_own(
        self, kind: tuple[str, str], name: str, job: str, changes: list[Any], accept: Mapping[str, str]
    ) -> bytes:
        """The server itself tests the label, so nobody else's object is changed or sent back."""
        patch = [{"op": "test", "path": _JOB_LABEL_PATH, "value": job}, *changes]
        headers = {**accept, "Content-Type": "application/json-patch+json"}
        return await self._api.request("PATCH", self._path(kind, name), patch, headers=headers, expect=(404, 422))

    def _path(self, kind: tuple[str, str], name: str = "") -> str:
        return resources.path_of(kind, self._namespace, name)
