"""A function and its arguments as files for the pod."""

import __future__

import ast
import builtins
import inspect
import json
import symtable
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from airflow_provider_trainjobs.model.diagnosis import invalid
from airflow_provider_trainjobs.pod import function_runner as runner

FOLDER = "trainjob-function"
RUNNER = f"{FOLDER}/runner.py"


def function_files(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, str]:
    source, first_line = _source(function)
    flags = function.__code__.co_flags & __future__.annotations.compiler_flag
    if outside := _outside_names(function, ast.unparse(runner.bare_definition(source, first_line)), flags):
        raise invalid(
            f"{function.__name__}: uses {', '.join(outside)} from outside the function, and only the function "
            "reaches the pods. Import or define each inside it, or pass it as an argument"
        )
    call = {
        "name": function.__code__.co_name,
        "path": function.__code__.co_filename,
        "source": source,
        "first_line": first_line,
        "flags": flags,
        "args": [_as_json(position, value) for position, value in enumerate(args, start=1)],
        "kwargs": {name: _as_json(name, value) for name, value in kwargs.items()},
    }
    return {RUNNER: inspect.getsource(runner), f"{FOLDER}/{runner.CALL_FILE}": json.dumps(call)}


def _source(function: Callable[..., Any]) -> tuple[str, int]:
    name = getattr(function, "__name__", "the function")
    if hasattr(function, "__wrapped__"):
        raise invalid(f"{name}: has another decorator, which would not reach the pods; apply it inside the function")
    deferred = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
    if not inspect.isfunction(function) or function.__code__.co_name == "<lambda>":
        raise invalid(f"{name}: must be written with `def`")
    if function.__code__.co_flags & deferred:
        raise invalid(f"{name}: must return its result, so it can be neither async nor a generator")
    try:
        lines, first_line = inspect.getsourcelines(function)
    except OSError:
        raise invalid(f"{name}: its source cannot be read, so it must be defined in a file") from None
    return "".join(lines), first_line


def _outside_names(function: Callable[..., Any], definition: str, flags: int) -> list[str]:
    code = function.__code__
    if enclosed := set(code.co_freevars) - {code.co_name}:
        return sorted(enclosed)
    future = "from __future__ import annotations\n" if flags else ""
    symbols = [each for each in _symbols(symtable.symtable(future + definition, "", "exec")) if each.is_global()]
    used = {each.get_name() for each in symbols if each.is_referenced()}
    set_inside = {each.get_name() for each in symbols if each.is_assigned() or each.is_imported()}
    # Where the DAG file has a name of its own, that is the one that its author meant.
    provided = {*dir(builtins), *set_inside} - function.__globals__.keys()
    return sorted(used - provided - {code.co_name, "__name__"})


def _symbols(table: symtable.SymbolTable) -> Iterator[symtable.Symbol]:
    yield from table.get_symbols()
    for child in table.get_children():
        yield from _symbols(child)


def _as_json(name: object, value: object) -> Any:
    try:
        return json.loads(json.dumps(value, default=_unwrapped))
    except (TypeError, ValueError) as error:
        raise invalid(f"argument {name}: {error}. Pass text, numbers, lists and mappings") from None


def _unwrapped(value: object) -> Any:
    """Airflow hands over params, and the outputs of a mapped task, in lazy collections."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence) and not isinstance(value, bytes | bytearray):
        return list(value)
    raise TypeError(f"JSON cannot hold a {type(value).__name__}")
