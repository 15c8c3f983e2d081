"""Paths of the kinds in use, and listing them."""

import asyncio
from collections.abc import Callable, Mapping

import msgspec

from airflow_provider_trainjobs.backends.kubernetes.api import Api, ApiError
from airflow_provider_trainjobs.backends.views import Json, Metadata, Resource

JOB = ("batch/v1", "Job")
POD = ("v1", "Pod")
EVENT = ("v1", "Event")
QUOTA = ("v1", "ResourceQuota")
SECRET = ("v1", "Secret")
CONFIG_MAP = ("v1", "ConfigMap")
NETWORK_POLICY = ("networking.k8s.io/v1", "NetworkPolicy")
ROLE = ("rbac.authorization.k8s.io/v1", "Role")
METADATA_ONLY = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1"
_PAGE_SIZE = 250  # small enough to decode without holding up the event loop


class _Page(Json):
    metadata: Metadata
    items: list[Resource] | None = None


def path_of(kind: tuple[str, str], namespace: str, name: str = "") -> str:
    version, singular = kind
    plural = f"{singular.lower().removesuffix('y')}{'ies' if singular.endswith('y') else 's'}"
    return f"/{'api' if version == 'v1' else 'apis'}/{version}/namespaces/{namespace}/{plural}/{name}".rstrip("/")


def selector(labels: Mapping[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in labels.items())


async def list_all[T](
    api: Api, path: str, labels: str, view: Callable[[Resource], T | None], *, metadata_only: bool = False
) -> tuple[list[T], str]:
    """The objects, and the version to watch from."""
    views: list[T] = []
    params = {"labelSelector": labels, "limit": str(_PAGE_SIZE), "continue": ""}
    headers = {"Accept": METADATA_ONLY.format("List")} if metadata_only else None
    expect = (410, 404) if "/podgroups" in path else (410,)  # a kind that the cluster need not have
    while True:
        try:
            body = await api.request("GET", path, params=params, headers=headers, expect=expect)
        except ApiError as error:
            if error.code == 404:
                return [], ""
            # The pages expired.
            views, params["continue"] = [], ""
            await asyncio.sleep(0.5)
            continue
        page = msgspec.json.decode(body, type=_Page)
        views += filter(None, map(view, page.items or ()))
        if not page.metadata.next_page:
            return views, page.metadata.resource_version
        params["continue"] = page.metadata.next_page
