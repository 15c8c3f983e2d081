"""From the text of a definition in a DAG file, which Python 3.14 has read, to a tree that this Python can run."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

ANNOTATE = "trainjob_annotation"
_FIELD_MAKERS = ("field", "Field", "PrivateAttr", "ib", "attrib")


class Default(NamedTuple):
    """The text of a parameter's default, or of a value in a class's body."""

    path: tuple[str, ...]  # The nested classes and the method, then its own name.
    holder: Any  # A list of nodes, or a node's attributes.
    position: int | str
    is_in_a_field: bool = False  # As in `field(default=1)`.

    @property
    def written(self) -> Any:
        return self.holder[self.position]

    @property
    def key(self) -> str:
        return ".".join(self.path)


def default_name(key: str) -> str:
    """The variable that has the sent value while its definition runs."""
    return "trainjob_default_" + key.replace(".", "__")


def parse(source: str, first_line: int, *, forgiving: bool = False) -> ast.Module:
    """At its own lines and columns."""
    is_indented = source[0].isspace()
    text = "\n" * (first_line - 1 - is_indented) + "if 1:\n" * is_indented + source
    tree: Any = ast.parse(text)
    if forgiving:
        _forgive_annotations(tree, text)
    return ast.Module(tree.body[0].body[:1], []) if is_indented else ast.Module(tree.body, [])


def parse_rewritten(source: str, lines: list[int], *, forgiving: bool) -> ast.Module:
    """`lines` has the DAG file's line for each of the source's. The columns are no longer true."""
    tree = parse(source, 1, forgiving=forgiving)
    for node in ast.walk(tree):
        if hasattr(node, "lineno"):
            line = lines[node.lineno - 1]
            vars(node).update(lineno=line, end_lineno=line, col_offset=0, end_col_offset=0)
    return tree


def stand_alone(tree: ast.Module, *, is_the_task: bool, sent_defaults: Collection[str]) -> ast.Module:
    """Less the task's decorator and the annotations that nothing reads, and with names for the sent defaults."""
    defined = tree.body[0]
    for default in list(defaults_of(defined)):
        if default.key in sent_defaults:
            name = ast.Name(default_name(default.key), ast.Load())
            default.holder[default.position] = ast.copy_location(name, default.written)
    if not isinstance(defined, (ast.FunctionDef, ast.AsyncFunctionDef)):
        return tree
    if is_the_task:
        defined.decorator_list = []
    if not defined.decorator_list:
        defined.returns = None
        for node in ast.walk(defined.args):
            if isinstance(node, ast.arg):
                node.annotation = None
    return tree


def defaults_of(defined: ast.AST, path: tuple[str, ...] = ()) -> Iterator[Default]:
    if isinstance(defined, (ast.FunctionDef, ast.AsyncFunctionDef)):
        arguments = defined.args
        positional = [*arguments.posonlyargs, *arguments.args]
        for position, parameter in enumerate(positional[len(positional) - len(arguments.defaults) :]):
            yield Default((*path, parameter.arg), arguments.defaults, position)
        for position, parameter in enumerate(arguments.kwonlyargs):
            if arguments.kw_defaults[position]:
                yield Default((*path, parameter.arg), arguments.kw_defaults, position)
    for line in defined.body if isinstance(defined, ast.ClassDef) else ():
        if isinstance(line, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            yield from defaults_of(line, (*path, line.name))
        elif isinstance(line, (ast.Assign, ast.AnnAssign)) and line.value:
            targets: list[Any] = line.targets if isinstance(line, ast.Assign) else [line.target]
            if len(targets) == 1 and isinstance(targets[0], ast.Name):
                yield from _assigned(line, (*path, targets[0].id))


def _assigned(line: Any, path: tuple[str, ...]) -> Iterator[Default]:
    called = getattr(line.value, "func", None)
    if getattr(called, "id", getattr(called, "attr", None)) not in _FIELD_MAKERS:
        yield Default(path, vars(line), "value")
    elif line.value.args:
        yield Default(path, line.value.args, 0, is_in_a_field=True)
    else:
        defaults = (keyword for keyword in line.value.keywords if keyword.arg == "default")
        yield from (Default(path, vars(keyword), "value", is_in_a_field=True) for keyword in defaults)


def _forgive_annotations(tree: ast.Module, text: str) -> None:
    """Before 3.14, Python works an annotation out at once, and fails on a later class or on `int | None`.

    The future import is no cure, as it would turn all of them into text for dataclasses and argument parsers.
    """
    no_parameters = ast.arguments([], [], None, [], [], None, [])
    for node in list(ast.walk(tree)):
        for field in ("annotation", "returns"):
            annotation = getattr(node, field, None)
            if annotation and not isinstance(annotation, (ast.Constant, ast.Starred)):
                arguments = [
                    ast.Lambda(no_parameters, annotation),
                    ast.Constant(ast.get_source_segment(text, annotation)),
                ]
                call = ast.Call(ast.Name(ANNOTATE, ast.Load()), arguments, [])
                setattr(node, field, ast.fix_missing_locations(ast.copy_location(call, annotation)))


def annotate(work_out: Callable[[], object], text: str) -> object:
    try:
        return work_out()
    except (AttributeError, NameError, TypeError):
        return text
