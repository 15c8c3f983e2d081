"""The ConfigMaps that carry a workdir. They are named for the job, as a restart hands them on."""

import base64
import hashlib
from typing import Any

from airflow_provider_trainjobs.model.workdir import Workdir
from airflow_provider_trainjobs.render.scheduling import Manifest

_PART_BYTES = 1024 * 1024


def _offsets_by_name(workdir: Workdir, job: str) -> dict[str, int]:
    """With the digest in their names, parts of two different archives can never be joined."""
    digest = hashlib.sha256(workdir.archive).hexdigest()[:10]
    offsets = range(0, len(workdir.archive), _PART_BYTES)
    return {f"{job}-workdir-{digest}-{position:02}": offset for position, offset in enumerate(offsets)}


def workdir_parts(workdir: Workdir, job: str) -> list[Manifest]:
    return [
        {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": name},
            "immutable": True,  # Kubelets then keep no watch on it.
            "binaryData": {f"part-{name[-2:]}": base64.b64encode(workdir.archive[at : at + _PART_BYTES]).decode()},
        }
        for name, at in _offsets_by_name(workdir, job).items()
    ]


def workdir_volume(workdir: Workdir, job: str) -> dict[str, Any]:
    return {"projected": {"sources": [{"configMap": {"name": name}} for name in _offsets_by_name(workdir, job)]}}
