"""Lists and watches one kind of object, for as long as anybody cares."""

import asyncio
import contextvars
import math
import random
import time
from collections.abc import Callable
from typing import Protocol

import msgspec

from airflow_provider_trainjobs.backends.kubernetes.api import TRANSPORT_ERRORS, Api, ApiError, Retry
from airflow_provider_trainjobs.backends.kubernetes.resources import list_all
from airflow_provider_trainjobs.backends.views import Resource
from airflow_provider_trainjobs.model.diagnosis import Kind, Trouble

# A healthy watch sends a bookmark every minute.
_SILENCE_SECONDS = 75
_WATCH_SECONDS = (300, 600)


class _HasUid(Protocol):
    @property
    def uid(self) -> str: ...


class _Change(msgspec.Struct):
    type: str
    object: msgspec.Raw


class Informer[T: _HasUid]:
    def __init__(
        self,
        api: Api,
        path: str,
        labels: str,
        view: Callable[[Resource], T | None],
        on_change: Callable[[T, bool], None],
        on_state: Callable[[], None],
    ) -> None:
        """`on_change` gets an object and whether it has gone. `on_state` hears when the attributes below change."""
        self.items: dict[str, T] = {}
        self.synced = False
        self.trouble = ""
        self.refusal: Trouble | None = None  # Set while the list or the watch is refused.
        self._api, self._path, self._labels, self._view = api, path, labels, view
        self._on_change, self._on_state = on_change, on_state
        # An empty context, or its log lines would land in the task log of whichever trigger came first.
        self._task = asyncio.create_task(self._run(), context=contextvars.Context())

    def stop(self) -> None:
        self._task.cancel()

    async def _run(self) -> None:
        version, retry = "", Retry(math.inf)
        while True:
            began = time.monotonic()
            try:
                try:
                    version = await self._watch(version or await self._list())
                    error: Exception | None = None
                except (ApiError, msgspec.DecodeError, *TRANSPORT_ERRORS) as caught:
                    version, error = "", caught
                if time.monotonic() - began > 10:
                    retry = Retry(math.inf)
                if message := retry.count(error or ConnectionResetError("the watch ended early")):
                    self._set_state(message if error else "")
            except Trouble as trouble:
                self._set_state(trouble.diagnosis.summary, None if trouble.kind is Kind.UNREACHABLE else trouble)
                await asyncio.sleep(10)
            except Exception as error:  # a dead informer would leave every job waiting in silence
                self._set_state(f"The watch failed, and starts again: {error!r}")
                version = ""
                await asyncio.sleep(10)
            await retry.pause()

    def _set_state(self, trouble: str, refusal: Trouble | None = None) -> None:
        if (trouble, refusal) != (self.trouble, self.refusal):
            self.trouble, self.refusal = trouble, refusal
            self._on_state()

    async def _list(self) -> str:
        views, version = await list_all(self._api, self._path, self._labels, self._view)
        for uid in self.items.keys() - {view.uid for view in views}:
            self._apply(self.items[uid], gone=True)
        for view in views:
            self._apply(view, gone=False)
        self.synced, self.refusal = True, None
        self._on_state()
        return version

    async def _watch(self, version: str) -> str:
        params = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "labelSelector": self._labels,
            "resourceVersion": version,
            "timeoutSeconds": str(random.randint(*_WATCH_SECONDS)),
        }
        async with self._api.open("GET", self._path, params=params, silence_seconds=_SILENCE_SECONDS) as response:
            self._set_state("")
            pending = b""
            async for chunk in response.content.iter_any():
                *lines, pending = (pending + chunk).split(b"\n")
                for line in filter(None, lines):
                    change = msgspec.json.decode(line, type=_Change)
                    if change.type == "ERROR":
                        raise ApiError(0, bytes(change.object))
                    resource = msgspec.json.decode(change.object, type=Resource)
                    version = resource.metadata.resource_version
                    if change.type != "BOOKMARK" and (view := self._view(resource)):
                        self._apply(view, gone=change.type == "DELETED")
                await asyncio.sleep(0)  # reading buffered data never yields by itself
        return version

    def _apply(self, view: T, *, gone: bool) -> None:
        if gone:
            self.items.pop(view.uid, None)
        elif self.items.get(view.uid) == view:
            return
        else:
            self.items[view.uid] = view
        self._on_change(view, gone)
