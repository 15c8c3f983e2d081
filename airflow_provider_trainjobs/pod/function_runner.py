"""Calls a decorated function in the user's image, which has Python 3.8 or later and nothing of this package."""

from __future__ import annotations

import ast
import functools
import importlib
import json
import linecache
import os
import sys
import traceback
import types
from typing import Any

CALL_FILE = "call.json"
DAG_MODULE = "trainjob_dag"  # What travels from the DAG file lives here, where dataclasses and pickle can find it.
# A launcher's own variable comes first, since its processes also inherit those of the pod.
_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "HOROVOD_RANK", "RANK", "PADDLE_TRAINER_ID")


def definition(source: str, first_line: int, *, is_the_task: bool = False) -> ast.Module:
    """At its own lines and columns, less the annotations of functions and the task's decorator, which are the DAG's."""
    if source[0].isspace():
        block: Any = ast.parse("if 1:\n" + source).body[0]
        first_line -= 1
    else:
        block = ast.parse(source)
    defined = block.body[0]
    if is_the_task:
        defined.decorator_list = []
    if isinstance(defined, ast.FunctionDef):
        defined.returns = None
        for node in ast.walk(defined.args):
            if isinstance(node, ast.arg):
                node.annotation = None
    return ast.increment_lineno(ast.Module([defined], []), first_line - 1)


def main() -> None:
    with open(os.path.join(os.path.dirname(__file__), CALL_FILE), encoding="utf-8") as file:
        call = json.load(file)
    sys.path[0] = os.path.dirname(__file__)
    values: Any = importlib.import_module("function_values")
    sys.path[0] = os.environ["TRAINJOB_FILES_DIR"]
    module = sys.modules[DAG_MODULE] = types.ModuleType(DAG_MODULE)
    if "TRAINJOB_RAY_NODES" in os.environ:  # Ray's workers cannot import this module, so its functions travel whole.
        importlib.import_module("ray.cloudpickle").register_pickle_by_value(module)
    _show_in_tracebacks(call)
    decode = functools.partial(values.decode, find_class=_find_class)
    try:
        for part in call["parts"]:
            if "value" in part:
                setattr(module, part["name"], decode(part["value"]))
            else:
                tree = definition(part["source"], part["first_line"], is_the_task=part.get("name") == call["name"])
                exec(compile(tree, call["path"], "exec", call["flags"], dont_inherit=True), vars(module))
        value = getattr(module, call["name"])(*decode(call["args"]), **decode(call["kwargs"]))
    except Exception as error:
        # Python's own hook would look for the DAG file on disk, and begin with this frame.
        own_frames = error.__traceback__.tb_next if error.__traceback__ else None
        sys.stderr.write("".join(traceback.format_exception(type(error), error, own_frames)))
        sys.exit(1)
    ranks = [os.environ[name] for name in (*_RANK_VARIABLES, "TRAINJOB_NODE_RANK") if name in os.environ]
    if ranks[0] == "0":
        with open(os.environ["TRAINJOB_RESULT_FILE"], "w", encoding="utf-8") as file:
            file.write(_as_result(value, values, call["max_result_bytes"]))


def _show_in_tracebacks(call: dict[str, Any]) -> None:
    lines: dict[int, str] = {}
    for part in call["parts"]:
        lines.update(enumerate(part.get("source", "").splitlines(), part.get("first_line", 0)))
    text = [lines.get(number, "") + "\n" for number in range(1, max(lines) + 1)]
    linecache.cache[call["path"]] = (len("".join(text)), None, text, call["path"])


def _find_class(name: str) -> Any:
    module, _, path = name.partition(":")
    return functools.reduce(getattr, path.split("."), importlib.import_module(module))


def _as_result(value: object, values: Any, max_bytes: int) -> str:
    """A refusal fails the task for its result, with no retry: the training is done."""
    try:
        text = json.dumps(
            values.encode(value, "the return value", lambda kind: f"{kind.__module__}:{kind.__qualname__}")
        )
        reason = f"the return value is {len(text):,} bytes as JSON, over the limit of {max_bytes:,}"
        if len(text) <= max_bytes:
            return text
    except values.CannotTravelError as error:
        reason = str(error)
    except RecursionError:
        reason = "the return value contains itself"
    return json.dumps({values.TAG: values.REFUSAL, "value": reason[:1000]})


if __name__ == "__main__":
    main()
