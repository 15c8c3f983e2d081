"""Field types of the spec. They are lenient about form, because Jinja turns every value into text."""

import json
import re
from collections.abc import Callable
from datetime import date, timedelta
from pathlib import PurePath, PurePosixPath
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag

from airflow_provider_trainjobs.model.patterns import compiled
from airflow_provider_trainjobs.model.quantities import amount

MAX_NODES = 4096
MAX_STRING_BYTES = 128 * 1024 - 512  # Linux refuses a longer argument or variable, name included


def as_text(value: Any) -> Any:
    if isinstance(value, dict | list):
        return json.dumps(value, default=str)
    if isinstance(value, date):
        return value.isoformat()
    return str(value) if isinstance(value, int | float | PurePath) else value


def _fits_a_process(text: str) -> str:
    if "\0" in text:
        raise ValueError("holds a NUL character, which no process can receive")
    if len(text.encode()) > MAX_STRING_BYTES:
        raise ValueError("is over Linux's limit of 128 KiB for one string; pass it through `files`")
    return text


def _as_quantity(value: Any) -> str:
    amount(value)
    return str(value)


def _is_enough_memory(quantity: str) -> str:
    if 0 < amount(quantity) < 2**20:
        raise ValueError(f'{quantity} is under 1Mi, as the unit is bytes; write "512Mi" or "16Gi"')
    return quantity


def _as_seconds(value: Any) -> Any:
    if isinstance(value, str) and value[-1:].isalpha():
        raise ValueError("must be seconds or a timedelta")
    return value.total_seconds() if isinstance(value, timedelta) else value


def _as_words(value: Any) -> Any:
    if isinstance(value, str):
        raise ValueError('must be a list of words; for a shell line, write ["sh", "-c", "..."]')
    return value


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, int | str) else value


def _inside_folder(name: str) -> str:
    path = PurePosixPath(name)
    if not path.parts or path.is_absolute() or ".." in path.parts or str(path).startswith("..") or "\0" in name:
        raise ValueError("must be a relative path that stays inside the folder")
    return str(path)


def _is_a_pattern(text: str) -> str:
    if compiled(text).search(""):
        raise ValueError("matches an empty line, and so would match every log")
    return text


def _matching(pattern: str, requirement: str) -> Callable[[str], str]:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text!r} {requirement}")
        return text

    return check


def _text(pattern: str, requirement: str) -> AfterValidator:
    return AfterValidator(_matching(pattern, requirement))


Text = Annotated[str, BeforeValidator(as_text), AfterValidator(_fits_a_process)]
Words = Annotated[tuple[Text, ...], BeforeValidator(_as_words)]
Quantity = Annotated[str, BeforeValidator(_as_quantity)]
Memory = Annotated[Quantity, AfterValidator(_is_enough_memory)]
Seconds = Annotated[float, BeforeValidator(_as_seconds), Field(ge=0, allow_inf_nan=False)]
Timeout = Annotated[Seconds, Field(gt=0)]
Count = Annotated[int, Field(ge=0)]
Positive = Annotated[int, Field(ge=1)]
NodeCount = Annotated[int, Field(ge=1, le=MAX_NODES)]
Port = Annotated[int, Field(ge=1, le=65535)]
Ports = Annotated[tuple[Port, ...], BeforeValidator(_as_list)]
ExitCodes = Annotated[tuple[Annotated[int, Field(ge=1, le=255)], ...], BeforeValidator(_as_list)]
Pattern = Annotated[str, AfterValidator(_is_a_pattern)]
FileName = Annotated[str, AfterValidator(_inside_folder)]
Image = Annotated[str, _text(r"\S+", "is not an image name")]
MountPath = Annotated[str, _text(r"/[^:\0]+", "must be an absolute path")]
VariableName = Annotated[str, _text(r"[-._a-zA-Z][-._a-zA-Z0-9]*", "is not a valid variable name")]
ObjectName = Annotated[str, _text(r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?", "is not a valid Kubernetes name")]
ObjectNames = Annotated[tuple[ObjectName, ...], BeforeValidator(_as_list)]
# Told apart first, so that an error is about the form that was meant. Brackets keep a tag out of the error's path.
Volume = Annotated[
    Annotated[ObjectName, Tag("[claim]")] | Annotated[dict[str, Any], Tag("[source]")],
    Discriminator(lambda value: "[claim]" if isinstance(value, str) else "[source]"),
]
RoleName = Annotated[
    str, _text(r"[a-z]([-a-z0-9]{0,10}[a-z0-9])?", "must be at most 12 lower-case letters, digits and hyphens")
]
LabelValue = Annotated[Text, _text(r"([A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?)?", "is not a valid label value")]
