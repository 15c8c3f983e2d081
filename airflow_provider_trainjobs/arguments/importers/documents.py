"""Which of a manifest's documents is the job, and what the others mean for it."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from airflow_provider_trainjobs.model.diagnosis import invalid
from airflow_provider_trainjobs.model.spec import WORKER

Document = dict[str, Any]

RUNTIME_KINDS = ("TrainingRuntime", "ClusterTrainingRuntime")
_THE_POD = "`image`, `command` and `gpus_per_node` from its container, and the rest of its pod as `pod_patch`"
_INSTEAD_BY_GROUP_AND_KIND = {
    ("batch.volcano.sh", "Job"): (
        'pass volcano_queue for its queue, framework="torch", "mpi" or "tensorflow" for its plugin, '
        f"`nodes` for its replicas, {_THE_POD}; tasks that differ are `roles`"
    ),
    ("jobset.x-k8s.io", "JobSet"): (
        f"pass `framework`, `nodes` for replicas times parallelism, {_THE_POD}; replicated jobs that differ are `roles`"
    ),
    ("ray.io", "RayJob"): (
        'pass framework="ray", `command` for its entrypoint, `nodes` for its pods, `image` and `gpus_per_node` from '
        "its workers, and `workdir`, `requirements` and `env` for its runtimeEnvYAML"
    ),
}
_INDEX_LABEL = "batch.kubernetes.io/job-completion-index"


def split(documents: list[Any], kinds: Collection[str]) -> tuple[Document, list[Document]]:
    """The one job, which is of one of `kinds` or has none, and the other objects."""
    jobs: list[Document] = []
    others: list[Document] = []
    for document in _objects(documents):
        (jobs if _is_a_job(document, kinds) else others).append(document)
    if len(jobs) == 1:
        return jobs[0], others
    if not jobs and (advice := [text for each in others[:10] if (text := _what_to_do_with(each))]):
        raise invalid(*advice)
    found = ", ".join(map(title_of, (jobs or others)[:10])) or "nothing"
    raise invalid(
        f"manifest: must hold one job, and holds {found}. "
        f"A job is a {', '.join(kinds)} (batch/v1), or the Horovod chart's values"
    )


def name_of(document: Mapping[str, Any]) -> str:
    return str(_table(document, "metadata").get("name", ""))


def title_of(document: Mapping[str, Any]) -> str:
    return f"{document.get('kind', 'a document with no kind')} {name_of(document)}".strip()


def services_of_index_0(documents: list[Document]) -> set[str]:
    services = (each for each in documents if each.get("kind") == "Service")
    return {
        name_of(each) for each in services if str(_table(_table(each, "spec"), "selector").get(_INDEX_LABEL)) == "0"
    }


def _what_to_do_with(document: Document) -> str | None:
    kind, group = str(document.get("kind")), str(document.get("apiVersion", "")).partition("/")[0]
    if instead := _INSTEAD_BY_GROUP_AND_KIND.get((group, kind)):
        return f"manifest: {title_of(document)} is of the API group {group}, which is not read. In its place, {instead}"
    if kind in RUNTIME_KINDS:
        return f'manifest: {title_of(document)} needs its TrainJob; pass manifest=["job.yaml", "runtime.yaml"]'
    if kind == "Job":
        return f"manifest: {title_of(document)} has the API group {group!r}, and only batch/v1's Job is read"
    return None


def _objects(documents: list[Any]) -> Iterator[Document]:
    for document in documents:
        if not isinstance(document, dict):
            raise invalid("manifest: each document must be a mapping, such as a Kubernetes object")
        if str(document.get("kind")).endswith("List") and isinstance(document.get("items"), list):
            yield from _objects(document["items"])
        else:
            yield document


def _is_a_job(document: Document, kinds: Collection[str]) -> bool:
    if "kind" not in document:
        return "apiVersion" not in document and bool({"master", WORKER} & document.keys())
    # Volcano has a kind named Job too.
    return str(document["kind"]) in kinds and (document["kind"] != "Job" or document.get("apiVersion") == "batch/v1")


def _table(holder: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    value = holder.get(key)
    return value if isinstance(value, dict) else {}
