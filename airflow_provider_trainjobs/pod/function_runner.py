"""Calls a decorated function in the user's image, which has Python 3.8 or later and nothing of this package."""

from __future__ import annotations

import ast
import json
import linecache
import os
import sys
import traceback
from typing import Any

CALL_FILE = "call.json"
# A launcher's own variable comes first, since its processes also inherit those of the pod.
_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "HOROVOD_RANK", "RANK", "PADDLE_TRAINER_ID")


def bare_definition(source: str, first_line: int) -> ast.Module:
    """The function at its own lines and columns, less the decorators and annotations, which belong to the DAG."""
    if source[0].isspace():
        block: Any = ast.parse("if 1:\n" + source).body[0]
        first_line -= 1
    else:
        block = ast.parse(source)
    function = block.body[0]
    function.decorator_list, function.returns = [], None
    for node in ast.walk(function.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    return ast.increment_lineno(ast.Module([function], []), first_line - 1)


def main() -> None:
    with open(os.path.join(os.path.dirname(__file__), CALL_FILE), encoding="utf-8") as file:
        call = json.load(file)
    path, source, first_line = call["path"], call["source"], call["first_line"]
    lines = ["\n"] * (first_line - 1) + [line + "\n" for line in source.split("\n")]
    linecache.cache[path] = (len(source), None, lines, path)
    sys.path[0] = os.environ["TRAINJOB_FILES_DIR"]
    namespace: dict[str, Any] = {"__name__": "__main__"}
    try:
        exec(compile(bare_definition(source, first_line), path, "exec", call["flags"], dont_inherit=True), namespace)
        value = namespace[call["name"]](*call["args"], **call["kwargs"])
    except Exception as error:
        # Python's own hook would look for the DAG file on disk, and begin with this frame.
        own_frames = error.__traceback__.tb_next if error.__traceback__ else None
        sys.stderr.write("".join(traceback.format_exception(type(error), error, own_frames)))
        sys.exit(1)
    ranks = [os.environ[name] for name in (*_RANK_VARIABLES, "TRAINJOB_NODE_RANK") if name in os.environ]
    if ranks[0] == "0":
        _hand_back(value)


def _hand_back(value: object) -> None:
    try:
        text = json.dumps(value, default=_plain)
    except (TypeError, ValueError) as error:
        # The task then fails for its result, and is not retried: the training is done.
        text = f"Bad return value: {error}"
    with open(os.environ["TRAINJOB_RESULT_FILE"], "w", encoding="utf-8") as file:
        file.write(text)


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # tensors, arrays and their scalars
        return value.tolist()
    raise TypeError(f"JSON cannot hold a {type(value).__name__}")


if __name__ == "__main__":
    main()
