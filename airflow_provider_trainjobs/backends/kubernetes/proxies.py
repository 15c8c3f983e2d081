"""Which proxy leads to an API server, by kubectl's rules.

Python's own rules know no networks, and those of `requests` know no IPv6 ones and no `*.` before a domain.
"""

import base64
import ipaddress
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import unquote_to_bytes, urlsplit

from airflow_provider_trainjobs.model.diagnosis import Kind, Trouble

_KUBECONFIG = "the kubeconfig's proxy-url"
_WITH_PORT = re.compile(r"\[(.*)\](?::(\d+))?|([^:]*):(\d+)")


@dataclass(frozen=True)
class Proxy:
    url: str  # It has no login, because the HTTP client's errors quote it.
    source: str
    way_around: str
    headers: dict[str, str] = field(repr=False)

    def __str__(self) -> str:
        return f"the proxy {self.url} (from {self.source})"

    def failure(self, status: int) -> Exception:
        """For an answer that is the proxy's own."""
        if status not in (401, 403, 407):
            return ConnectionError(f"status {status}")
        fix = "have it allow the API server" if status == 403 else f"check the user and password in {self.source}"
        summary = f"The way to the API server leads through {self}, which refuses with status {status}."
        return Trouble(Kind.UNAUTHORIZED, summary, remedy=f"{fix}, or {self.way_around}.")


def proxy_for(server: str, proxy_url: str | None) -> Proxy | None:
    """A kubeconfig's `proxy_url` holds whatever the environment says."""
    if proxy_url:
        return _parse(proxy_url, _KUBECONFIG, "remove proxy-url")
    url = urlsplit(server)
    name, value = _variable(f"{url.scheme}_proxy")
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    exceptions = _variable("no_proxy")[1].lower().split(",")
    if not value or any(_covers(each.strip(), host, port) for each in ("127.0.0.0/8", "::1", *exceptions)):
        return None
    return None if host == "localhost" else _parse(value, name, f"add {host} to NO_PROXY")


def _variable(name: str) -> tuple[str, str]:
    return next(((each, os.environ[each]) for each in (name.upper(), name) if os.environ.get(each)), ("", ""))


def _covers(entry: str, host: str, port: int) -> bool:
    if entry == "*":
        return True
    if match := _WITH_PORT.fullmatch(entry):
        entry, only_port = match[1] or match[3] or "", match[2] or match[4]
        if only_port and int(only_port) != port:
            return False
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        domain = entry.removeprefix("*") if entry.startswith("*.") else entry
        return bool(domain) and (host == domain or host.endswith(f".{domain.removeprefix('.')}"))
    with suppress(ValueError):
        return address in ipaddress.ip_network(entry, strict=False)
    return False


def _parse(text: str, source: str, way_around: str) -> Proxy:
    with suppress(ValueError):  # Its message may quote the password.
        url = urlsplit(text.strip() if "://" in text else f"http://{text.strip()}")
        # An @ after the host means that a character of the password has ended the host early.
        is_whole = url.hostname and url.port != 0 and "@" not in url.path + url.query + url.fragment
        if url.scheme in ("http", "https") and is_whole:
            login = base64.b64encode(unquote_to_bytes(f"{url.username}:{url.password or ''}")).decode()
            headers = {"Proxy-Authorization": f"Basic {login}"} if url.username else {}
            return Proxy(f"{url.scheme}://{url.netloc.rpartition('@')[2]}", source, way_around, headers)
    raise Trouble(
        Kind.UNAUTHORIZED,
        f"The value of {source} is not an http:// or https:// proxy's address. SOCKS is not supported.",
        remedy=f"write it as http://USER:PASSWORD@HOST:PORT and percent-encode the password, or {way_around}.",
    )
