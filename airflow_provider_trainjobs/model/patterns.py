"""Users' regular expressions, which are tried on a job's log.

They are RE2's, whose time grows only in step with a line's length, and which lets other threads run meanwhile.
"""

from functools import lru_cache
from typing import Any

_MAX_CHARACTERS = 1000
_MAX_INSTRUCTIONS = 2000  # An ordinary pattern has under 100.
_MAX_MEMORY_BYTES = 1024 * 1024


@lru_cache(maxsize=256)
def compiled(pattern: str) -> Any:
    """Raises ValueError, in words that follow the pattern's name."""
    import re2  # Most jobs have no pattern, and need not wait for this.

    if "\b" in pattern:
        raise ValueError(r'holds a backspace; write it as a raw string, r"...", so that \b reaches the pattern')
    if len(pattern) > _MAX_CHARACTERS:
        raise ValueError(f"is over {_MAX_CHARACTERS:,} characters long")
    options = re2.Options()
    options.log_errors, options.max_mem = False, _MAX_MEMORY_BYTES
    try:
        expression = re2.compile(pattern, options)
    except re2.error as error:
        raise ValueError(
            f"is not a regular expression of RE2: {error.args[0].decode(errors='replace')}. "
            r'RE2 has no look-around and no back-reference; r"\bloss" matches loss but not val_loss'
        ) from None
    if expression.programsize > _MAX_INSTRUCTIONS:
        raise ValueError("is too complex to try on every line; write + or * in place of large counts such as {500}")
    return expression
