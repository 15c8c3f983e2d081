"""Imports inside a function, which would otherwise fail only when they are reached, perhaps after the training."""

import ast
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from airflow_provider_trainjobs.pod import function_source
from airflow_provider_trainjobs.pod.function_values import CannotTravelError

NOT_IN_PODS = ("airflow", "airflow_provider_trainjobs")
_PROVIDES_MODULES = re.compile(r"\bsys\.path\b|\baddsitedir\b|\bpip\b")


def doubtful_imports(
    parts: Iterable[Mapping[str, Any]], dag_file: Path, sent: Collection[str], job: Mapping[str, Any]
) -> dict[str, str]:
    """Raises CannotTravelError, or gives the packages that only the pod can look for, with the error for each."""
    trees = [function_source.parse(part["source"], part["first_line"]) for part in parts if "older" in part]
    if any(_PROVIDES_MODULES.search(ast.unparse(tree)) for tree in trees):
        return {}
    requirements = "\n".join(job["requirements"].files.values()) if job.get("requirements") else ""
    has_more = bool(requirements or job.get("volumes")) or "PYTHONPATH" in str(job)
    folders = [dag_file.parent, *(folder for folder in dag_file.parents[1:] if str(folder) in sys.path)]
    doubtful = {}
    for line, module in (found for tree in trees for found in _unguarded(tree)):
        if module.startswith("."):
            raise CannotTravelError(f"line {line} has a relative import, and in the pod the function is in no package")
        package = module.partition(".")[0]
        if package in sent or package in sys.stdlib_module_names:
            continue
        files = [path for folder in folders if (path := folder / f"{package}.py").is_file()]
        if package in NOT_IN_PODS:
            reason, is_certain = "which the pods do not have", "airflow" not in requirements.lower()
        elif files or any(any((folder / package).glob("*.py")) for folder in folders):
            reason = "which is beside the DAG file and is not sent; send it with `files`, or in `workdir`"
            # A project's package is often built into its image, and a DAG file is often named after a library.
            is_certain = not has_more and any(b"airflow" not in path.read_bytes() for path in files)
        else:
            continue
        doubtful[package] = f"line {line} imports {package}, {reason}"
        if is_certain:
            raise CannotTravelError(f"{doubtful[package]}. If the image has it, put the import in a `try`")
    return doubtful


def _unguarded(node: ast.AST) -> Iterator[tuple[int, str]]:
    guarded: Collection[ast.AST] = []
    match node:
        case ast.Import():
            yield from ((node.lineno, alias.name) for alias in node.names)
        case ast.ImportFrom():
            yield node.lineno, "." * node.level + (node.module or "")
        case ast.Try() | ast.TryStar() if node.handlers:  # A handler's import is reached only if another has failed.
            guarded = [*node.body, *node.handlers]
        case ast.With() if any("suppress(" in ast.unparse(item) for item in node.items):
            guarded = node.body
        case ast.If() if ast.unparse(node.test).endswith("TYPE_CHECKING"):
            guarded = node.body
    for child in ast.iter_child_nodes(node):
        if child not in guarded:
            yield from _unguarded(child)
