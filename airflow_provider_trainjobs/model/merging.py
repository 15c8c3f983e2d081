"""How layers of settings combine."""

from collections.abc import Mapping
from typing import Any

# Kubernetes' own merge keys for the lists of a pod template. Other lists are replaced.
_MERGE_KEYS = {
    "containers": "name",
    "initContainers": "name",
    "env": "name",
    "volumes": "name",
    "imagePullSecrets": "name",
    "resourceClaims": "name",
    "volumeMounts": "mountPath",
    "ports": "containerPort",
}
# Each entry of these is one of several exclusive forms, so a blend of two would be invalid.
_REPLACED_WHOLE = {"env", "volumes", "volumeMounts"}


def patched(base: Mapping[str, Any], patch: Mapping[str, Any]) -> dict[str, Any]:
    """Mappings merge by key, named lists by name, and None removes a key."""
    return _merged(base, patch, keep_none=False)


def stacked(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> dict[str, Any]:
    """Two patches as one. Unlike `patched` it keeps None, which has yet to remove something."""
    return _merged(lower, upper, keep_none=True)


def layered(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> dict[str, Any]:
    """Job arguments over job arguments: None means unset, and mappings merge by key."""
    result = dict(lower)
    for key, value in upper.items():
        old = result.get(key)
        if value is None:
            continue
        if key == "framework" or not (isinstance(value, Mapping) and isinstance(old, Mapping)):
            result[key] = value
        elif key == "pod_patch":
            result[key] = stacked(old, value)
        elif key == "roles" and all(isinstance(role, Mapping) for role in (*old.values(), *value.values())):
            result[key] = {**old, **{name: layered(old.get(name, {}), role) for name, role in value.items()}}
        else:
            result[key] = {**old, **value}
    return result


def _merged(base: Mapping[str, Any], patch: Mapping[str, Any], *, keep_none: bool) -> dict[str, Any]:
    result = dict(base)
    for key, value in patch.items():
        old = result.get(key)
        if value is None and not keep_none:
            result.pop(key, None)
        elif isinstance(value, Mapping):
            result[key] = _merged(old if isinstance(old, Mapping) else {}, value, keep_none=keep_none)
        elif key in _MERGE_KEYS and _is_named(old, key) and _is_named(value, key):
            result[key] = _merged_list(result[key], value, key, keep_none)
        else:
            result[key] = value
    return result


def _is_named(items: Any, key: str) -> bool:
    return isinstance(items, list) and all(isinstance(item, Mapping) and _MERGE_KEYS[key] in item for item in items)


def _merged_list(old: list[Any], new: list[Any], key: str, keep_none: bool) -> list[Any]:
    merged = {item[_MERGE_KEYS[key]]: item for item in old}
    for item in new:
        name = item[_MERGE_KEYS[key]]
        if key == "env":
            merged.pop(name, None)  # $(VAR) sees only earlier entries, so the later layer's order must hold
        blend = name in merged and key not in _REPLACED_WHOLE
        merged[name] = _merged(merged[name], item, keep_none=keep_none) if blend else item
    return list(merged.values())
