"""From a job's result to what its task returns. A function's result carries types that JSON lacks."""

import functools
import sys
from collections.abc import Callable
from dataclasses import is_dataclass
from typing import Any

from airflow.sdk.serde import serialize

from airflow_provider_trainjobs.arguments.functions.dependencies import enclosed_by
from airflow_provider_trainjobs.judge.result import bad_result
from airflow_provider_trainjobs.pod.function_runner import DAG_MODULE
from airflow_provider_trainjobs.pod.function_values import REFUSAL, TAG, decode

_REMEDY = "return plain data, or write the value to storage and return its path as text."


def without_non_finite(result: Any) -> Any:
    """XCom cannot hold NaN or an infinity, and a finished training must not be lost to one."""
    if isinstance(result, dict):
        return None if result.get(TAG) == "float" else {key: without_non_finite(item) for key, item in result.items()}
    return [without_non_finite(item) for item in result] if isinstance(result, list) else result


def return_value(result: Any, function: Callable[..., Any] | None, task: Any = None) -> Any:
    """Raises a Problem. A class is looked for only in the DAG file and in modules that are loaded already."""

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
        if task is None or task.do_xcom_push:  # Airflow would otherwise fail the task afterwards, and retry it.
            _check_for_xcom(value, "the return value")
            value = _as_outputs(value) if task and task.multiple_outputs and value is not None else value
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise bad_result(
            f"is a return value that Airflow cannot take: {str(error).partition('. ')[0]}", _REMEDY
        ) from None
    return value


def _as_outputs(value: Any) -> dict[str, Any]:
    """Airflow takes `-> dict[int, float]` for multiple_outputs, but refuses the keys that XCom turns into text."""
    if not isinstance(value, dict):
        raise TypeError(f"the return value is a {type(value).__name__}, but multiple_outputs or `-> dict` needs a dict")
    return {str(key): item for key, item in value.items()}


def _check_for_xcom(value: Any, place: str) -> None:
    """Raises TypeError for the innermost part that XCom refuses."""
    try:
        serialize(value)
    except TypeError:
        items = value.items() if isinstance(value, dict) else enumerate(value) if type(value) in (list, tuple) else ()
        for key, item in items:
            _check_for_xcom(item, f"{place}[{key!r}]")
        for name, item in vars(value).items() if is_dataclass(value) and hasattr(value, "__dict__") else ():
            _check_for_xcom(item, f"{place}.{name}")
        raise TypeError(f"{place} is a {type(value).__name__}, which XCom does not hold") from None
