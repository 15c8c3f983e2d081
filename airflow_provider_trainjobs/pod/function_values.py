"""A function's arguments and return value as JSON, with their types. Both Airflow and the pod run this.

What JSON holds exactly stays as it is. Anything else is a mapping with the key TAG.
"""

from __future__ import annotations

import collections
import dataclasses
import datetime
import decimal
import enum
import importlib
import logging
import math
import pathlib
import re
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any

TAG = "trainjob/type"
REFUSAL = "refusal"  # The tag of a return value that could not be sent, with the reason in its place.

_PYDANTIC_STATE = ("__pydantic_fields_set__", "__pydantic_private__")
_COLLECTIONS = (tuple, set, frozenset)
_MAPPINGS = (dict, collections.OrderedDict, collections.Counter)
_FACTORIES = {kind.__name__: kind for kind in (int, float, str, list, dict, set)}
# Each of these is its own text.
_TEXTS: dict[str, Callable[[str], Any]] = {
    "float": float,
    "complex": complex,
    "Decimal": decimal.Decimal,
    "UUID": uuid.UUID,
    "PosixPath": pathlib.PosixPath,
    "PurePosixPath": pathlib.PurePosixPath,
    "date": datetime.date.fromisoformat,
}


class CannotTravelError(ValueError):
    """Its message begins with the place of the value, such as `config['out']`."""


def encode(value: Any, place: str, name_class: Callable[[type], str], *, exact: bool = False) -> Any:
    """Unless `exact`, a tensor or the like becomes plain data, as a return value must to get into XCom."""
    kind = type(value)

    def inner(item: Any, step: str) -> Any:
        return encode(item, place + step, name_class, exact=exact)

    if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
        return value
    if kind is list:
        return [inner(item, f"[{index}]") for index, item in enumerate(value)]
    if kind is dict and TAG not in value and all(type(key) is str for key in value):
        return {key: inner(item, f"[{key!r}]") for key, item in value.items()}
    if kind in _MAPPINGS:
        return _tagged(
            kind.__name__, [[inner(key, "'s key"), inner(item, f"[{key!r}]")] for key, item in value.items()]
        )
    if kind in _COLLECTIONS:
        return _tagged(kind.__name__, inner(list(value), ""))
    if kind.__name__ in _TEXTS and type(_TEXTS[kind.__name__](str(value))) is kind:
        return _tagged(kind.__name__, str(value))
    if kind in (bytes, bytearray):  # As text, so that a secret in it can be hidden.
        return _tagged(kind.__name__, value.decode("latin-1"))
    if isinstance(value, enum.Enum):
        return _tagged("enum", [name_class(kind), inner(value.value, ".value")])
    if (fields := _fields_of(value)) is not None:
        encoded = {name: inner(item, f".{name}") for name, item in fields.items()}
        others = _other_attributes(value, fields) if exact else {}
        return _tagged(
            "record", [name_class(kind), encoded, {name: inner(others[name], f".{name}") for name in others}]
        )
    if (found := _encode_by_parts(value)) is not None:
        return found
    if exact and kind is collections.defaultdict and value.default_factory in _FACTORIES.values():
        return _tagged("defaultdict", [value.default_factory.__name__, inner(dict(value), "")])
    if exact and kind.__module__ == "numpy" and getattr(getattr(value, "dtype", None), "kind", "O") in "biufcSU":
        shape = list(value.shape) if kind.__name__ == "ndarray" else None
        return _tagged("numpy", [inner(value.tolist(), ""), value.dtype.str, shape])
    # Airflow's own lazy lists and mappings stand for plain ones.
    if (not exact or kind.__module__.startswith("airflow")) and (plainer := _plainer(value)) is not value:
        return inner(plainer, "")
    raise CannotTravelError(f"{place} is a {kind.__qualname__}, which cannot travel")


def decode(data: Any, find_class: Callable[[str], Any]) -> Any:
    if isinstance(data, list):
        return [decode(item, find_class) for item in data]
    if not isinstance(data, dict):
        return data
    if TAG not in data:
        return {key: decode(item, find_class) for key, item in data.items()}
    tag, content = data[TAG], decode(data["value"], find_class)
    if tag == "enum" and issubclass(kind := find_class(content[0]), enum.Enum):
        return kind(content[1])
    if tag == "record":
        return _record(find_class(content[0]), *content[1:])
    return _READERS[tag](content)


def _tagged(tag: str, content: Any) -> dict[str, Any]:
    return {TAG: tag, "value": content}


