"""Layers a job's arguments over its presets, and turns them into a submission."""

from collections.abc import Mapping
from typing import Any

from airflow.sdk.configuration import conf
from airflow.sdk.exceptions import AirflowConfigException

from airflow_provider_trainjobs.model.diagnosis import invalid
from airflow_provider_trainjobs.model.merging import layered
from airflow_provider_trainjobs.model.presets import Preset
from airflow_provider_trainjobs.model.spec import JobSpec
from airflow_provider_trainjobs.runtime.airflow_calls import read_secret


def preset_arguments(preset: object) -> dict[str, Any]:
    """From a Preset, the name of one in `[trainjobs] presets`, or a list of either, the last on top."""
    arguments: dict[str, Any] = {}
    for each in preset if isinstance(preset, list | tuple) else [preset] if preset else []:
        values = _named_preset(each) if isinstance(each, str) else each
        if not isinstance(values, Mapping):
            raise invalid(f"preset: must be a Preset, a name or a list of them, not {type(values).__name__}")
        try:
            arguments = layered(arguments, Preset(values))
        except TypeError as error:
            raise invalid(f"preset: {error}") from None
    return arguments


def secret_values(spec: JobSpec) -> dict[str, str]:
    """The values that come from Airflow, by variable name."""
    values, problems = {}, []
    for name, source in spec.secret_env.items():
        try:
            if not source.secret:
                values[name] = read_secret(source.model_dump(exclude_none=True))
        except LookupError as error:
            problems.append(f"secret_env.{name}: {error}")
    if problems:
        raise invalid(*problems)
    return values


def _named_preset(name: str) -> object:
    try:
        presets = conf.getjson("trainjobs", "presets", fallback=None) or {}
    except AirflowConfigException as error:
        raise invalid(f"preset: {error}") from None
    if not isinstance(presets, dict) or name not in presets:
        known = ", ".join(presets) if isinstance(presets, dict) else ""
        raise invalid(f"preset: {name!r} is not in [trainjobs] presets, which has {known or 'none'}")
    return presets[name]
