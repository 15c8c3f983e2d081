"""From the text of a definition in a DAG file, which Python 3.14 has read, to a tree that this Python can run."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Iterator
from typing import Any

DEFAULT_PREFIX = "trainjob_default_"
ANNOTATE = "trainjob_annotation"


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
    if not isinstance(defined, (ast.FunctionDef, ast.AsyncFunctionDef)):
        return tree
    if is_the_task:
        defined.decorator_list = []
    if not defined.decorator_list:
        defined.returns = None
        for node in ast.walk(defined.args):
            if isinstance(node, ast.arg):
                node.annotation = None
    for name, holder, position in defaults_of(defined.args):
        if name in sent_defaults:
            holder[position] = ast.copy_location(ast.Name(DEFAULT_PREFIX + name, ast.Load()), holder[position])
    return tree


def defaults_of(arguments: ast.arguments) -> Iterator[tuple[str, list[Any], int]]:
    """Each parameter that has a default, with the list that holds that and its place there."""
    positional = [*arguments.posonlyargs, *arguments.args]
    for position, parameter in enumerate(positional[len(positional) - len(arguments.defaults) :]):
        yield parameter.arg, arguments.defaults, position
    for position, parameter in enumerate(arguments.kwonlyargs):
        if arguments.kw_defaults[position]:
            yield parameter.arg, arguments.kw_defaults, position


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
