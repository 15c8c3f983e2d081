"""What a function needs from its DAG file: imports, constants, helper functions and classes."""

import ast
import builtins
import inspect
import symtable
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from airflow_provider_trainjobs.arguments.functions import live_values
from airflow_provider_trainjobs.arguments.functions.assignments import defining_assignment
from airflow_provider_trainjobs.arguments.functions.inner_imports import NOT_IN_PODS
from airflow_provider_trainjobs.arguments.functions.older_syntax import for_older_pythons
from airflow_provider_trainjobs.arguments.functions.scopes import Scopes, enclosed_by, run_when_defined
from airflow_provider_trainjobs.pod import function_runner as runner
from airflow_provider_trainjobs.pod import function_source
from airflow_provider_trainjobs.pod.function_values import CannotTravelError, encode

_Place = tuple[int, ...]  # Parts are run in this order.


class Dependencies:
    """Collects the parts that the pod runs. Raises CannotTravelError."""

    def __init__(self, function: Callable[..., Any], sent_modules: Collection[str]) -> None:
        self._parts: list[tuple[_Place, dict[str, Any]]] = []
        self._function = function
        self._file = Path(function.__code__.co_filename)
        self._sent = sent_modules
        self._text = "".join(inspect.findsource(function)[0])
        self._tree = ast.parse(self._text)
        self._scopes = Scopes(self._tree)
        self._imports = _imports_by_name(self._tree)
        self._values: dict[str, object] = {function.__code__.co_name: function}
        self._add_definition(function.__code__.co_name, function)

    @property
    def parts(self) -> list[dict[str, Any]]:
        """In the order in which the DAG file made them, as two classes may well use each other."""
        return [part for _, part in sorted(self._parts, key=lambda each: each[0])]

    def encode(self, value: object, place: str, classes: list[type] | None = None) -> Any:
        """Adds the classes of the value and its parts to `classes`."""

        def name_class(kind: type) -> str:
            if classes is not None:
                classes.append(kind)
            return self._name_class(kind)

        try:
            return encode(value, place, name_class, exact=True)
        except RecursionError:
            raise CannotTravelError(f"{place} contains itself") from None

    def _place_of(self, defined: Any) -> _Place:
        """What a function such as one with @dag defines comes after all that the file itself does."""
        name = defined.__qualname__.partition(".")[0]
        if "<locals>" not in defined.__qualname__ and name in self._function.__globals__:
            return self._place_of_global(name)
        if inspect.isfunction(defined):
            return 2, defined.__code__.co_firstlineno
        return 2, vars(defined).get("__firstlineno__", 0)

    def _place_of_global(self, name: str) -> _Place:
        return 1, list(self._function.__globals__).index(name)

    @contextmanager
    def _if_it_can_travel(self) -> Iterator[None]:
        parts, values = list(self._parts), dict(self._values)
        try:
            yield
        except CannotTravelError:
            self._parts, self._values = parts, values

    def _name_class(self, kind: type) -> str:
        if kind.__module__ != self._function.__module__:
            self._check_importable(kind.__module__, kind.__qualname__)
            return f"{kind.__module__}:{kind.__qualname__}"
        path = kind.__qualname__.rpartition("<locals>.")[2]
        outermost = path.partition(".")[0]
        known = self._values if "<locals>" in kind.__qualname__ else self._function.__globals__
        self._add(outermost, kind if outermost == path else known.get(outermost))
        return f"{runner.DAG_MODULE}:{path}"

    def _claim(self, name: str, value: object) -> bool:
        """Whether the name is new. In the pod, all that travels shares one module."""
        if name not in self._values:
            self._values[name] = value
            return True
        known = self._values[name]
        is_the_task = known is self._function and getattr(value, "function", None) is known  # With its decorator.
        is_equal = type(value) is type(known) and type(value) in (int, float, str) and value == known
        if not (known is value or is_the_task or is_equal):
            raise CannotTravelError(f"{name} names two different things in the DAG file; rename one of them")
        return False

    def _add(self, name: str, value: Any) -> None:
        if not self._claim(name, value):
            return
        defined = inspect.unwrap(value) if callable(value) and not inspect.isclass(value) else value
        is_definition = inspect.isfunction(defined) or inspect.isclass(defined)
        if assignment := self._assignment_of(name, value):
            source = " " * assignment.col_offset + (ast.get_source_segment(self._text, assignment) or "")
            self._add_source(name, value, source, assignment.lineno, self._place_of_global(name))
        elif is_definition and defined.__module__ == self._function.__module__ and defined.__name__ == name:
            self._add_definition(name, defined)
        elif statements := self._statements_that_import(name, value):
            self._parts += [((0, 0), {"source": ast.unparse(each), "first_line": each.lineno}) for each in statements]
        else:
            self._add_value(name, value, (0, 0))

    def _add_value(self, name: str, value: object, earliest: _Place) -> None:
        encoded, after = self._encode_with_place(value, name)
        self._parts.append(((*max(after, earliest), 1), {"name": name, "value": encoded}))

    def _encode_with_place(self, value: object, name: str) -> tuple[Any, _Place]:
        """The place is that of the last of the file's classes that the value needs."""
        classes: list[type] = []
        encoded = self.encode(value, name, classes)
        own = (self._place_of(kind) for kind in classes if kind.__module__ == self._function.__module__)
        return encoded, max(own, default=(0, 0))

    def _assignment_of(self, name: str, value: object) -> ast.stmt | None:
        is_global = self._function.__globals__.get(name, self) is value
        return defining_assignment(name, value, self._tree) if is_global else None

    def _add_definition(self, name: str, defined: Any) -> None:
        try:
            lines, first_line = inspect.getsourcelines(defined)
        except OSError, TypeError:
            raise CannotTravelError(f"the source of {name} cannot be read, so it must be defined in a file") from None
        self._add_source(name, defined, "".join(lines), first_line, self._place_of(defined))

    def _add_source(self, name: str, defined: Any, source: str, first_line: int, place: _Place) -> None:
        scope = self._scope_of(defined, first_line)
        tree = function_source.parse(source, first_line)
        defaults, unchanged = self._defaults(name, defined, tree, scope, place)
        function_source.stand_alone(tree, is_the_task=defined is self._function, sent_defaults=defaults)
        needed = self._outside_names(tree, with_annotations=False)
        enclosing = self._scopes.locals_around(first_line)
        for used in sorted(needed - {*map(function_source.default_name, defaults), "__name__"}):
            if used in scope and not used.startswith("__"):
                self._add(used, scope[used])
            elif hasattr(builtins, used) and used not in enclosing:
                self._claim(used, getattr(builtins, used))
            elif used != name:
                raise CannotTravelError(f"{name} uses {used}, which cannot travel")
        self._check_runs_alike(name, tree, first_line, {used: scope[used] for used in needed & scope.keys()}, unchanged)
        # An annotation may name what only a type checker imports. Those of a class's fields are read by libraries.
        for used in sorted(self._outside_names(tree, with_annotations=True) & scope.keys() - needed):
            if used in _names_in_fields(tree):
                self._add(used, scope[used])
            elif not self._assignment_of(used, scope[used]):  # An older Python may fail on an alias that nothing reads.
                with self._if_it_can_travel():
                    self._add(used, scope[used])
        part = {"name": name, "source": source, "first_line": first_line, "defaults": defaults}
        older = for_older_pythons(function_source.parse(source, first_line))
        self._parts.append((place, {**part, "older": older}))
        if defined is not self._function and isinstance(tree.body[0], ast.FunctionDef | ast.ClassDef):
            self._add_attributes(name, place, unchanged)

    def _scope_of(self, defined: Any, first_line: int) -> dict[str, Any]:
        """An enclosing function's variable hides the file's, even if Python has not kept its value."""
        enclosing = self._scopes.locals_around(first_line)
        scope = {name: value for name, value in self._function.__globals__.items() if name not in enclosing}
        around_the_task = self._scopes.locals_around(self._function.__code__.co_firstlineno)
        # What only a decorator, a base or an annotation names is in no closure of the definition itself.
        kept = {name: value for name, value in self._values.items() if _is_local_definition(value)}
        for name, function in enclosing.items():
            lines = {node.lineno for node in self._scopes.bound_in(function)[name]}
            if statements := [each for each in self._imports.get(name, []) if each.lineno in lines]:
                kept[name] = _imported_by(statements[-1])
        shared = enclosed_by(self._function).items()
        kept |= {name: value for name, value in shared if around_the_task.get(name) is enclosing.get(name)}
        kept |= {base.__name__: base for base in getattr(defined, "__bases__", ()) if _is_local_definition(base)}
        kept |= enclosed_by(defined)
        return scope | {name: value for name, value in kept.items() if name in enclosing}

    def _defaults(
        self, name: str, defined: Any, tree: ast.Module, scope: dict[str, Any], place: _Place
    ) -> tuple[dict[str, Any], dict[str, tuple[ast.AST, object]]]:
        """As values, since in `rate=rate` the name may have moved on by now. Then those whose text is still true."""
        sent: dict[str, Any] = {}
        unchanged: dict[str, tuple[ast.AST, object]] = {}
        defaults = list(function_source.defaults_of(tree.body[0]))
        times_written = Counter(default.key for default in defaults)
        classes = (node for node in ast.walk(tree) if isinstance(node, ast.ClassDef) and inspect.isclass(defined))
        in_classes = {each for node in classes for each in self._scopes.bound_in(node)}
        for default in defaults:
            value, written = live_values.value_of(default, defined), default.written
            if value is live_values.UNKNOWN or times_written[default.key] > 1:
                continue
            is_a_variable = isinstance(written, ast.Name) and written.id not in in_classes
            meant = scope.get(written.id, getattr(builtins, written.id, self)) if is_a_variable else self
            if meant is value or (isinstance(written, ast.Constant) and repr(written.value) == repr(value)):
                unchanged[default.key] = written, value
            elif type(meant).__name__ not in ("Field", "FieldInfo"):
                label = f"{name}.{default.key}" if inspect.isclass(defined) else f"the default of {default.key}"
                is_untrue = is_a_variable or live_values.has_other_length(written, value)
                with nullcontext() if is_untrue else self._if_it_can_travel():
                    encoded, after = self._encode_with_place(value, label)
                    if after < place:
                        sent[default.key] = encoded
        return sent, unchanged

    def _add_attributes(self, name: str, place: _Place, unchanged: dict[str, tuple[ast.AST, object]]) -> None:
        """They may have been set since. One that cannot travel is left to the definition, if that is what made it."""
        for path, owner, value in live_values.attributes_of(self._values[name]):
            key, owner_name = ".".join(path), getattr(owner, "__name__", name)
            if key in unchanged and unchanged[key][1] is value:
                continue
            is_data = not (hasattr(value, "__get__") or key.startswith("_"))
            is_set = self._scopes.sets_attribute(owner_name, path[-1])
            is_set |= is_data and self._scopes.sets_attribute(owner_name, "*")
            with nullcontext() if is_set else self._if_it_can_travel():
                self._add_value(f"{name}.{key}", value, place)

    def _check_runs_alike(
        self, name: str, tree: ast.Module, line: int, used: dict[str, Any], unchanged: dict[str, tuple[ast.AST, object]]
    ) -> None:
        """What was not sent as a value is worked out again in the pod, and must find there what it found here."""
        still_true = {written for written, _ in unchanged.values()}
        for node in run_when_defined(tree):
            if getattr(node, "attr", getattr(node, "id", None)) in ("environ", "getenv"):
                raise CannotTravelError(f"{name} reads the environment in line {node.lineno}, and the pod has another")
            if not isinstance(node, ast.Name) or isinstance(node.ctx, ast.Store) or node in still_true:
                continue
            if node.id in used:
                is_data = not (callable(used[node.id]) or inspect.ismodule(used[node.id]))
                changes = self._scopes.changes_later(node.id, line, or_its_parts=is_data)
            else:
                changes = self._scopes.sets_attribute(name, node.id)
            if changes:
                raise CannotTravelError(f"{name} uses {node.id}, which the DAG file changes after line {node.lineno}")

    def _outside_names(self, tree: ast.Module, *, with_annotations: bool) -> set[str]:
        future = "" if with_annotations else "from __future__ import annotations\n"
        try:
            table = symtable.symtable(future + ast.unparse(tree), "", "exec")
        except SyntaxError as error:  # It assigns to a variable of an enclosing function.
            raise CannotTravelError(f"{getattr(tree.body[0], 'name', '')} cannot stand alone: {error.msg}") from None
        symbols = [each for each in _symbols(table) if each.is_global()]
        set_inside = {each.get_name() for each in symbols if each.is_assigned() or each.is_imported()}
        # Where the DAG file has a name of its own, that is the one that its author meant.
        provided = set_inside - self._function.__globals__.keys()
        return {each.get_name() for each in symbols if each.is_referenced()} - provided

    def _statements_that_import(self, name: str, value: object) -> list[ast.stmt]:
        """A constant travels as its value, which needs no module in the image. Those of sys describe one process."""
        statements = [each for each in self._imports.get(name, []) if _imported_by(each) is value]
        is_from_sys = any(getattr(each, "module", None) == "sys" for each in statements)
        if not (inspect.ismodule(value) or callable(value) or is_from_sys):
            with suppress(CannotTravelError):
                encode(value, name, str, exact=True)
                return []
        # `import a.b` and `import a.c` both give the name `a`. One inside a function or an `if` may never have run.
        statements[1:] = [each for each in statements[1:] if "." in each.names[0].name and each.col_offset == 0]
        for statement in statements:
            source = statement.module if isinstance(statement, ast.ImportFrom) else statement.names[0].name
            self._check_importable(source or "", name)
        return list(statements)

    def _check_importable(self, module: str, name: str) -> None:
        package = module.partition(".")[0]
        if package in NOT_IN_PODS:
            raise CannotTravelError(f"{name} comes from {package}, which the pods do not have")
        path = Path(getattr(sys.modules.get(module), "__file__", None) or "/")
        imported_from = path.parents[module.count(".") + (path.name == "__init__.py") :][:1]
        is_beside_the_dag = any(folder in self._file.parents[:-1] for folder in imported_from)
        if is_beside_the_dag and package not in self._sent:
            raise CannotTravelError(
                f"{name} comes from {package}, beside the DAG file; send that with `files`, or in `workdir`"
            )