def _fields_of(value: Any) -> dict[str, Any] | None:
    """Of a dataclass, a named tuple or a pydantic model."""
    if dataclasses.is_dataclass(value) and not isinstance(value, (type, Mapping)):
        return {
            field.name: getattr(value, field.name) for field in dataclasses.fields(value) if hasattr(value, field.name)
        }
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value))
    return dict(value) if hasattr(type(value), "model_construct") else None


def _other_attributes(value: Any, fields: dict[str, Any]) -> dict[str, Any]:
    """Such as __post_init__ sets, and a pydantic model's private ones."""
    others = {name: item for name, item in getattr(value, "__dict__", {}).items() if name not in fields}
    return {**others, **{name: getattr(value, name) for name in _PYDANTIC_STATE if hasattr(value, name)}}


def _record(kind: Any, fields: dict[str, Any], others: dict[str, Any] | None = None) -> Any:
    made = _with_fields(kind, fields)
    for name, item in (others or {}).items():
        if name in _PYDANTIC_STATE:
            object.__setattr__(made, name, item)
        else:
            vars(made)[name] = item
    return made


def _with_fields(kind: Any, fields: dict[str, Any]) -> Any:
    """The fields are those of a finished object, so no validator or __post_init__ may change them again."""
    if dataclasses.is_dataclass(kind) and isinstance(kind, type):
        made = object.__new__(kind)
        for field in dataclasses.fields(kind):
            if field.name in fields:
                object.__setattr__(made, field.name, fields[field.name])
        return made
    if issubclass(kind, tuple):
        return kind._make(fields.values())
    return kind.model_construct(**fields)


def _encode_by_parts(value: Any) -> Any:
    if isinstance(value, datetime.datetime) and type(value).__module__.partition(".")[0] in ("datetime", "pendulum"):
        moment = [datetime.datetime.isoformat(value), getattr(value.tzinfo, "key", None), value.fold]
        return _tagged("datetime" if type(value) is datetime.datetime else "pendulum", moment)
    if type(value) is datetime.time and (value.tzinfo is None or value.utcoffset() is not None):
        return _tagged("time", value.isoformat())
    if type(value) is datetime.timedelta:
        return _tagged("timedelta", [value.days, value.seconds, value.microseconds])
    if isinstance(value, re.Pattern) and isinstance(value.pattern, str):
        return _tagged("pattern", [value.pattern, value.flags])
    return _tagged("logger", value.name) if isinstance(value, logging.Logger) else None


def _plainer(value: Any) -> Any:
    """Tensors and arrays, and mappings and lists of other classes, such as Airflow's lazy ones, become plain."""
    if hasattr(value, "tolist") and not isinstance(value, type):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, str):
        return str.__str__(value)
    is_airflows = isinstance(value, Sequence) and type(value).__module__.startswith("airflow.")
    return list(value) if is_airflows or isinstance(value, list) else value


def _datetime(parts: list[Any]) -> datetime.datetime:
    text, zone, fold = parts
    moment = datetime.datetime.fromisoformat(text)
    try:
        return moment.replace(tzinfo=importlib.import_module("zoneinfo").ZoneInfo(zone), fold=fold) if zone else moment
    except (ImportError, KeyError):  # An image may lack the zones. The offset still gives the same moment.
        return moment


def _pendulum(parts: list[Any]) -> Any:
    try:
        return importlib.import_module("pendulum").instance(_datetime(parts), tz=None)
    except ImportError:
        return _datetime(parts)


def _numpy(parts: list[Any]) -> Any:
    items, dtype, shape = parts
    array = importlib.import_module("numpy").array(items, dtype)
    return array[()] if shape is None else array.reshape(shape)


_READERS: dict[str, Callable[[Any], Any]] = {
    **_TEXTS,
    **{kind.__name__: kind for kind in _COLLECTIONS},
    "dict": dict,
    "OrderedDict": collections.OrderedDict,
    "Counter": lambda pairs: collections.Counter(dict(pairs)),
    "defaultdict": lambda parts: collections.defaultdict(_FACTORIES[parts[0]], parts[1]),
    "numpy": _numpy,
    "bytes": lambda text: text.encode("latin-1"),
    "bytearray": lambda text: bytearray(text, "latin-1"),
    "datetime": _datetime,
    "pendulum": _pendulum,
    "time": datetime.time.fromisoformat,
    "timedelta": lambda parts: datetime.timedelta(*parts),
    "pattern": lambda parts: re.compile(*parts),
    "logger": logging.getLogger,
}
