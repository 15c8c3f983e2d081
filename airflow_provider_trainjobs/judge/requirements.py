"""The words for a node that could not install the job's requirements. Only what may pass by itself is retried."""

from airflow_provider_trainjobs.judge.termination_message import termination_of
from airflow_provider_trainjobs.model.diagnosis import Diagnosis, Kind
from airflow_provider_trainjobs.model.snapshot import PodView

# By the word that pod/requirements.sh gave up with.
_FAILURES = {
    "requirements": (
        Kind.BAD_REQUIREMENTS,
        "{node} could not install the requirements.",
        "correct `requirements`, or the index's address and login in `env` and `secret_env`.",
    ),
    "no-installer": (
        Kind.BAD_REQUIREMENTS,
        "{node} cannot install the requirements in this image.",
        "use an image with Python and uv or pip. If its entrypoint activates an environment, set PATH in `env`.",
    ),
    "network": (
        Kind.CANNOT_START,
        "{node} could not install the requirements, because of the network.",
        'check that the pods can reach the index, or name one that they can in env={"PIP_INDEX_URL": ...}.',
    ),
    "slow-install": (
        Kind.STARTUP_TIMEOUT,
        "{node} did not install the requirements within startup_timeout.",
        "check that the index answers, or raise startup_timeout if it only needs more time.",
    ),
    "versions": (
        Kind.CANNOT_START,
        "its nodes have different versions of some packages, so {node} did not start.",
        "pin them in `requirements`. If they are the image's own, name the image by its digest.",
    ),
}


def failed_install(pod: PodView) -> Diagnosis | None:
    if not (said := termination_of(pod)) or said.gave_up not in _FAILURES:
        return None
    kind, summary, remedy = _FAILURES[said.gave_up]
    first, *rest = said.text.strip().splitlines() or [""]
    details = (f"In pod {pod.name}, {first}.", *rest) if said.gave_up != "versions" else (first, *rest)
    return Diagnosis(kind, summary.format(node=f"node {pod.rank}"), details, remedy, pod.rank)