def _imports_by_name(tree: ast.AST) -> dict[str, list[ast.Import | ast.ImportFrom]]:
    """Each with one name, the outermost first."""
    found: dict[str, list[ast.Import | ast.ImportFrom]] = {}
    nodes = list(ast.iter_child_nodes(tree))
    while nodes:
        node = nodes.pop(0)
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                one = ast.Import([alias]) if isinstance(node, ast.Import) else ast.ImportFrom(node.module, [alias], 0)
                name = alias.asname or alias.name.partition(".")[0]
                found.setdefault(name, []).append(ast.copy_location(one, node))
        nodes += ast.iter_child_nodes(node)
    return found


def _imported_by(statement: ast.Import | ast.ImportFrom) -> object:
    """The DAG file may have bound the name to something else since."""
    alias = statement.names[0]
    if isinstance(statement, ast.ImportFrom):
        return getattr(sys.modules.get(statement.module or ""), alias.name, None)
    return sys.modules.get(alias.name if alias.asname else alias.name.partition(".")[0])


def _names_in_fields(tree: ast.Module) -> set[str]:
    lines = (line for node in ast.walk(tree) if isinstance(node, ast.ClassDef) for line in node.body)
    annotations = (line.annotation for line in lines if isinstance(line, ast.AnnAssign))
    return {node.id for annotation in annotations for node in ast.walk(annotation) if isinstance(node, ast.Name)}


def _is_local_definition(value: Any) -> bool:
    return (inspect.isclass(value) or inspect.isfunction(value)) and "<locals>" in value.__qualname__


def _symbols(table: symtable.SymbolTable) -> Iterator[symtable.Symbol]:
    yield from table.get_symbols()
    for child in table.get_children():
        yield from _symbols(child)
