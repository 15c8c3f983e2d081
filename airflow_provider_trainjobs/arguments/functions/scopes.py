"""Which variable a name in a DAG file means, and whether the file changes it after a definition has read it."""

import ast
import inspect
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_OWN_SCOPES = (*_FUNCTIONS, ast.ClassDef, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_CHANGING_METHODS = ("add", "append", "clear", "extend", "insert", "pop", "remove", "setdefault", "sort", "update")


class Scopes:
    """A definition is given by its first line."""

    def __init__(self, file: ast.Module) -> None:
        self._file = file
        self._bindings: dict[ast.AST, dict[str, list[Any]]] = {}

    def locals_around(self, line: int) -> dict[str, ast.AST]:
        """The variables of the enclosing functions, each with the innermost function that has it."""
        functions = (node for node in self._around(line) if isinstance(node, _FUNCTIONS))
        return {name: function for function in functions for name in self.bound_in(function)}

    def bound_in(self, scope: ast.AST) -> dict[str, list[Any]]:
        """The nodes that give each name a value."""
        if scope not in self._bindings:
            found: dict[str, list[Any]] = {}
            nodes = list(in_scope(scope))
            for node in nodes:
                match node:
                    case ast.Import() | ast.ImportFrom():
                        for alias in node.names:
                            found.setdefault(alias.asname or alias.name.partition(".")[0], []).append(node)
                    case (
                        ast.Name(id=name, ctx=ast.Store())
                        | ast.arg(arg=name)
                        | ast.FunctionDef(name=name)
                        | ast.AsyncFunctionDef(name=name)
                        | ast.ClassDef(name=name)
                    ):
                        found.setdefault(name, []).append(node)
            declared = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
            self._bindings[scope] = {name: found[name] for name in found.keys() - declared}
        return self._bindings[scope]

    def changes_later(self, name: str, line: int, *, or_its_parts: bool) -> bool:
        """Below the definition, or in a loop around it."""
        scope = self.locals_around(line).get(name, self._file)
        loops = (node.lineno for node in self._around(line) if isinstance(node, ast.For | ast.While))
        first_line = min(loops, default=line)
        stores: list[Any] = [
            node for node in self.bound_in(scope).get(name, []) if isinstance(node, ast.Name | ast.stmt)
        ]
        if or_its_parts:
            stores += [node for node in in_scope(scope) if _stores_into(node) == name]
        return any(node.lineno >= first_line and not isinstance(node, ast.Import | ast.ImportFrom) for node in stores)

    def sets_attribute(self, owner: str, name: str) -> bool:
        """`name` is "*" for a call of setattr."""
        return bool({(owner, name), ("cls", name)} & self._attributes_set)

    @cached_property
    def _attributes_set(self) -> set[tuple[str, str]]:
        found: set[tuple[str, str]] = set()
        for node in ast.walk(self._file):
            match node:
                case ast.Attribute(value=owner, attr=name, ctx=ast.Store()):
                    found.add((ast.unparse(owner).rpartition(".")[2], name))
                case ast.Call(func=ast.Name(id="setattr"), args=[ast.Name(id=owner_name), *_]):
                    found.add((owner_name, "*"))
        return found

    def _around(self, line: int) -> Iterator[ast.AST]:
        """The statements that hold this line, the outermost first."""
        nodes: list[Any] = list(self._file.body)
        while nodes:
            node = nodes.pop()
            if getattr(node, "lineno", 0) < line <= getattr(node, "end_lineno", line):
                yield node
                nodes += ast.iter_child_nodes(node)


def in_scope(node: ast.AST) -> Iterator[ast.AST]:
    """A nested function or class is given, but not what is inside it."""
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, _OWN_SCOPES):
            yield from in_scope(child)


def _stores_into(node: ast.AST) -> str | None:
    """The `a` of `a.b["c"] = 1`, or of `a.b.append(1)`."""
    if isinstance(node, ast.Call) and getattr(node.func, "attr", None) in _CHANGING_METHODS:
        node = node.func
    elif not (isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store)):
        return None
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return getattr(node, "id", None)


def run_when_defined(node: ast.AST) -> Iterator[Any]:
    """Decorators, bases, defaults and a class's body. Of an annotation only its calls, as it may name a later class."""
    yield node
    for field, content in ast.iter_fields(node):
        is_deferred = field == "body" and isinstance(node, (*_FUNCTIONS, ast.Lambda))
        if is_deferred or isinstance(node, ast.TypeAlias):
            continue
        children = [each for each in (content if isinstance(content, list) else [content]) if isinstance(each, ast.AST)]
        if field in ("annotation", "returns"):
            children = [each for child in children for each in ast.walk(child) if isinstance(each, ast.Call)]
        for child in children:
            yield from run_when_defined(child)


def enclosed_by(defined: Any) -> dict[str, object]:
    """The variables of enclosing functions, such as one with @dag, that a function or a class's methods use."""
    enclosed = {}
    for function in _functions_of(defined):
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # It has no value yet.
                enclosed[name] = cell.cell_contents
    return enclosed


def _functions_of(defined: Any) -> Iterator[Any]:
    if not inspect.isclass(defined):
        yield from filter(inspect.isfunction, [defined])
        return
    own = vars(defined)
    tables = ("__dataclass_fields__", "__pydantic_fields__", "__private_attributes__")
    for member in (*own.values(), *(field for table in tables for field in own.get(table, {}).values())):
        if inspect.isclass(member):
            is_nested = member.__qualname__.startswith(f"{defined.__qualname__}.")
            yield from _functions_of(member) if is_nested else ()
            continue
        held = (getattr(member, name, None) for name in ("__wrapped__", "fget", "fset", "func", "default_factory"))
        functions = (inspect.unwrap(each) for each in (member, *held) if inspect.isfunction(each))
        # A decorator's own function, or an inherited field's, has the variables of another place.
        yield from (each for each in functions if each.__code__.co_qualname.startswith(f"{defined.__qualname__}."))
