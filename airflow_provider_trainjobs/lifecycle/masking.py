"""Hides the values from Airflow that a job's pods hold. Logs, states, errors and results all pass through here."""

import asyncio
import base64
import json
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from airflow_provider_trainjobs.backends.base import Backend
from airflow_provider_trainjobs.model.diagnosis import Diagnosis, Trouble
from airflow_provider_trainjobs.model.record import secret_key
from airflow_provider_trainjobs.model.snapshot import Attempt
from airflow_provider_trainjobs.pod.url_secrets import stretches_of, tokens_in

LookUp = Callable[[Mapping[str, str]], Awaitable[str | None]]

_HIDDEN = "***"
_MIN_SECRET_LENGTH = 4  # hiding anything shorter would garble the log and hide nothing
# A host or login may well be part of a path in the result, which hiding it would break.
_FIELDS_ALLOWED_IN_RESULTS = ("host", "port", "schema", "login")
_READ_SECONDS = 15


class Mask:
    is_guess = False  # The values are those that Airflow has now, and the pods may hold older ones.

    def __init__(self, secrets: Iterable[str] = (), *, also_in_text: Iterable[str] = ()) -> None:
        secrets = list(secrets)
        forms = _forms([*secrets, *tokens_in(secrets)])
        also_in_text = [*also_in_text, *stretches_of(secrets)]
        self._in_results, self._in_text = _pattern(forms), _pattern(forms | _forms(also_in_text))
        self._numbers = {float(form) for form in forms if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", form)}

    def text(self, text: str) -> str:
        return self._in_text.sub(_HIDDEN, text) if self._in_text else text

    def diagnosis(self, found: Diagnosis) -> Diagnosis:
        details, last_lines = (tuple(map(self.text, lines)) for lines in (found.details, found.last_lines))
        return replace(found, summary=self.text(found.summary), details=details, last_lines=last_lines)

    def result(self, value: Any) -> Any:
        """A number is hidden only if it is a secret, and not if its digits happen to contain one."""
        if isinstance(value, dict):
            return {self.result(key): self.result(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.result(item) for item in value]
        if isinstance(value, str):
            return self._in_results.sub(_HIDDEN, value) if self._in_results else value
        return _HIDDEN if type(value) in (int, float) and float(str(value)) in self._numbers else value


async def mask_for(backend: Backend, attempt: Attempt, look_up: LookUp) -> Mask:
    """Airflow, where the values may have changed, is asked only if the job's Secret is out of reach."""
    sources = attempt.record.secret_sources
    stored: Mapping[str, str] = {}
    with suppress(Trouble, TimeoutError):
        async with asyncio.timeout(_READ_SECONDS):
            stored = await backend.secret_data(attempt.leader) if sources else {}
    secrets: list[str] = []
    allowed_in_results: list[str] = []
    for name, source in sources.items():
        encoded = stored.get(secret_key(name))
        value = await look_up(source) if encoded is None else base64.b64decode(encoded).decode(errors="replace")
        (allowed_in_results if source.get("field") in _FIELDS_ALLOWED_IN_RESULTS else secrets).append(value or "")
    mask = Mask(secrets, also_in_text=allowed_in_results)
    mask.is_guess = bool(sources and not stored)
    return mask


def _forms(secrets: Iterable[str]) -> set[str]:
    """As they are, escaped as JSON and Python would print them, and line by line."""
    forms = (
        form.strip()
        for secret in secrets
        for form in (secret, json.dumps(secret)[1:-1], repr(secret)[1:-1], *secret.splitlines())
    )
    return {form for form in forms if len(form) >= _MIN_SECRET_LENGTH}


def _pattern(forms: set[str]) -> re.Pattern[str] | None:
    return re.compile("|".join(map(re.escape, sorted(forms, key=len, reverse=True)))) if forms else None
