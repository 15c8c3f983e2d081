"""What a function needs from its DAG file: imports, constants, helper functions and classes."""

import ast
import builtins
import inspect
import symtable
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from airflow_provider_trainjobs.pod import function_runner as runner
from airflow_provider_trainjobs.pod.function_values import CannotTravelError, encode

_NOT_IN_PODS = ("airflow", "airflow_provider_trainjobs")


class Dependencies:
    """Collects the parts that the pod runs, each after those that it needs. Raises CannotTravelError."""

    def __init__(self, function: Callable[..., Any], flags: int, sent_files: Collection[str]) -> None:
        self.parts: list[dict[str, Any]] = []
        self._function, self._flags = function, flags
        self._file = Path(function.__code__.co_filename)
        self._sent = {name.partition("/")[0].removesuffix(".py") for name in sent_files}
        self._imports = _imports_by_name(ast.parse("".join(inspect.findsource(function)[0])))
        self._values: dict[str, object] = {function.__code__.co_name: function}
        self._add_definition(function.__code__.co_name, function)

    def encode(self, value: object, place: str) -> Any:
        try:
            return encode(value, place, self._name_class)
        except RecursionError:
            raise CannotTravelError(f"{place} contains itself") from None

    def _name_class(self, kind: type) -> str:
        if kind.__module__ != self._function.__module__:
            self._check_importable(kind.__module__, kind.__qualname__)
            return f"{kind.__module__}:{kind.__qualname__}"
        path = kind.__qualname__.rpartition("<locals>.")[2]
        outermost = path.partition(".")[0]
        self._add(outermost, kind if outermost == path else self._function.__globals__.get(outermost))
        return f"{runner.DAG_MODULE}:{path}"

    def _add(self, name: str, value: Any) -> None:
        if name in self._values:
            if self._values[name] is not value and name != self._function.__code__.co_name:
                raise CannotTravelError(f"{name} names two different things in the DAG file")
            return
        self._values[name] = value
        defined = inspect.unwrap(value) if callable(value) and not inspect.isclass(value) else value
        is_definition = inspect.isfunction(defined) or inspect.isclass(defined)
        if is_definition and defined.__module__ == self._function.__module__ and defined.__name__ == name:
            self._add_definition(name, defined)
        elif statements := self._statements_that_import(name, value):
            self.parts += [{"source": ast.unparse(each), "first_line": each.lineno} for each in statements]
        else:
            self.parts.append({"name": name, "value": self.encode(value, name)})

    def _add_definition(self, name: str, defined: Any) -> None:
        try:
            lines, first_line = inspect.getsourcelines(defined)
        except OSError, TypeError:
            raise CannotTravelError(f"the source of {name} cannot be read, so it must be defined in a file") from None
        tree = runner.definition("".join(lines), first_line, is_the_task=defined is self._function)
        scope = {**self._function.__globals__, **_enclosed_by(self._function), **_enclosed_by(defined)}
        for used in self._outside_names(tree):
            if used in scope and not used.startswith("__"):
                self._add(used, scope[used])
            elif used not in (name, "__name__", *self._values) and not hasattr(builtins, used):
                raise CannotTravelError(f"{name} uses {used}, which cannot travel")
        self.parts.append({"name": name, "source": "".join(lines), "first_line": first_line})

    def _outside_names(self, tree: ast.Module) -> list[str]:
        # pydantic and dataclasses read a class's annotations, even where they are only text.
        is_class = isinstance(tree.body[0], ast.ClassDef)
        future = "from __future__ import annotations\n" if self._flags and not is_class else ""
        try:
            table = symtable.symtable(future + ast.unparse(tree), "", "exec")
        except SyntaxError as error:  # It assigns to a variable of an enclosing function.
            raise CannotTravelError(f"{getattr(tree.body[0], 'name', '')} cannot stand alone: {error.msg}") from None
        symbols = [each for each in _symbols(table) if each.is_global()]
        set_inside = {each.get_name() for each in symbols if each.is_assigned() or each.is_imported()}
        # Where the DAG file has a name of its own, that is the one that its author meant.
        provided = set_inside - self._function.__globals__.keys()
        return sorted({each.get_name() for each in symbols if each.is_referenced()} - provided)

    def _statements_that_import(self, name: str, value: object) -> list[ast.stmt]:
        """A constant travels as its value, which needs no module in the image."""
        statements = self._imports.get(name, [])
        if not (inspect.ismodule(value) or callable(value)):
            with suppress(CannotTravelError):
                encode(value, name, str)
                return []
        for statement in statements:
            source = statement.module if isinstance(statement, ast.ImportFrom) else statement.names[0].name
            self._check_importable(source or "", name)
        return list(statements)

    def _check_importable(self, module: str, name: str) -> None:
        package = module.partition(".")[0]
        if package in _NOT_IN_PODS:
            raise CannotTravelError(f"{name} comes from {package}, which the pods do not have")
        path = Path(getattr(sys.modules.get(module), "__file__", None) or "/")
        imported_from = path.parents[module.count(".") + (path.name == "__init__.py") :][:1]
        is_beside_the_dag = any(folder in self._file.parents[:-1] for folder in imported_from)
        if is_beside_the_dag and package not in self._sent:
            raise CannotTravelError(
                f"{name} comes from {package}, beside the DAG file; send that with `files`, or in `workdir`"
            )


def _imports_by_name(tree: ast.AST) -> dict[str, list[ast.Import | ast.ImportFrom]]:
    """One statement for each name. `import a.b` and `import a.c` both give the name `a`."""
    found: dict[str, list[ast.Import | ast.ImportFrom]] = {}
    nodes = list(ast.iter_child_nodes(tree))
    while nodes:
        node = nodes.pop(0)
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                one = ast.Import([alias]) if isinstance(node, ast.Import) else ast.ImportFrom(node.module, [alias], 0)
                one.lineno = node.lineno
                name = alias.asname or alias.name.partition(".")[0]
                if name not in found or ("." in alias.name and node.col_offset == 0):
                    found.setdefault(name, []).append(one)
        nodes += ast.iter_child_nodes(node)
    return found


def _enclosed_by(defined: Any) -> dict[str, object]:
    """The variables of enclosing functions, such as one with @dag, that a function or a class's methods use."""
    enclosed = {}
    for function in filter(inspect.isfunction, vars(defined).values() if inspect.isclass(defined) else [defined]):
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # It has no value yet.
                enclosed[name] = cell.cell_contents
    return enclosed


def _symbols(table: symtable.SymbolTable) -> Iterator[symtable.Symbol]:
    yield from table.get_symbols()
    for child in table.get_children():
        yield from _symbols(child)
