"""Reads numbers as scripts print them: in JSON, in a Python dict, in quotes, or as NumPy and tensors show theirs."""

import json
import re

from msgspec import Struct

METRICS_MARKER = "TRAINJOB_METRICS"
_DECODER = json.JSONDecoder(parse_int=float)
_NUMBER = r"[-+]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]+)?|nan|inf(?:inity)?)"
# Such as np.float32(0.5), tensor([0.5], device='cuda:0') and Array(0.5, dtype=float32).
_TYPE = r"(?:(?:np|numpy)\.(?:float|u?int)\d*|(?:tf\.)?tensor|array|decimal)"
_WRAPPED = rf"{_TYPE}\((?:\[ *({_NUMBER}) *\]|'?({_NUMBER})'?)"
_WHOLE_VALUE = re.compile(rf"({_NUMBER})|{_WRAPPED}(?:\)|, *[a-z_]+=.*\))", re.IGNORECASE)
# A comma before a digit may be a decimal one or group thousands, so what stands before it is not the number.
_LEADING_VALUE = re.compile(rf"(?:['\"]?((?>{_NUMBER}))|(?>{_WRAPPED}))(?![\w*]|[.,:][0-9])", re.IGNORECASE)
_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?|[][(){},:]|[^][(){},:'"]+""")
_TENSORFLOW_SCALAR = re.compile(r"<tf\.Tensor: shape=\(\), dtype=\w+, numpy=([-+.\w]+)>")
_NOT_MEANT_AS_NUMBERS = ("True", "False", "None", "true", "false", "null")
_START = re.compile(METRICS_MARKER + r"(?:[:\s]+|(?=\{)|$)")


class Reading(Struct):
    numbers: dict[str, float] = {}
    problem: str = ""  # Why some or all of the line gave no number.


def read_report(line: str) -> Reading | None:
    """None if it is no `TRAINJOB_METRICS` line."""
    found = _START.search(line)
    return read_mapping(line[found.end() :]) if found else None


def read_mapping(text: str) -> Reading:
    values = _json_values(text) or _python_values(text)
    if values is None:
        return Reading(problem="it has no complete JSON object or dict after that word")
    numbers: dict[str, float] = {}
    unread: list[str] = []
    for name, value in values.items():
        if (number := _whole_number(value)) is not None:
            numbers[name] = number
        elif value is not None and not isinstance(value, bool) and value not in _NOT_MEANT_AS_NUMBERS:
            unread.append(name)
    if unread:
        return Reading(numbers, f"the value of {unread[0][:64]!r} is not one number")
    return Reading(numbers, "" if numbers else "it holds no number")


def leading_number(text: str) -> float | None:
    """A pattern's group may take the comma or bracket after its number too."""
    found = _LEADING_VALUE.match(text.strip())
    return _value_of(found) if found else None


def _whole_number(value: object) -> float | None:
    if isinstance(value, float):
        return value
    found = _WHOLE_VALUE.fullmatch(value.strip()) if isinstance(value, str) else None
    return _value_of(found) if found else None


def _value_of(found: re.Match[str]) -> float:
    return float(next(filter(None, found.groups())))


def _json_values(text: str) -> dict[str, object] | None:
    try:
        values = _DECODER.raw_decode(text)[0]
    except ValueError, RecursionError:
        return None
    return values if isinstance(values, dict) else None


def _python_values(text: str) -> dict[str, object] | None:
    """Each value as its text. Python's parser would not do, because a tensor shows `grad_fn=<...>`."""
    if not text.startswith("{"):
        return None
    values: dict[str, object] = {}
    name, part, depth = "", "", 0
    for token in _TOKEN.findall(_TENSORFLOW_SCALAR.sub(r"\1", text), 1):
        if depth or token not in (":", ",", "}"):
            part += token
            depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        elif token == ":":
            name, part = _unquoted(part), ""
        else:
            if name:
                values[name] = _unquoted(part)
            elif part.strip():  # As in {'loss': 0,5}.
                return None
            if token == "}":
                return values
            name, part = "", ""
    return None


def _unquoted(text: str) -> str:
    text = text.strip()
    return text[1:-1] if text[:1] in ("'", '"') and text.endswith(text[0]) else text
