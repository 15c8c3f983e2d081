"""Requests to one API server: authentication, retries, and what its refusals mean."""

import asyncio
import logging
import random
import re
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any

import aiohttp
import msgspec

from airflow_provider_trainjobs.backends.base import Cluster
from airflow_provider_trainjobs.backends.kubernetes import credentials
from airflow_provider_trainjobs.model.diagnosis import Kind, Trouble

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 600
UNAUTHORIZED_PATIENCE_SECONDS = 30
_ANSWER_SECONDS = 20
_MAX_PAUSE_SECONDS = 5
_CONCURRENT_REQUESTS = 32
TRANSPORT_ERRORS = (aiohttp.ClientError, TimeoutError, OSError)


class _Status(msgspec.Struct):
    code: int = 0
    reason: str = ""
    message: str = ""


class ApiError(Exception):
    def __init__(self, code: int, body: bytes, retry_after: str = "") -> None:
        try:
            status = msgspec.json.decode(body, type=_Status)
        except msgspec.DecodeError:  # from a proxy on the way
            status = _Status(message=body[:200].decode(errors="replace"))
        self.code, self.reason, self.message = code or status.code, status.reason, status.message
        if 'User "system:anonymous"' in self.message:  # an exec plugin failed, which the loader passes over
            self.code = 401
        self.retry_after = float(retry_after) if retry_after.isdecimal() else 0
        super().__init__(f"{self.code} {self.message or self.reason}")

    @property
    def denied(self) -> bool:
        """By an admission policy or webhook, which may choose any status."""
        return bool(re.search("denied (the )?request", self.message))

    @property
    def missing_right(self) -> re.Match[str] | None:
        return re.search(r'cannot (\w+) resource "([^"]+)"', self.message) if self.code == 403 else None

    def trouble(self) -> Trouble:
        if right := self.missing_right:
            summary = f"Airflow's Kubernetes identity lacks the right to {right[1]} {right[2]}."
            remedy = "grant it; install the project's Helm chart in this namespace, with that user among its subjects."
            return Trouble(Kind.FORBIDDEN, summary, details=[self.message], remedy=remedy)
        if self.code == 401:
            remedy = "renew the connection's credentials, or check that its exec plugin runs here."
            return Trouble(Kind.UNAUTHORIZED, "The cluster refuses the credentials, even when renewed.", remedy=remedy)
        if self.code == 403 and "RBAC" in self.message:
            remedy = "install the project's Helm chart with execTransport enabled."
            return Trouble(Kind.FORBIDDEN, "Airflow may not grant exec rights.", details=[self.message], remedy=remedy)
        return Trouble(Kind.REFUSED, "The cluster refused a change:", details=[self.message[:2000] or str(self)])


