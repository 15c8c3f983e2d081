"""The regular expressions that read curves from a job's log.

They are RE2's, whose time grows only in step with a line's length, and which lets other threads run meanwhile.
"""

from functools import lru_cache
from typing import Annotated, Any

from pydantic import AfterValidator

from airflow_provider_trainjobs.model.history import MAX_NAME_CHARACTERS, MAX_SERIES

_MAX_CHARACTERS = 1000
_MAX_INSTRUCTIONS = 2000  # An ordinary pattern has under 100.
_MAX_MEMORY_BYTES = 1024 * 1024


@lru_cache(maxsize=256)
def compiled(pattern: str) -> Any:
    """Raises ValueError, in words that follow the pattern's name."""
    import re2  # Most jobs have no pattern, and need not wait for this.

    if len(pattern) > _MAX_CHARACTERS:
        raise ValueError(f"is over {_MAX_CHARACTERS:,} characters long")
    options = re2.Options()
    options.log_errors, options.max_mem = False, _MAX_MEMORY_BYTES
    try:
        expression = re2.compile(pattern, options)
    except re2.error as error:
        raise ValueError(
            f"is not a regular expression of RE2: {error.args[0].decode(errors='replace')}. "
            r'RE2 has no look-around and no back-reference; r"\bloss=(\S+)" matches loss but not val_loss'
        ) from None
    if expression.programsize > _MAX_INSTRUCTIONS:
        raise ValueError("is too complex to try on every line; write + or * in place of large counts such as {500}")
    if expression.groups != 1:
        raise ValueError(
            rf'has {expression.groups} groups, and needs one, around the number, as in r"loss=(\S+)"; '
            "write any other as (?:...)"
        )
    return expression


def _is_usable(pattern: str) -> str:
    if "\b" in pattern:
        raise ValueError(r'holds a backspace; write it as a raw string, r"...", so that \b reaches the pattern')
    compiled(pattern)
    return pattern


def _has_usable_names(patterns: dict[str, str]) -> dict[str, str]:
    for name in patterns:
        if not (0 < len(name) <= MAX_NAME_CHARACTERS and name.isprintable()):
            raise ValueError(f"{name[:80]!r} must be 1 to {MAX_NAME_CHARACTERS} printable characters, to name a curve")
    if (count := len(patterns.keys() - {"step", "total_steps"})) > MAX_SERIES:
        raise ValueError(f"names {count} curves, and a job has at most {MAX_SERIES}")
    return patterns


MetricPatterns = Annotated[dict[str, Annotated[str, AfterValidator(_is_usable)]], AfterValidator(_has_usable_names)]
