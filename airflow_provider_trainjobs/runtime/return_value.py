"""From a job's result to what its task returns. A function's result carries types that JSON lacks."""

import functools
import json
import math
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from airflow.sdk.serde import deserialize, serialize

from airflow_provider_trainjobs.arguments.functions.scopes import enclosed_by
from airflow_provider_trainjobs.judge.result import bad_result
from airflow_provider_trainjobs.pod.function_runner import DAG_MODULE
from airflow_provider_trainjobs.pod.function_values import REFUSAL, TAG, decode
from airflow_provider_trainjobs.runtime.typed_value import TypedItems, TypedValue

_REMEDY = "return plain data, or write the value to storage and return its path."
_KEYS_OF_AIRFLOW = {"__classname__", "__id__", "__type"}
_NOT_IN_DATABASES = re.compile("[\0\ud800-\udfff]")


def without_non_finite(result: Any) -> Any:
    """XCom cannot hold NaN or an infinity, and a finished training must not be lost to one."""
    if isinstance(result, dict):
        return None if result.get(TAG) == "float" else {key: without_non_finite(item) for key, item in result.items()}
    return [without_non_finite(item) for item in result] if isinstance(result, list) else result


def return_value(result: Any, function: Callable[..., Any] | None, task: Any = None, ti: Any = None) -> Any:
    """Raises a Problem. A class is looked for only in the DAG file and in modules that are loaded already.

    For a task, the value comes in the form that XCom gives back unchanged.
    """

    def find_class(name: str) -> Any:
        module, _, path = name.partition(":")
        outermost, *inner = path.split(".")
        if module == DAG_MODULE and function:
            scope = {**function.__globals__, **enclosed_by(function)}
        else:
            scope = vars(sys.modules[module]) if module in sys.modules else {}
        if outermost not in scope or "<locals>" in inner:
            raise ValueError(f"{path} is a class that the DAG file neither defines nor imports")
        return functools.reduce(getattr, inner, scope[outermost])

    if isinstance(result, dict) and result.get(TAG) == REFUSAL:
        raise bad_result(f"cannot be sent back: {result.get('value')}", _REMEDY)
    try:
        value = decode(result, find_class)
        if task and task.do_xcom_push:  # Airflow would otherwise fail the task afterwards, and retry it.
            plain, value = value, _for_xcom(value, "the return value")
            if task.multiple_outputs and plain is not None:
                _push_outputs(plain, value, task, ti)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise bad_result(
            f"is a return value that Airflow cannot take: {str(error).partition('. ')[0]}", _REMEDY
        ) from None
    return value


def _push_outputs(plain: Any, carried: Any, task: Any, ti: Any) -> None:
    """Airflow takes `-> dict[int, float]` for multiple_outputs, but then refuses keys that are not text."""
    if not isinstance(plain, dict):
        raise TypeError(f"the return value is a {type(plain).__name__}, but multiple_outputs or `-> dict` needs a dict")
    if isinstance(carried, TypedValue):
        task.multiple_outputs = False
        as_text = {str(key): item for key, item in plain.items()}
        for key in as_text:
            ti.xcom_push(key, _for_xcom(plain.get(key, as_text[key]), f"the return value[{key!r}]"))


def _for_xcom(value: Any, place: str) -> Any:
    """Only the parts that need it are wrapped, so that the rest stays plain for the UI and the REST API."""
    kind = type(value)
    if kind in (list, tuple, set, frozenset):
        return kind(_for_xcom(item, f"{place}[{index}]") for index, item in enumerate(value))
    if kind is dict and all(type(key) is str and _is_kept(key) and key not in _KEYS_OF_AIRFLOW for key in value):
        return {key: _for_xcom(item, f"{place}[{key!r}]") for key, item in value.items()}
    if isinstance(value, dict | tuple):
        return TypedItems(value, place)
    return value if _is_kept(value) else TypedValue(value, place)


def _is_kept(value: Any) -> bool:
    """Whether XCom gives it back as it is."""
    if type(value) is str:
        return not _NOT_IN_DATABASES.search(value)
    if type(value) is int:
        return value.bit_length() < 64  # A task reaches its supervisor through MessagePack.
    if value is None or type(value) in (bool, float):
        return math.isfinite(value or 0)
    with suppress(Exception):  # Serializers raise all kinds.
        back = deserialize(json.loads(json.dumps(serialize(value))))
        return type(back) is type(value) and bool(back == value) and repr(back) == repr(value)
    return False