class Api:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._credentials: credentials.Credentials | None = None
        self._loading = asyncio.Lock()
        self._turns = asyncio.Semaphore(_CONCURRENT_REQUESTS)
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        self.clock_skew = 0.0

    async def close(self) -> None:
        await self._session.close()

    async def credentials(self) -> credentials.Credentials:
        async with self._loading:
            self._credentials = self._credentials or await asyncio.to_thread(credentials.load, self._cluster)
            return self._credentials

    @asynccontextmanager
    async def open(
        self, method: str, path: str, *, silence_seconds: float = _ANSWER_SECONDS, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """One try. Raises ApiError or one of TRANSPORT_ERRORS."""
        using = await self.credentials()
        proxy = using.proxy
        headers = dict(options.pop("headers", {}))
        relay = proxy if using.host.startswith("http:") else None  # With no tunnel, it reads and answers requests.
        headers |= relay.headers if relay else {}
        if using.authorization:
            headers["Authorization"] = using.authorization
        try:
            async with self._session.request(
                method,
                using.host + path,
                headers=headers,
                ssl=using.tls,
                server_hostname=using.tls_server_name,
                proxy=proxy.url if proxy else None,
                proxy_headers=proxy.headers if proxy else None,
                timeout=aiohttp.ClientTimeout(connect=10, sock_read=silence_seconds),
                **options,
            ) as response:
                if response.status >= 400:
                    refusal = ApiError(response.status, await response.read(), response.headers.get("Retry-After", ""))
                    if relay and refusal.code in (403, 407, 502, 503, 504) and not refusal.reason:
                        raise relay.failure(response.status)
                    if refusal.code == 401 and self._credentials is using:
                        self._credentials = None
                    raise refusal
                if response.headers.get("Content-Type", "").startswith("text/html"):  # A gateway's own page.
                    raise ApiError(502, await response.read())
                self._note_clock(response.headers.get("Date"))
                yield response
        except aiohttp.ClientConnectorCertificateError as error:
            server = f"{using.host}, as seen through {proxy}," if proxy else using.host
            summary = f"The certificate of {server} is not trusted: {error.certificate_error}"
            raise Trouble(Kind.UNAUTHORIZED, summary, remedy="check the connection's certificate authority.") from None
        except TRANSPORT_ERRORS as error:
            if not proxy:
                raise
            cause = proxy.failure(error.status) if isinstance(error, aiohttp.ClientHttpProxyError) else error
            if isinstance(cause, Trouble):
                raise cause from None
            text = str(cause) or type(cause).__name__
            raise ConnectionError(f"{text}, through {proxy}. To go without it, {proxy.way_around}") from None

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        params: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        expect: tuple[int, ...] = (),
    ) -> bytes:
        """Tries until there is an answer. A status in `expect` raises ApiError; any other refusal, Trouble."""
        options: dict[str, Any] = {
            "params": params,
            "headers": {"Content-Type": "application/json", **(headers or {})},
            "data": None if body is None else msgspec.json.encode(body),
        }
        retry = Retry(reading=method == "GET")
        while True:
            try:
                async with self._turns, self.open(method, path, **options) as response:
                    return await response.read()
            except ApiError as error:
                # On a create, a Conflict is two quota updates that met. Only AlreadyExists is about the object.
                passing_conflict = error.code == 409 and method == "POST" and error.reason != "AlreadyExists"
                if error.code in expect and not (passing_conflict or error.denied):
                    raise
                trouble: Exception = error
            except TRANSPORT_ERRORS as error:
                trouble = error
            if message := retry.count(trouble):
                log.warning("%s", message)
            await retry.pause()

    def _note_clock(self, date: str | None) -> None:
        """Deadlines come from the cluster's timestamps, so its clock is the one that counts."""
        with suppress(TypeError, ValueError):
            skew = parsedate_to_datetime(date or "").timestamp() + 0.5 - time.time()
            self.clock_skew = skew if abs(skew) > 5 else 0


class Retry:
    """Decides whether a failure may pass, and paces the tries."""

    def __init__(self, patience_seconds: float = PATIENCE_SECONDS, *, reading: bool = True) -> None:
        self._patience_seconds, self._reading = patience_seconds, reading
        self._since: dict[bool, float] = {}
        self._failures = 0
        self._asked_pause = 0.0

    def count(self, error: Exception) -> str | None:
        """Raises Trouble if there is no point in another try. Now and then, returns a line for the log."""
        code, message = (error.code, error.message) if isinstance(error, ApiError) else (0, "")
        waited = time.monotonic() - self._since.setdefault(code == 401, time.monotonic())
        full_quota = code == 403 and "exceeded quota" in message and not re.search(r"limited: .*=0\b", message)
        if isinstance(error, ApiError):
            self._asked_pause = min(error.retry_after, 60)
            passing = code in (408, 409, 410, 429) or code >= 500 or full_quota or "status unknown for quota" in message
            # Nothing can be wrong with a read itself, so any other refusal comes from something on the way.
            passing = (passing and not error.denied) or (self._reading and code != 401 and not error.missing_right)
            if not (passing or (code == 401 and waited < UNAUTHORIZED_PATIENCE_SECONDS)):
                raise error.trouble()
        cause = str(error) or type(error).__name__
        if waited > self._patience_seconds and not full_quota:
            summary = f"The API server has not answered for {waited:.0f} s, so the job's state is unknown: {cause}"
            raise Trouble(Kind.UNREACHABLE, summary, remedy="a retry of the task takes the job over, if it exists.")
        self._failures += 1
        return f"Waiting for the API server: {cause}" if self._failures % 12 == 3 else None

    async def pause(self) -> None:
        backoff = min(_MAX_PAUSE_SECONDS, 0.05 * 2 ** min(self._failures, 10)) * random.uniform(0.5, 1)
        await asyncio.sleep(max(backoff, self._asked_pause))
