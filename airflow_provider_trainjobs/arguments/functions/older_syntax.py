"""A definition written out again, for a pod whose Python is too old to read it as it stands."""

import ast
from typing import Any


def for_older_pythons(tree: ast.Module) -> dict[str, Any]:
    """ast.unparse gives `except A, B:` its parentheses, and an f-string other quotes than those inside it."""
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            used = {each.id for line in node.body for each in ast.walk(line) if isinstance(each, ast.Name)}
            if not used & {getattr(parameter, "name", "") for parameter in node.type_params}:
                node.type_params = []
    source = ast.unparse(tree)
    pairs = zip(_statements(ast.parse(source)), _statements(tree), strict=True)
    starts = {new.lineno: old.lineno for new, old in pairs}
    lines = [tree.body[0].lineno]
    for number in range(1, source.count("\n") + 2):
        lines.append(starts.get(number, lines[-1]))
    return {"source": source, "lines": lines[1:]}


def _statements(tree: ast.Module) -> list[ast.stmt]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.stmt)]
