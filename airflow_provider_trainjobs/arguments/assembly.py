"""A job's arguments from all their sources: a preset, a manifest, the task's own, and files on this machine."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path, PurePath
from typing import Any

import jinja2
from jinja2.sandbox import SandboxedEnvironment

from airflow_provider_trainjobs.arguments.local_files import locate, read_files
from airflow_provider_trainjobs.arguments.requirements import read_requirements
from airflow_provider_trainjobs.arguments.workdir import locate_workdir, pack_workdir
from airflow_provider_trainjobs.model.diagnosis import invalid
from airflow_provider_trainjobs.model.merging import layered
from airflow_provider_trainjobs.model.presets import TARGET_ARGUMENTS
from airflow_provider_trainjobs.model.target import Target

MAX_MANIFEST_FILES = 10


@dataclass(frozen=True)
class Origin:
    """Where relative paths lead, and how a manifest's Jinja is rendered."""

    folders: Sequence[Path] = field(default_factory=lambda: [Path.cwd()])
    environment: Callable[[], jinja2.Environment] = lambda: SandboxedEnvironment(undefined=jinja2.StrictUndefined)
    variables: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Assembled:
    arguments: dict[str, Any]
    target: Target
    deferrable: bool | None
    notes: Sequence[str] = ()  # on the manifest's fields
    deadline_seconds: int | None = None  # the manifest's

    def time_limit(self, timeout: timedelta | None) -> timedelta | None:
        """The shorter of the task's and the manifest's."""
        return min(filter(None, (timeout, timedelta(seconds=self.deadline_seconds or 0))), default=None)


def assemble(preset: Mapping[str, Any], own: Mapping[str, Any], origin: Origin) -> Assembled:
    preset, own = dict(preset), dict(own)
    for arguments in (preset, own):
        if arguments.get("files") is not None:
            arguments["files"] = read_files(arguments["files"], origin.folders)
    fallback = preset.pop("manifest", None)
    if (manifest := own.pop("manifest", None)) is None and (manifest := fallback) is None:
        return _split(_with_project(layered(preset, own), origin))
    paths = _manifest_paths(manifest, origin)
    from airflow_provider_trainjobs.arguments.importers import convert

    converted = convert(paths, origin.environment(), origin.variables, preset, own)
    return _split(_with_project(converted.arguments, origin), converted.notes, converted.deadline_seconds)


def _manifest_paths(manifest: object, origin: Origin) -> list[Path]:
    names: Sequence[Any] = manifest if isinstance(manifest, list | tuple) else [manifest]
    are_paths = all(isinstance(name, str | PurePath) and "\n" not in str(name) for name in names)
    if not (are_paths and 0 < len(names) <= MAX_MANIFEST_FILES):
        raise invalid(f"manifest: must be the path of a YAML file, or a list of 1 to {MAX_MANIFEST_FILES} paths")
    return list(dict.fromkeys(locate(name, origin.folders, "manifest") for name in names))


def _with_project(arguments: Mapping[str, Any], origin: Origin) -> dict[str, Any]:
    """With the workdir and the requirements read. One layer's replaces another's, so only the top one has to exist."""
    read, folder = dict(arguments), None
    if arguments.get("workdir") is not None:
        folder = locate_workdir(arguments["workdir"], origin.folders)
        read["workdir"] = pack_workdir(folder, origin.folders[0])
    if arguments.get("requirements") is not None:
        read["requirements"] = read_requirements(arguments["requirements"], origin.folders, folder)
    return read


def _split(arguments: Mapping[str, Any], notes: Sequence[str] = (), deadline_seconds: int | None = None) -> Assembled:
    job = {name: value for name, value in arguments.items() if name not in (*TARGET_ARGUMENTS, "deferrable")}
    return Assembled(job, Target.of(arguments), arguments.get("deferrable"), notes, deadline_seconds)
