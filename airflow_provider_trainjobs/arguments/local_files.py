"""Files and folders on this machine, read into a job's `files`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path, PurePath, PurePosixPath
from typing import Any

from airflow_provider_trainjobs.model.diagnosis import invalid
from airflow_provider_trainjobs.render.config import MAX_CONFIG_BYTES

MAX_FILES = 1000


def locate(path: str | PurePath, folders: Sequence[Path], field: str) -> Path:
    """A relative path is looked for in each of `folders`."""
    candidates = list(dict.fromkeys(folder / path for folder in folders))
    # An empty template must not stand for the whole folder.
    if found := next((each for each in candidates if str(path) and os.path.exists(each)), None):
        return found
    places = "" if PurePath(path).is_absolute() else f" in {' or '.join(map(str, folders))}"
    raise invalid(f"{field}: there is no {str(path)[:200]!r}{places}")


def is_left_out(name: str) -> bool:
    """Hidden entries are where credentials (.env) and bulk (.git, .venv) are kept."""
    return name.startswith(".") or name == "__pycache__"


def read_files(files: object, folders: Sequence[Path]) -> dict[str, Any]:
    """From a path, a list of paths, or a mapping of names to content and paths."""
    contents: dict[str, Any] = {}
    paths: list[tuple[str, Path]] = []
    for name, source in _named(files, folders):
        if isinstance(source, PurePath):
            paths += islice(_walk(PurePosixPath(name), locate(source, folders, "files")), MAX_FILES + 1)
        else:
            contents[name] = source
    if len(paths) > MAX_FILES:
        raise invalid(f"files: more than the limit of {MAX_FILES} files. Put them in the image or on a volume")
    try:
        _check_size(paths)
        for name, path in paths:
            if name in contents:
                raise invalid(f"files.{name}: is given twice")
            contents[name] = path.read_bytes()
    except OSError as error:
        raise invalid(f"files: {error}") from None
    return contents


def _named(files: object, folders: Sequence[Path]) -> Iterator[tuple[str, object]]:
    if isinstance(files, Mapping):
        yield from ((str(name), source) for name, source in files.items())
        return
    for path in files if isinstance(files, list | tuple) else [files]:
        if not isinstance(path, str | PurePath):
            raise invalid(f"files: must be a path, a list of paths or a mapping, not {type(path).__name__}")
        yield PurePath(path).name, locate(path, folders, "files").absolute()


def _walk(name: PurePosixPath, path: Path, above: frozenset[Path] = frozenset()) -> Iterator[tuple[str, Path]]:
    """Links are followed, as git-sync and mounted ConfigMaps present a DAG folder through them."""
    if path.is_file():
        yield str(name), path
        return
    if not path.is_dir() or path.resolve() in above or not os.access(path, os.R_OK | os.X_OK):
        raise invalid(f"files: {path} is neither a file nor a folder that can be read to its end")
    entries = sorted(each for each in path.iterdir() if not is_left_out(each.name))
    if not entries and not above:
        raise invalid(f"files: the folder {path} has nothing to send")
    for entry in entries:
        yield from _walk(name / entry.name, entry, above | {path.resolve()})


def _check_size(paths: Sequence[tuple[str, Path]]) -> None:
    """Before anything is read: a stray checkpoint may be larger than the worker's memory."""
    sizes = sorted(((path.stat().st_size, name) for name, path in paths), reverse=True)
    if (total := sum(size for size, _ in sizes)) > MAX_CONFIG_BYTES:
        largest = ", ".join(f"{name} ({size:,})" for size, name in sizes[:5])
        raise invalid(
            f"files: {total:,} bytes is over a ConfigMap's 1 MiB. The largest: {largest}. "
            "Put them in the image or on a volume"
        )
