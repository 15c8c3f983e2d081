"""Calls a decorated function in the user's image, which has Python 3.8 or later and nothing of this package."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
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


def main() -> None:
    try:
        call, values, decode = _load()
        value = getattr(sys.modules[DAG_MODULE], call["name"])(*decode(call["args"]), **decode(call["kwargs"]))
    except Exception as error:
        # Python's own hook would look for the DAG file on disk, and begin with the frames of this one.
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename == __file__:
            frames = frames.tb_next
        sys.stderr.write("".join(traceback.format_exception(type(error), error, frames)))
        sys.exit(1)
    ranks = [os.environ[name] for name in (*_RANK_VARIABLES, "TRAINJOB_NODE_RANK") if name in os.environ]
    if ranks[0] == "0":
        with open(os.environ["TRAINJOB_RESULT_FILE"], "w", encoding="utf-8") as file:
            file.write(_as_result(value, values, call["max_result_bytes"]))


def _load() -> tuple[Any, Any, Any]:
    """Builds the DAG file's module. Returns the call, the module function_values and its decoder."""
    with open(os.path.join(os.path.dirname(__file__), CALL_FILE), encoding="utf-8") as file:
        call = json.load(file)
    sys.path[0] = os.path.dirname(__file__)
    values: Any = importlib.import_module("function_values")
    sources: Any = importlib.import_module("function_source")
    sys.path[0] = os.environ["TRAINJOB_FILES_DIR"]
    module = sys.modules[DAG_MODULE] = types.ModuleType(DAG_MODULE)
    if "TRAINJOB_RAY_NODES" in os.environ:  # Ray's workers cannot import these modules, so their functions go whole.
        for each in (module, sources):
            importlib.import_module("ray.cloudpickle").register_pickle_by_value(each)
    _show_in_tracebacks(call)
    decode = functools.partial(values.decode, find_class=_find_class)
    setattr(module, sources.ANNOTATE, sources.annotate)
    for part in call["parts"]:
        if "value" in part:
            *owners, attribute = part["name"].split(".")
            setattr(functools.reduce(getattr, owners, module), attribute, decode(part["value"]))
            continue
        defaults = part.get("defaults", {})
        vars(module).update({sources.default_name(key): decode(value) for key, value in defaults.items()})
        is_the_task = part.get("name") == call["name"]
        tree = sources.stand_alone(_parse(part, call, sources), is_the_task=is_the_task, sent_defaults=defaults)
        exec(compile(tree, call["path"], "exec", call["flags"], dont_inherit=True), vars(module))
    for package, complaint in call["doubtful_imports"].items():
        if package not in sys.modules and not importlib.util.find_spec(package):
            sys.exit(f"{call['path']}, {complaint}.")
    return call, values, decode


def _parse(part: Any, call: Any, sources: Any) -> Any:
    forgiving = sys.version_info < (3, 14) and not call["flags"]
    with contextlib.suppress(SyntaxError):
        return sources.parse(part["source"], part["first_line"], forgiving=forgiving)
    text, lines = part["older"]["source"], part["older"]["lines"]
    try:
        return sources.parse_rewritten(text, lines, forgiving=forgiving)
    except SyntaxError as error:
        line = lines[min(error.lineno or 1, len(lines)) - 1]
    sys.exit(
        f"{call['path']}, line {line}: {part['name']} uses syntax that the image's Python "
        f"{sys.version_info[0]}.{sys.version_info[1]} lacks. Rewrite it, or use an image with a later Python.\n"
        f"    {linecache.getline(call['path'], line).strip()}"
    )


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
elif __name__ == "__mp_main__":  # A process that multiprocessing starts afresh, such as a data loader's.
    _load()
