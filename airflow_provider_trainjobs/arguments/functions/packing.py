"""A function and its arguments as files for the pod."""

import __future__

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from airflow_provider_trainjobs import pod
from airflow_provider_trainjobs.arguments.functions.dependencies import Dependencies
from airflow_provider_trainjobs.arguments.functions.inner_imports import doubtful_imports
from airflow_provider_trainjobs.model.diagnosis import invalid
from airflow_provider_trainjobs.model.record import MAX_RESULT_BYTES
from airflow_provider_trainjobs.pod.function_runner import CALL_FILE
from airflow_provider_trainjobs.pod.function_values import CannotTravelError

FOLDER = "trainjob-function"
RUNNER = f"{FOLDER}/function_runner.py"


def function_files(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], job: Mapping[str, Any] | None = None
) -> dict[str, str]:
    """`job` has the arguments of the job, which say what else its pods will have."""
    _check_form(function)
    job = job or {}
    sent_files = [*job.get("files", ()), *(job["workdir"].importable if job.get("workdir") else ())]
    sent = {name.partition("/")[0].removesuffix(".py") for name in sent_files}
    code = function.__code__
    flags = code.co_flags & __future__.annotations.compiler_flag
    try:
        needs = Dependencies(function, sent)
        arguments = {
            "args": [needs.encode(value, f"argument {position}") for position, value in enumerate(args, start=1)],
            "kwargs": {name: needs.encode(value, f"argument {name}") for name, value in kwargs.items()},
        }
    except CannotTravelError as error:
        raise invalid(f"{function.__name__}: {error}. Pass plain data, and make the rest inside the function") from None
    try:
        doubtful = doubtful_imports(needs.parts, Path(code.co_filename), sent, job)
    except CannotTravelError as error:
        raise invalid(f"{function.__name__}: {error}") from None
    call = {"name": code.co_name, "path": code.co_filename, "flags": flags, "max_result_bytes": MAX_RESULT_BYTES}
    files = {**pod.scripts("function_runner.py", "function_source.py", "function_values.py")}
    files[CALL_FILE] = json.dumps({**call, "parts": needs.parts, "doubtful_imports": doubtful, **arguments})
    return {f"{FOLDER}/{name}": text for name, text in files.items()}


def _check_form(function: Callable[..., Any]) -> None:
    name = getattr(function, "__name__", "the function")
    if hasattr(function, "__wrapped__"):
        raise invalid(f"{name}: has another decorator, which would not reach the pods; apply it inside the function")
    deferred = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
    if not inspect.isfunction(function) or function.__code__.co_name == "<lambda>":
        raise invalid(f"{name}: must be written with `def`")
    if function.__code__.co_flags & deferred:
        raise invalid(f"{name}: must return its result, so it can be neither async nor a generator")
    try:
        inspect.findsource(function)
    except OSError:
        raise invalid(f"{name}: its source cannot be read, so it must be defined in a file") from None
