"""Definitions that are written as an assignment: a type's alias, a type variable, a lambda, a class from a call."""

import ast
import enum
import inspect
import types

from airflow_provider_trainjobs.arguments.functions.scopes import in_scope


def defining_assignment(name: str, value: object, file: ast.Module) -> ast.stmt | None:
    """The file's one statement that sets `name`, if running it again in the pod gives the like of `value`."""
    nodes = list(in_scope(file))
    if sum(isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store) for node in nodes) != 1:
        return None
    for node in nodes:
        match node:
            case (
                ast.Assign(targets=[ast.Name(id=target)], value=written)
                | ast.AnnAssign(target=ast.Name(id=target), value=written)
                | ast.TypeAlias(name=ast.Name(id=target), value=written)
            ) if target == name and _is_a_definition(value, written):
                return node
    return None


def _is_a_definition(value: object, written: ast.expr | None) -> bool:
    if isinstance(written, ast.Lambda):  # Its defaults would be worked out again.
        return inspect.isfunction(value) and not (value.__defaults__ or value.__kwdefaults__)
    if isinstance(value, types.GenericAlias) or type(value).__module__ == "typing":
        return True
    return isinstance(written, ast.Call) and inspect.isclass(value) and issubclass(value, tuple | enum.Enum)
