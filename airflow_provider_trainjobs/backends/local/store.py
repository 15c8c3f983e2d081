"""Each attempt is a folder: its manifests, its pods' status in Kubernetes' form, and their logs."""

import fcntl
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

OBJECTS = "objects.json"  # written by the backend
WORKDIR = "workdir.json"  # Its ConfigMaps are kept apart, because the other objects are read at every poll.
STATUS = "status.json"  # written by the supervisor
SUPERVISOR = "supervisor.json"  # The process that runs the attempt, for as long as it does.
DELETED = "deleted"


def root_folder() -> Path:
    default = Path(tempfile.gettempdir()) / f"trainjobs-{os.getuid()}"
    root = Path(os.environ.get("TRAINJOBS_LOCAL_DIR") or default)
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    if root.lstat().st_uid != os.getuid():  # its content is executed, and holds secrets
        raise PermissionError(f"{root} belongs to another user; set TRAINJOBS_LOCAL_DIR")
    return root


def write_objects(folder: Path, objects: list[Any]) -> None:
    write(folder / WORKDIR, [each for each in objects if each.get("immutable")])
    write(folder / OBJECTS, [each for each in objects if not each.get("immutable")])


def read_objects(folder: Path) -> list[Any] | None:
    objects = read(folder / OBJECTS)
    return [*objects, *(read(folder / WORKDIR) or ())] if objects else None


def name_supervisor(folder: Path, process: psutil.Process) -> None:
    write(folder / SUPERVISOR, [process.pid, process.create_time()])


def is_supervised(folder: Path) -> bool:
    pid, created = read(folder / SUPERVISOR) or (None, 0)
    try:
        process = psutil.Process(pid or -1)
        return abs(process.create_time() - created) < 2 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error, ValueError:
        return False


def remove_if_over(folder: Path) -> None:
    """Both the deletion and the supervisor's end leave their mark and then call this, so the later one removes it."""
    with locked(folder.parent.parent):
        if (folder / DELETED).exists() and not is_supervised(folder):
            shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):  # The namespace has other jobs.
                folder.parent.rmdir()


def read(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError, NotADirectoryError:
        return None


def write(path: Path, value: Any) -> None:
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps(value))
    draft.replace(path)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
