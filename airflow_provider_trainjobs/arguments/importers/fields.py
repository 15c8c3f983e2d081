"""Reads a manifest field by field, so that whatever nobody read can be named."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

_KIND_NAMES = {str: "text", bool: "true or false", list: "a list", dict: "a mapping"}


class Report:
    def __init__(self) -> None:
        self.notes: list[str] = []
        self.problems: list[str] = []
        self.opened: list[Fields] = []

    def note(self, path: str, text: str) -> None:
        self.notes.append(f"{path}: {text}")

    def refuse(self, path: str, why: str) -> None:
        self.problems.append(f"{path}: {why}")

    def refuse_the_unread(self) -> None:
        for fields in self.opened:
            for key in fields.keys():  # noqa: SIM118
                hint = "".join(f"; did you mean {close}?" for close in get_close_matches(key, fields.asked, n=1))
                fields.refuse(
                    key, f"is not a known field here, so its effect is unknown{hint or '; move or remove it'}"
                )


class Fields:
    """A mapping of the manifest. Reading a field takes it out. No message repeats a value, which may be secret."""

    def __init__(self, data: Mapping[str, Any], path: str, report: Report) -> None:
        self._data, self.path, self.report = dict(data), path, report
        self.asked: set[str] = set()
        report.opened.append(self)

    def __contains__(self, key: str) -> bool:
        return key in self._data

    def keys(self) -> list[str]:
        return list(self._data)

    def path_of(self, key: str) -> str:
        return f"{self.path}.{key}" if self.path else key

    def take(self, key: str) -> Any:
        self.asked.add(key)
        return self._data.pop(key, None)

    def get[T](self, key: str, kind: type[T]) -> T:
        """The kind's empty value if the field is missing or refused."""
        value = self.take(key)
        if isinstance(value, kind):
            return value
        if value is not None:
            self.refuse(key, f"must be {_KIND_NAMES[kind]}")
        return kind()

    def count(self, key: str, *, least: int = 1) -> int | None:
        value = self.take(key)
        if value is None:
            return None
        if re.fullmatch(r"[0-9]{1,12}", str(value)) and int(value) >= least:
            return int(value)
        self.refuse(key, f"must be a whole number from {least} up{placeholder_hint(value)}")
        return None

    def choice[T](self, key: str, options: Mapping[str, T], default: T) -> T:
        given = self.get(key, str)
        if given and given not in options:
            self.refuse(key, f"must be one of {', '.join(options)}")
        return options.get(given, default)

    def child(self, key: str) -> Fields:
        return Fields(self.get(key, dict), self.path_of(key), self.report)

    def children(self, key: str) -> list[Fields]:
        items = self.get(key, list)
        if not all(isinstance(item, dict) for item in items):
            self.refuse(key, "must be a list of mappings")
            return []
        return [Fields(item, f"{self.path_of(key)}[{position}]", self.report) for position, item in enumerate(items)]

    def rest(self) -> dict[str, Any]:
        """What is left, to be passed on as it is."""
        rest, self._data = self._data, {}
        return rest

    def note(self, key: str, text: str) -> None:
        self.report.note(self.path_of(key), text)

    def no_effect(self, key: str, why: str, *, unless: tuple[object, ...] = ()) -> None:
        """`unless` are the values that ask for what happens here anyway."""
        if (value := self.take(key)) is not None and value not in unless:
            self.note(key, f"has no effect: {why}")

    def refuse(self, key: str, why: str) -> None:
        self._data.pop(key, None)
        self.report.refuse(self.path_of(key), why)

    def refuse_if_set(self, key: str, why: str) -> None:
        if self.take(key):
            self.refuse(key, why)


def placeholder_hint(value: object) -> str:
    if re.search(r"\$\{?\w|<[\w-]+>", str(value)):
        return ". It holds a placeholder: fill it in, or write it as Jinja, such as {{ params.name }}"
    return ""
