"""Merge patch (RFC 7386) and JSON patch (RFC 6902). Neither changes the document that it is given."""

import copy


class PatchError(Exception):
    pass


def merge_patch(document, patch):
    if not isinstance(patch, dict):
        return patch
    result = dict(document) if isinstance(document, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merge_patch(result.get(key), value)
    return result


def json_patch(document, operations):
    document = copy.deepcopy(document)
    for operation in operations:
        try:
            _apply(document, operation)
        except KeyError, IndexError, TypeError, ValueError:
            raise PatchError(f"{operation['op']} failed at {operation['path']}") from None
    return document


def _apply(document, operation):
    *steps, last = (step.replace("~1", "/").replace("~0", "~") for step in operation["path"].split("/")[1:])
    parent = document
    for step in steps:
        parent = parent[int(step) if isinstance(parent, list) else step]
    in_list = isinstance(parent, list)
    if in_list:
        last = len(parent) if last == "-" else int(last)
    match operation["op"]:
        case "test":
            # Kubernetes lets a test for null pass on a key that is missing.
            if (parent[last] if in_list else parent.get(last)) != operation["value"]:
                raise ValueError
        case "add" if in_list:
            parent.insert(last, operation["value"])
        case "add":
            parent[last] = operation["value"]
        case "replace":
            if not in_list and last not in parent:
                raise KeyError(last)
            parent[last] = operation["value"]
        case "remove":
            del parent[last]
        case other:
            raise NotImplementedError(f"the JSON patch operation {other}")
