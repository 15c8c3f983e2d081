"""All that is replaced in the package: the HTTP session, the credentials, the time and the random numbers."""

import asyncio
import json
import sys
import time
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from random import Random
from types import SimpleNamespace
from unittest.mock import patch
from urllib.parse import urlsplit

import aiohttp

from airflow_provider_trainjobs.backends.kubernetes import credentials
from tests.simulation import clock

NAMESPACE = "simulated"
_PACKAGE = "airflow_provider_trainjobs"


@dataclass
class Request:
    client: str  # the context of the connection, which tells one process from another
    method: str
    path: str
    params: dict
    headers: dict
    body: object


@dataclass
class Reply:
    status: int = 200
    body: object = None  # JSON data, or bytes
    headers: dict = field(default_factory=dict)
    stream: object = None  # an asynchronous generator of bytes


def refusal(code, reason="", message="", **headers):
    return Reply(code, {"kind": "Status", "code": code, "reason": reason, "message": message or reason}, headers)


@contextmanager
def installed(answer, seed=0):
    """Sends the package's requests to the coroutine function `answer`, which takes a Request and gives a Reply."""
    import_module(f"{_PACKAGE}.backends.kubernetes.backend")  # the package would load it too late to be patched
    replacements = {
        "time": (time, SimpleNamespace(time=clock.now, monotonic=clock.elapsed)),
        "random": (sys.modules["random"], Random(seed)),
    }
    modules = [module for name, module in sys.modules.items() if name.startswith(_PACKAGE)]
    with ExitStack() as patches:
        for module in modules:
            for name, (real, virtual) in replacements.items():
                if vars(module).get(name) is real:
                    patches.enter_context(patch.object(module, name, virtual))
        patches.enter_context(patch.object(credentials, "load", credentials_for))
        patches.enter_context(patch.object(aiohttp, "TCPConnector", lambda **_: None))
        patches.enter_context(patch.object(aiohttp, "ClientSession", lambda **_: _Session(answer)))
        yield


def credentials_for(cluster, authorization=None):
    return credentials.Credentials(
        host=f"https://{cluster.context}.invalid",
        namespace=NAMESPACE,
        tls=None,
        tls_server_name=None,
        proxy=None,
        authorization=authorization,
    )


class _Session:
    def __init__(self, answer):
        self._answer = answer

    @asynccontextmanager
    async def request(self, method, url, *, headers, timeout, params=None, data=None, **_):
        address = urlsplit(url)
        client = address.netloc.removesuffix(".invalid")
        request = Request(client, method, address.path, dict(params or {}), headers, data and json.loads(data))
        async with asyncio.timeout(timeout.sock_read):
            reply = await self._answer(request)
        yield _Response(reply, timeout.sock_read)

    async def close(self):
        pass


class _Response:
    def __init__(self, reply, silence_seconds):
        self.status, self.headers, self.content = reply.status, reply.headers, self
        self._reply, self._silence_seconds = reply, silence_seconds

    async def read(self):
        return b"".join([chunk async for chunk in self.iter_any()])

    async def iter_any(self):
        body, stream = self._reply.body, self._reply.stream
        if stream is None:
            yield body if isinstance(body, bytes) else json.dumps(body).encode()
            return
        while True:
            async with asyncio.timeout(self._silence_seconds):
                chunk = await anext(stream, None)
            if chunk is None:
                return
            yield chunk
