"""Carries through XCom what Airflow's serializer would change or refuse. A task that pulls it gets the value itself.

XComs store these classes' names, so they may not move.
"""

import json
import re
import sys
from collections.abc import Sequence
from enum import Enum
from typing import Any, ClassVar

from airflow.sdk.serde import allow_class

from airflow_provider_trainjobs.pod.function_values import decode, encode

# Airflow names a DAG file's module after a hash of its path, which may differ from worker to worker.
_DAG_MODULE = re.compile(r"^unusual_prefix_[0-9a-f]{40}_")
_DAG_FILE = "dag/"


class TypedValue:
    __version__: ClassVar[int] = 1

    def __init__(self, value: Any, place: str) -> None:
        """Raises ValueError if a task that follows could not read it."""
        self._value = value

        def name_class(kind: type) -> str:
            name = f"{_DAG_MODULE.sub(_DAG_FILE, kind.__module__)}:{kind.__qualname__}"
            if _class_named(name) is not kind:
                raise ValueError(f"{place} holds a {kind.__name__}, a class that is not at the top of the DAG file")
            return name

        # As text, since a database's JSON type may reorder keys and refuse some characters.
        self._text = json.dumps(encode(value, place, name_class, exact=True))

    def __repr__(self) -> str:
        return repr(self._value)

    def serialize(self) -> str:
        return self._text

    @staticmethod
    def deserialize(data: str, version: int) -> Any:
        def find_class(name: str) -> type:
            if (kind := _class_named(name)) is None:
                raise ImportError(f"This XCom holds a {name}, which only the tasks of its own DAG file can read.")
            return kind

        return decode(json.loads(data), find_class)


class TypedItems(TypedValue, Sequence[Any]):
    """Airflow asks the returned object how many tasks `expand` makes of it."""

    def __len__(self) -> int:
        return len(self._value)

    def __getitem__(self, index: Any) -> Any:
        return list(self._value)[index]


def _class_named(name: str) -> type | None:
    """Nothing is imported. Another module's classes, but for enums, are left to Airflow's own list of allowed ones."""
    wanted, _, path = name.partition(":")
    is_a_dags = wanted.startswith(_DAG_FILE)
    loaded = [each for each in list(sys.modules) if _DAG_MODULE.sub(_DAG_FILE, each) == wanted]
    for module in reversed(loaded):
        kind: object = sys.modules[module]
        for step in path.split("."):
            kind = getattr(kind, step, None)
        if isinstance(kind, type) and (issubclass(kind, Enum) or (is_a_dags and kind.__module__ == module)):
            return kind
    return None


def allow_in_xcom() -> None:
    for kind in (TypedValue, TypedItems):
        allow_class(kind)
