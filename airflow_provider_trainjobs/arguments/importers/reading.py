"""From a manifest's file to its documents, as plain data."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jinja2
import yaml

from airflow_provider_trainjobs.arguments.importers import pasted_text
from airflow_provider_trainjobs.arguments.importers.fields import Report
from airflow_provider_trainjobs.arguments.importers.templating import Template, UnreadableError
from airflow_provider_trainjobs.model.diagnosis import invalid

MAX_MANIFEST_BYTES = 1024 * 1024
MAX_VALUES = 100_000
_TAG = "tag:yaml.org,2002:"
# Kubernetes wants text under these keys, so 3.10, 007 and `no` stay as they were written.
_TEXT_KEYS = {"command", "args", "value", "tag", "name", "image"}
_TEXT_TABLES = {"labels", "annotations", "nodeSelector", "env"}


def read_documents(
    path: Path, label: str, environment: jinja2.Environment, variables: Mapping[str, Any], report: Report
) -> list[Any]:
    """`label` stands for the file in messages."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_MANIFEST_BYTES + 1)
        if len(content) > MAX_MANIFEST_BYTES:
            raise UnreadableError("is over the limit of 1 MiB")
        text = yaml.reader.Reader(content).prefix(len(content)).strip("\ufeff\0")
        return _parse(Template(text, environment, variables), lambda note: report.note(label, note))
    except (OSError, UnreadableError) as error:
        raise invalid(f"{label}: {error}") from None
    except yaml.reader.ReaderError as error:
        raise invalid(f"{label}: is not UTF-8 text at position {error.position}; save it as UTF-8") from None
    except RecursionError:
        raise invalid(f"{label}: is nested too deeply, or has an anchor inside itself") from None


def _parse(template: Template, note: Callable[[str], None]) -> list[Any]:
    converter = _Converter(template, note)
    try:
        documents = [converter.plain(node) for node in yaml.compose_all(template.yaml, _Loader)]
    except yaml.MarkedYAMLError as error:  # its own message quotes the line, which may hold a secret
        line = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = pasted_text.cause_of(error, template.yaml)
        raise UnreadableError(cause or f"is not valid YAML{line}: {error.problem}") from None
    return [document for document in documents if document is not None]


class _Loader(yaml.composer.Composer, yaml.CSafeLoader):
    """libyaml's parser, which takes the same tabs as kubectl. Its composer would crash on deep nesting."""

    def __init__(self, text: str) -> None:
        yaml.CSafeLoader.__init__(self, text)
        yaml.composer.Composer.__init__(self)


class _Converter:
    def __init__(self, template: Template, note: Callable[[str], None]) -> None:
        self._template, self._note = template, note
        self._constructor = yaml.constructor.SafeConstructor()
        self._count = 0

    def plain(self, node: yaml.Node, key: str = "", *, as_text: bool = False) -> Any:
        """`key` is the one that the node stands under."""
        self._count += 1
        if self._count > MAX_VALUES:
            raise UnreadableError(f"has over {MAX_VALUES:,} values once its anchors are expanded")
        if not node.tag.startswith(_TAG):
            raise UnreadableError(f"line {node.start_mark.line + 1} has the tag {node.tag}; put the value in quotes")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, key)
        if isinstance(node, yaml.SequenceNode):
            items = [self.plain(item, as_text=as_text) for item in node.value]
            return [
                item.value if value is None and as_text else value
                for item, value in zip(node.value, items, strict=True)
            ]
        return self._scalar(node, as_text)

    def _scalar(self, node: Any, as_text: bool) -> Any:
        _refuse_an_odd_space(node)
        kind = node.tag.removeprefix(_TAG)
        if kind == "null":
            return None
        if kind in ("int", "float", "bool") and not as_text:
            try:
                return self._constructor.construct_object(node)
            except KeyError, ValueError:
                raise UnreadableError(f"line {node.start_mark.line + 1} does not hold a valid {kind}") from None
        structure = None if node.style else self._template.structure(node.value)
        return self._template.filled(node.value) if structure is None else structure

    def _mapping(self, node: yaml.MappingNode, under: str) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            line = key_node.start_mark.line + 1
            if not isinstance(key_node, yaml.ScalarNode):
                raise UnreadableError(f"line {line} has a key that is not text")
            _refuse_an_odd_space(key_node)
            key = self._template.filled(key_node.value)
            if key_node.tag == _TAG + "merge":
                sources = self.plain(value_node, under)
                for source in sources if isinstance(sources, list) else [sources]:
                    if not isinstance(source, dict):
                        raise UnreadableError(f"line {line} merges something that is not a mapping")
                    merged = {**source, **merged}
                continue
            if key in own:
                self._note(f"line {line} repeats {key}, so the earlier one has no effect")
            own[key] = self.plain(value_node, key, as_text=key in _TEXT_KEYS or under in _TEXT_TABLES)
        # To Kubernetes, a field with no value is one that is not there.
        return {key: value for key, value in {**merged, **own}.items() if value is not None}


def _refuse_an_odd_space(node: yaml.ScalarNode) -> None:
    if complaint := pasted_text.odd_space_in(node):
        raise UnreadableError(complaint)
