"""A proxy on loopback in front of the API server that injects faults. It does not pass `exec`.

Rules match by `method`, by a regular expression searched in the path with its query, and by `times`
(None: until the rule is removed). The first matching fault applies; callbacks apply besides.
"""

import asyncio
import base64
import contextlib
import ipaddress
import json
import re
import ssl
import threading
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from pathlib import Path

import aiohttp
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from yarl import URL

from tests.harness.namespace import write_kubeconfig

WATCH = r"[?&]watch=(true|True|1)"
FOLLOW = r"[?&]follow=(true|True|1)"
REASONS = {410: "Expired", 500: "InternalError", 504: "Timeout"}


@dataclass
class Request:
    method: str
    path: str
    body: bytes
    token: str
    time: float
    status: int | None = None
    fault: str | None = None


@dataclass
class Rule:
    action: str
    options: dict
    method: str | None
    path: str
    times: int | None
    hits: int = 0

    def take(self, request):
        if self.times is not None and self.hits >= self.times:
            return False
        matches = self.method in (None, request.method) and bool(re.search(self.path, request.path))
        self.hits += matches
        return matches

    def remove(self):
        self.times = 0


def _status(code, reason=None, message="injected by the test proxy"):
    reason = reason or REASONS.get(code) or HTTPStatus(code).phrase.replace(" ", "")
    fields = {"status": "Failure", "code": code, "reason": reason, "message": message}
    return {"kind": "Status", "apiVersion": "v1", "metadata": {}, **fields}


