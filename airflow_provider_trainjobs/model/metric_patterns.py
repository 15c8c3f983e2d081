"""What `metric_patterns` must be like, to read curves from a job's log."""

from typing import Annotated

from pydantic import AfterValidator

from airflow_provider_trainjobs.model.history import MAX_NAME_CHARACTERS, MAX_SERIES
from airflow_provider_trainjobs.model.patterns import compiled


def _is_usable(pattern: str) -> str:
    if (groups := compiled(pattern).groups) != 1:
        raise ValueError(
            rf'has {groups} groups, and needs one, around the number, as in r"loss=(\S+)"; write any other as (?:...)'
        )
    return pattern


def _has_usable_names(patterns: dict[str, str]) -> dict[str, str]:
    for name in patterns:
        if not (0 < len(name) <= MAX_NAME_CHARACTERS and name.isprintable()):
            raise ValueError(f"{name[:80]!r} must be 1 to {MAX_NAME_CHARACTERS} printable characters, to name a curve")
    if (count := len(patterns.keys() - {"step", "total_steps"})) > MAX_SERIES:
        raise ValueError(f"names {count} curves, and a job has at most {MAX_SERIES}")
    return patterns


MetricPatterns = Annotated[dict[str, Annotated[str, AfterValidator(_is_usable)]], AfterValidator(_has_usable_names)]
