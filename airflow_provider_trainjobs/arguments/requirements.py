"""A list of requirements or a requirements file, with the files that it includes, for the pod's installer."""

import json
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

from airflow_provider_trainjobs.arguments.local_files import locate
from airflow_provider_trainjobs.model.diagnosis import Problem, invalid
from airflow_provider_trainjobs.model.requirements import URL_LOGIN, Requirements

MAX_BYTES = 512 * 1024
_LIST_FILE = ".trainjob-requirements.txt"
_INCLUDE = re.compile(r"(?:-[rc]|--requirement[=\s]|--constraint[=\s])\s*(.+)")
_LOCAL_PATH = re.compile(r"(?:-e|--editable[=\s])?\s*(?:file:)?\.")
_PROJECT_FILES = (".toml", ".py", ".cfg")
_LIST_FORM = 'packages go in a list, such as ["accelerate", "peft==0.17.1"]'


def read_requirements(given: object, folders: Sequence[Path], workdir: Path | None) -> Requirements | None:
    """None if there is nothing to install."""
    if isinstance(given, str | PurePath):
        path = _locate_file(given, folders, workdir)
        texts = {path: _read(path)}
    elif isinstance(given, list | tuple) and all(isinstance(line, str) for line in given):
        texts = {(workdir or folders[0].resolve()) / _LIST_FILE: "\n".join(given)}
    else:
        raise invalid(f"requirements: must be the path of a file or a list of texts; {_LIST_FORM}")
    _add_included(texts)
    lines = [line for text in texts.values() for line in _lines(text)]
    if not workdir and (local := next(filter(_LOCAL_PATH.match, lines), None)):
        raise invalid(f"requirements: {local!r} is a path that the pods will not have; send its folder as `workdir`")
    in_workdir = workdir is not None and all(path.is_relative_to(workdir) for path in texts)
    top = workdir if workdir and in_workdir else os.path.commonpath(path.parent for path in texts)
    files = {str(path.relative_to(top)): text for path, text in texts.items()}
    return Requirements(files, in_workdir) if lines else None


def _locate_file(given: str | PurePath, folders: Sequence[Path], workdir: Path | None) -> Path:
    try:
        path = locate(given, [*folders, *([workdir] if workdir else [])], "requirements")
    except Problem as problem:
        missing = URL_LOGIN.sub("***", problem.diagnosis.details[0])
        raise invalid(f"{missing}. Text is the path of a file; {_LIST_FORM}") from None
    if path.is_dir() or path.suffix in _PROJECT_FILES:
        raise invalid(f'requirements: {path} is not in pip\'s format. To install a project, give ["."] and `workdir`')
    # A folder of DAGs often has a requirements.txt of its own, which is Airflow's.
    if workdir and (other := workdir / given).is_file() and not other.samefile(path):
        from_the_dag = os.path.relpath(other, folders[0].resolve())
        raise invalid(f"requirements: could be {path} or {other}. Give {from_the_dag!r}, or the first one's whole path")
    return path.parent.resolve() / path.name


def _add_included(texts: dict[Path, str]) -> None:
    """Those named by -r and -c. A URL, an absolute path or a variable is for the pod to look up."""
    unread = list(texts)
    while unread:
        path = unread.pop()
        for include in filter(None, map(_INCLUDE.match, _lines(texts[path]))):
            try:
                name = shlex.split(include[1])[0]
            except ValueError as error:
                raise invalid(f"requirements: a line of {path.name} with -r or -c cannot be read: {error}") from None
            included = Path(os.path.normpath(path.parent / name))
            if not re.search(r"^/|^\w+:/|\$\{", name) and included not in texts:
                texts[included] = _read(included)
                unread.append(included)
        if sum(map(len, texts.values())) > MAX_BYTES:
            raise invalid(f"requirements: they are over the limit of {MAX_BYTES >> 10} KiB")


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise invalid(f"requirements: {error}") from None
    if len(content) > MAX_BYTES:
        raise invalid(f"requirements: {path} is over the limit of {MAX_BYTES >> 10} KiB")
    # This goes by the byte order mark, as pip does. PowerShell's `pip freeze >` writes UTF-16.
    return "\n".join(content.decode(json.detect_encoding(content), errors="replace").splitlines()) + "\n"


def _lines(text: str) -> Iterator[str]:
    without_comments = re.sub(r"(^|\s)#.*", r"\1", text)
    return filter(None, (line.strip() for line in without_comments.replace("\\\n", "").splitlines()))
