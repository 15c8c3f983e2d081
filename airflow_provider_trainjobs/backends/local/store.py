"""Each attempt is a folder: its manifests, its pods' status in Kubernetes' form, and their logs."""

import fcntl
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

OBJECTS = "objects.json"  # written by the backend
STATUS = "status.json"  # written by the supervisor
DELETED = "deleted"


def namespace_folder(namespace: str) -> Path:
    default = Path(tempfile.gettempdir()) / f"trainjobs-{os.getuid()}"
    root = Path(os.environ.get("TRAINJOBS_LOCAL_DIR") or default)
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    if root.lstat().st_uid != os.getuid():  # its content is executed, and holds secrets
        raise PermissionError(f"{root} belongs to another user; set TRAINJOBS_LOCAL_DIR")
    (root / namespace).mkdir(exist_ok=True)
    return root / namespace


def read(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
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
