"""Reusable bundles of job arguments.

Both are plain dicts, so that Airflow renders templates and finds XCom inputs inside them.
"""

from collections.abc import Collection, Mapping
from difflib import get_close_matches
from typing import Any

from airflow_provider_trainjobs.model.diagnosis import invalid
from airflow_provider_trainjobs.model.merging import layered
from airflow_provider_trainjobs.model.spec import JobSpec, RoleSpec
from airflow_provider_trainjobs.model.target import Target

TARGET_ARGUMENTS = Target.__struct_fields__
JOB_ARGUMENTS = ("framework", "manifest", *JobSpec.model_fields)


class Preset(dict[str, Any]):
    """Defaults for a job's arguments. In `a | b`, b's values win and mappings merge by key."""

    def __init__(self, values: Mapping[str, Any] | None = None, /, **arguments: Any) -> None:
        super().__init__(layered(values or {}, arguments))
        _refuse_unknown(self, (*JOB_ARGUMENTS, *TARGET_ARGUMENTS, "deferrable"), "Preset")

    def __or__(self, other: Mapping[str, Any]) -> Preset:  # type: ignore[override]
        return Preset(layered(self, other))


class Role(dict[str, Any]):
    """Another pod shape in the same job. What it leaves out comes from the job's own arguments."""

    def __init__(self, values: Mapping[str, Any] | None = None, /, **arguments: Any) -> None:
        super().__init__(layered(values or {}, arguments))
        _refuse_unknown(self, RoleSpec.model_fields, "Role")


def _refuse_unknown(given: Mapping[str, Any], known: Collection[str], owner: str) -> None:
    problems = []
    for name in given.keys() - set(known):
        hint = "".join(f"; did you mean {close}?" for close in get_close_matches(name, known, n=1))
        problems.append(f"{name}: is not an argument of {owner}{hint}")
    if problems:
        raise TypeError(str(invalid(*sorted(problems))))
