"""Which of a kubelet's errors another try cannot mend. Any that is not listed here is waited out."""

import re

# An image or a secret may be called anything, such as geoffrey/train or "timeout".
_NAMES = re.compile(r'"[^"]*"|(?<!\S)[^\s/]*/\S*')
_PASSING = re.compile(
    r"toomanyrequests|too many requests|rate limit|QPS exceeded|timeout|timed out|deadline exceeded|\bEOF\b"
    r"|connection reset|temporar|unavailable|bad gateway|internal server error|failed calling webhook",
    re.IGNORECASE,
)
# The name and the credentials were good enough to get this far. A token or a signed link may have expired since.
_IN_THE_LAYERS = re.compile(r"failed to (copy|extract)|(reading|writing) blob")
_NEXT_CREDENTIAL = re.compile(r", (?=rpc error: |failed to pull and unpack image|initializing source)")
_PERMANENT_IN_A_PULL = re.compile(
    r"failed to resolve .{0,200}not found|manifest (for .{0,200}not found|unknown)|name unknown|404 Not Found"
    r"|access denied|\bdenied:|unauthorized|403 Forbidden|authentication required|no basic auth credentials"
    r"|no match for platform|no matching manifest|no image found in|invalid reference format|schema ?1"
    r"|x509:|HTTP response to HTTPS client|no such host"
    # A name such as localhost/train is for an image that should have been loaded onto the machine.
    r"|(127\.0\.0\.1|\[::1\]):(80|443): connect: connection refused",
    re.IGNORECASE,
)
_PERMANENT_IN_A_CONTAINER = re.compile(
    r"(secret|configmap) +not found|couldn't find key|runAsNonRoot|non-root policy"
    r"|no command specified|executable file .{0,200}not found|no users found|unable to find user"
    r"|(seccomp|apparmor) profile|must not be an absolute path|missing value for",
    re.IGNORECASE,
)


def is_passing(message: str) -> bool:
    return bool(_PASSING.search(_without_names(message)))


def ends_a_pull(message: str) -> bool:
    """The kubelet joins the errors of all the credentials that it tried, and one that got further counts."""
    words = _without_names(message)
    if _PASSING.search(words) or _IN_THE_LAYERS.search(words):
        return False
    return all(map(_PERMANENT_IN_A_PULL.search, _NEXT_CREDENTIAL.split(words)))


def ends_a_container(message: str) -> bool:
    return bool(_PERMANENT_IN_A_CONTAINER.search(_without_names(message)))


def _without_names(message: str) -> str:
    return _NAMES.sub("", message)