def _self_signed():
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "test-proxy")])
    now = datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(hours=1), now + timedelta(days=1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(pem), private


class Proxy:
    def __init__(self, namespace, folder):
        self.namespace = namespace
        self.conn_id = f"{namespace.conn_id}_proxy"
        self.requests = []
        # When this is a set, other tokens get 401, and these stand for the namespace's real one.
        self.accepted_tokens = None
        self._folder = Path(folder)
        self._rules = []
        self._open = {}

    def answer(self, status, method=None, path="", times=1, *, retry_after=None, **fields):
        """Answer with a Status, which may have a `reason` and a `message`, without forwarding."""
        headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
        return self._add("answer", method, path, times, body=_status(status, **fields), headers=headers)

    def expire_watch(self, path="", times=1):
        """Answer new watches with 200 and an ERROR event of code 410, as the API server does."""
        return self._add("expire", "GET", f"(?=.*{WATCH}).*(?:{path})", times)

    def silence(self, method=None, path="", times=None):
        """Answer nothing, and stall open streams. Removing the rule resets the connections that it held."""
        return self._add("silence", method, path, times)

    def drop_reply(self, method=None, path="", times=1):
        """Forward the request, then reset the connection."""
        return self._add("drop", method, path, times)

    def cut_after(self, size, method=None, path="", times=1):
        """Reset the connection after `size` bytes of the reply's body."""
        return self._add("cut", method, path, times, size=size)

    def after(self, callback, method=None, path="", times=1):
        """Call `callback(request)` once the API server has answered, before the client hears of it."""
        return self._add("callback", method, path, times, callback=callback)

    def cut_streams(self, path=""):
        """Reset the matching connections that are open now, and return how many there were."""

        async def cut():
            transports = [t for t, request in self._open.items() if re.search(path, request.path)]
            for transport in transports:
                transport.abort()
            return len(transports)

        return self._call(cut())

    def heal(self):
        for rule in self._rules:
            rule.remove()

    def seen(self, method=None, path=""):
        return [r for r in list(self.requests) if method in (None, r.method) and re.search(path, r.path)]

    def kubeconfig_for(self, user, name="custom"):
        """Write a kubeconfig with another `user` entry, such as an exec plugin."""
        path = self._folder / f"{self.conn_id}-{name}.kubeconfig"
        return write_kubeconfig(path, self._endpoint, user, self.namespace.name)

    @property
    def connection(self):
        extra = {"kube_config_path": str(self.kubeconfig), "namespace": self.namespace.name}
        return {"conn_type": "kubernetes", "extra": extra}

    def _add(self, action, method, path, times, **options):
        self._rules.append(rule := Rule(action, options, method, path, times))
        return rule

    def __enter__(self):
        self._upstream = self.namespace.cluster.endpoint
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._call(self._start())
        self.kubeconfig = self.kubeconfig_for({"token": self.namespace.token}, "default")
        return self

    def __exit__(self, *_):
        self.cut_streams()
        self._call(self._runner.cleanup())
        self._call(self._client.close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(30)

    async def _start(self):
        certificate, key = _self_signed()
        pem = self._folder / f"{self.conn_id}.pem"
        pem.write_bytes(certificate + key)
        serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        serving.load_cert_chain(pem)
        authority = base64.b64decode(self._upstream.get("certificate-authority-data", "")).decode()
        self._client = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cadata=authority or None), limit=0),
            timeout=aiohttp.ClientTimeout(),
        )
        app = web.Application(client_max_size=64 << 20)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=serving).start()
        self.url = f"https://127.0.0.1:{self._runner.addresses[0][1]}"
        self._endpoint = {"server": self.url, "certificate-authority-data": base64.b64encode(certificate).decode()}

    async def _handle(self, incoming):
        transport = incoming.transport
        token = incoming.headers.get("Authorization", "").removeprefix("Bearer ")
        request = Request(incoming.method, incoming.raw_path, await incoming.read(), token, time.time())
        self.requests.append(request)
        self._open[transport] = request
        try:
            with contextlib.suppress(aiohttp.ClientError, ConnectionError):
                if (response := await self._respond(incoming, request)) is not None:
                    return response
            transport.abort()
            return web.Response()
        finally:
            self._open.pop(transport, None)

    async def _respond(self, incoming, request):
        """Return the response, or None to reset the connection."""
        if self.accepted_tokens is not None and request.token not in self.accepted_tokens:
            request.status, request.fault = 401, "token"
            return web.json_response(_status(401), status=401)
        rule = next((r for r in self._rules if r.action != "callback" and r.take(request)), None)
        request.fault = rule and rule.action
        if request.fault == "answer":
            request.status = rule.options["body"]["code"]
            return web.json_response(rule.options["body"], status=request.status, headers=rule.options["headers"])
        if request.fault == "expire":
            request.status = 200
            event = {"type": "ERROR", "object": _status(410, message="too old resource version")}
            return web.json_response(text=json.dumps(event) + "\n")
        if request.fault == "silence":
            return await self._hold(rule)
        return await self._forward(incoming, request, rule)

    async def _hold(self, rule):
        while rule.times != 0:  # noqa: ASYNC110 - rules are removed from another thread
            await asyncio.sleep(0.05)

    async def _forward(self, incoming, request, rule):
        headers = {k: incoming.headers[k] for k in ("Accept", "Content-Type", "User-Agent") if k in incoming.headers}
        headers["Authorization"] = f"Bearer {request.token if self.accepted_tokens is None else self.namespace.token}"
        url = URL(self._upstream["server"] + request.path, encoded=True)
        async with self._client.request(request.method, url, headers=headers, data=request.body or None) as reply:
            request.status = reply.status
            for hook in [r for r in self._rules if r.action == "callback" and r.take(request)]:
                await asyncio.to_thread(hook.options["callback"], request)
            if request.fault == "drop":
                return None
            kept = [(k, v) for k, v in reply.headers.items() if k.lower() in ("content-type", "retry-after", "warning")]
            response = web.StreamResponse(status=reply.status, headers=kept)
            await response.prepare(incoming)
            room = rule.options["size"] if request.fault == "cut" else None
            async for chunk in reply.content.iter_any():
                for silence in self._rules:
                    if silence.action == "silence" and silence.times is None and silence.take(request):
                        return await self._hold(silence)
                await response.write(chunk[:room])
                if room is not None and (room := room - len(chunk)) <= 0:
                    await asyncio.sleep(0.05)  # a reset would discard what is not sent yet
                    return None
            return response
