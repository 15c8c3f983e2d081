"""The parts of a secret URL that turn up without the rest of it. Both Airflow and the pod run this."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from urllib.parse import unquote

_LOGIN = re.compile(r"(?<=://)[^/\s]+(?=@)")
_URL = re.compile(r"(?P<scheme>\w+)://(?:(?P<login>[^/\s]+)@)?(?P<host>[^/?#\s]*)(?P<path>[^?#\s]*)\??(?P<query>\S*)")
# Such as simple, cu121, ImageNet or a project's number.
_WORD = re.compile(r"([a-z]{0,15}([A-Z][a-z]{2,14}){0,3}|[A-Z]{1,5})\d{0,4}|\d{1,9}")
_MIN_TOKEN_LENGTH = 8


def tokens_in(secrets: Iterable[str]) -> set[str]:
    """Those that are no ordinary words, and so can be hidden wherever they stand."""
    parts = []
    for url in _urls(secrets):
        parts.append((url["login"] or "").split(":", 1)[-1])
        if url["scheme"].startswith("http"):
            parts += url["path"].split("/") + [pair.split("=", 1)[-1] for pair in url["query"].split("&")]
    return _with_unquoted(filter(_is_a_token, parts))


def stretches_of(secrets: Iterable[str]) -> set[str]:
    """A token may look like a word, so each part is also hidden together with what comes before it."""
    found = []
    for url in _urls(secrets):
        if ":" in (url["login"] or ""):
            found.append(url["login"] + "@")
        if url["scheme"].startswith("http"):
            segments = url["path"].rstrip("/").split("/")
            paths = ["/".join(segments[:end]) for end in range(2, len(segments) + 1)]
            found += [url["host"] + path for path in paths] + paths[1:]
            found += [pair for pair in url["query"].split("&") if "=" in pair]
    return _with_unquoted(found)


def hider(texts: Iterable[str], secrets: Iterable[str]) -> Callable[[str], str]:
    """For an installer's output. Airflow hides only what it knows, which is not a value from a cluster's Secret."""
    secrets = list(secrets)
    passwords = [login.partition(":")[2] or login for text in texts for login in _LOGIN.findall(text)]
    forms = _with_unquoted([*secrets, *passwords]) | tokens_in(secrets) | stretches_of(secrets)
    longest_first = sorted((form for form in forms if len(form) >= 4), key=len, reverse=True)

    def hide(line: str) -> str:
        line = _LOGIN.sub("***", line)
        for form in longest_first:
            line = line.replace(form, "***")
        return line

    return hide


def _urls(secrets: Iterable[str]) -> Iterator[re.Match[str]]:
    return (url for secret in secrets if "://" in secret for url in _URL.finditer(secret))


def _is_a_token(part: str) -> bool:
    return len(part) >= _MIN_TOKEN_LENGTH and not all(map(_WORD.fullmatch, re.split(r"[-_.+]", part)))


def _with_unquoted(parts: Iterable[str]) -> set[str]:
    return {form for part in parts for form in (part, unquote(part))}
