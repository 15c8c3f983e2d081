"""What a manifest picks up from a web page, a chat or an editor, and YAML's own errors do not name."""

import re
import unicodedata

import yaml

_ODD_SPACE = "[\u00a0\u2000-\u200b\u202f\u3000]"
# Inside a value, such a space may be meant. Here it stands where YAML needs an ordinary one.
_AS_SYNTAX = re.compile(rf"(?:^-?|:)({_ODD_SPACE})|({_ODD_SPACE})$")
_IN_A_LINES_SYNTAX = re.compile(rf"^ *(?:- *)?(?:[\w./-]+: *)?({_ODD_SPACE})")
_FENCES = ("```", "~~~")


def odd_space_in(node: yaml.ScalarNode) -> str | None:
    """YAML takes these for letters, so a line that is indented by them often parses, as something else."""
    match = None if node.style else _AS_SYNTAX.search(node.value)
    return _about_a_space(node.start_mark.line, match[1] or match[2]) if match else None


def cause_of(error: yaml.MarkedYAMLError, text: str) -> str | None:
    if not (mark := error.problem_mark):
        return None
    lines = text.splitlines()[: mark.line + 1]
    for number, line in enumerate(lines):
        if line.startswith(_FENCES):
            return f"line {number + 1} is a Markdown fence; keep only the lines between the fences"
    if "tab character" in str(error.problem) or (lines and lines[-1][mark.column : mark.column + 1] == "\t"):
        return f"line {mark.line + 1} has a tab where YAML allows only spaces; replace it with spaces"
    # A line that YAML has misread shows as an error only on the next one.
    first = error.context_mark.line if error.context_mark else max(0, mark.line - 1)
    for number, line in enumerate(lines[first:], first):
        if match := _IN_A_LINES_SYNTAX.match(line):
            return _about_a_space(number, match[1])
    return None


def _about_a_space(line: int, space: str) -> str:
    name = f"{unicodedata.name(space).lower()} (U+{ord(space):04X})"
    return f"line {line + 1} has the character {name}, as text from a web page does; replace each with a plain space"
