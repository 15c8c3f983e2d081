"""What a function's defaults and a class's attributes are in Airflow now, whatever their text says."""

import ast
import dataclasses
import enum
import inspect
from annotationlib import Format
from collections.abc import Iterator
from typing import Any

from airflow_provider_trainjobs.pod.function_source import Default

UNKNOWN = object()
# The pod's Python and libraries make their own.
_OF_LIBRARIES = ("_fields", "_field_defaults", "_is_protocol", "_is_runtime_protocol", "model_config")


def value_of(default: Default, defined: Any) -> object:
    """UNKNOWN if no value could stand in the text's place."""
    *steps, name = default.path
    owner: Any = defined
    for step in steps:
        owner = vars(owner).get(_mangled(step, owner)) if inspect.isclass(owner) else None
    if inspect.isclass(owner):
        return _class_value(owner, _mangled(name, owner), default)
    if not inspect.isfunction(owner := inspect.unwrap(owner)):
        return UNKNOWN
    parameter = inspect.signature(owner, annotation_format=Format.FORWARDREF).parameters.get(name)
    return UNKNOWN if parameter is None or parameter.default is parameter.empty else parameter.default


def attributes_of(owner: Any) -> Iterator[tuple[tuple[str, ...], Any, object]]:
    """The path, the owner and the value of each, with those of nested classes."""
    for name, value in list(getattr(owner, "__dict__", {}).items()):
        is_member = isinstance(owner, enum.EnumType) and name in owner.__members__
        if is_member or name in _OF_LIBRARIES or name[0] == name[-1] == "_":
            continue
        if inspect.isclass(value) and value.__qualname__ == f"{getattr(owner, '__qualname__', '')}.{name}":
            yield from (((name, *path), inner, item) for path, inner, item in attributes_of(value))
        else:
            yield (name,), owner, value


def has_other_length(written: ast.expr, value: object) -> bool:
    """Whether a list, set or dict has been filled since it was written."""
    if not (isinstance(written, ast.List | ast.Set | ast.Dict) and isinstance(value, list | set | dict)):
        return False
    items: list[Any] = written.keys if isinstance(written, ast.Dict) else written.elts
    return not any(item is None or isinstance(item, ast.Starred) for item in items) and len(items) != len(value)


def _class_value(owner: type, name: str, default: Default) -> object:
    own = vars(owner)
    if issubclass(owner, enum.Enum):
        # A __new__ or a data type of the user's makes a value that is not the one written.
        is_plain = own["_member_type_"] in (object, int, str, float)
        is_plain &= getattr(own["_new_member_"], "__module__", None) in ("enum", None)
        return owner[name].value if is_plain and name in owner.__members__ else UNKNOWN
    fields = {each.name: each for each in own.get("__attrs_attrs__", ())}
    for table in ("__dataclass_fields__", "__pydantic_fields__", "__private_attributes__"):
        fields |= own.get(table, {})
    if name not in fields:
        is_plain = not default.is_in_a_field and name not in _OF_LIBRARIES
        return own.get("_field_defaults", {}).get(name, own.get(name, UNKNOWN)) if is_plain else UNKNOWN
    field = fields[name]
    # The user's own helper may have made the field, and its options would be lost.
    is_made = isinstance(default.written, ast.Call) and not default.is_in_a_field and _has_options(field)
    is_required = field.default is dataclasses.MISSING or type(field.default).__name__ == "PydanticUndefinedType"
    return UNKNOWN if is_made or is_required else field.default


def _has_options(field: Any) -> bool:
    if hasattr(field, "_attributes_set"):
        return bool(field.metadata or field._attributes_set.keys() - {"annotation", "default"})
    switched_off = not all(getattr(field, option, True) for option in ("init", "repr", "compare"))
    return switched_off or any(getattr(field, option, None) for option in ("metadata", "validator", "converter"))


def _mangled(name: str, owner: type) -> str:
    return f"_{owner.__name__.lstrip('_')}{name}" if name.startswith("__") and not name.endswith("__") else name
