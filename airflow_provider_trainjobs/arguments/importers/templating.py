"""Jinja in a manifest. What an expression gives stays text: it can never add or end a YAML field."""

import json
import re
import traceback
from collections.abc import Mapping
from typing import Any

import jinja2
from markupsafe import Markup

# YAML is parsed with a token in the place of each value. Private-use characters are ordinary text to it.
_TOKEN = re.compile("\ue000(\\d+)\ue001")
_HARMLESS = re.compile(r"(\w[\w./-]*)?", re.ASCII)
_USE_RAW = "Put {% raw %} and {% endraw %} around text that is not meant for Jinja, such as a script's own {{ }}"


class UnreadableError(Exception):
    """What is wrong with a file, in words that follow its name."""


class Template:
    def __init__(self, text: str, environment: jinja2.Environment, variables: Mapping[str, Any]) -> None:
        self._values: list[Any] = []

        # With a context, Jinja does not fold constants past this function.
        @jinja2.pass_context
        def finalize(_: object, value: Any) -> Markup:
            if isinstance(value, Markup):  # a macro's output, `| safe` and `| tojson` are meant as YAML
                return value
            text = str(value)
            return Markup(text if _HARMLESS.fullmatch(text) or type(value) in (int, float) else self._token(value))

        if _TOKEN.search(text):
            raise UnreadableError("holds the private-use characters U+E000 and U+E001, which are reserved")
        # The shell's ${#name} would open a Jinja comment.
        text = text.replace("${#", "$" + self._token("{#"))
        overlay = environment.overlay(finalize=finalize, autoescape=True)
        overlay.keep_trailing_newline = True
        try:
            self.yaml = overlay.from_string(text).render(variables)
        except jinja2.TemplateSyntaxError as error:
            raise UnreadableError(f"line {error.lineno} is not valid Jinja: {error.message}. {_USE_RAW}") from None
        except jinja2.UndefinedError as error:
            raise UnreadableError(
                f"its Jinja cannot be rendered{_on_which_line(error)}: {error}. {_USE_RAW}. "
                "A task has Airflow's variables, such as `params`; give them to `trainjobs render` with --var"
            ) from None
        except (jinja2.TemplateError, ArithmeticError, TypeError, ValueError) as error:
            raise UnreadableError(f"its Jinja cannot be rendered{_on_which_line(error)}: {error}. {_USE_RAW}") from None

    def filled(self, text: str) -> str:
        return _TOKEN.sub(lambda match: str(self._values[int(match[1])]), text)

    def structure(self, text: str) -> Any:
        """The list or mapping that `text` stands for as a whole, if any."""
        if (match := _TOKEN.fullmatch(text)) and isinstance(value := self._values[int(match[1])], list | tuple | dict):
            return json.loads(json.dumps(value, default=str))
        return None

    def _token(self, value: Any) -> str:
        self._values.append(value)
        return f"\ue000{len(self._values) - 1}\ue001"


def _on_which_line(error: Exception) -> str:
    """Jinja puts the template's lines into the traceback."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == "<template>"]
    return f" on line {lines[-1]}" if lines else ""
