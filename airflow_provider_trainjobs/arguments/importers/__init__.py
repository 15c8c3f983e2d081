"""Other systems' manifests as job arguments. Each field is honoured, noted as having no effect, or refused."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from airflow_provider_trainjobs.arguments.importers import (
    batch_job,
    horovod_chart,
    mpi_operator,
    paddle_operator,
    trainer,
    training_operator,
)
from airflow_provider_trainjobs.arguments.importers.fields import Fields, Report
from airflow_provider_trainjobs.arguments.importers.imported import Imported
from airflow_provider_trainjobs.arguments.importers.layering import layer
from airflow_provider_trainjobs.arguments.importers.old_hosts import rewrite_old_hosts
from airflow_provider_trainjobs.arguments.importers.policy import read_metadata, read_run_policy
from airflow_provider_trainjobs.arguments.importers.reading import read_documents
from airflow_provider_trainjobs.model.diagnosis import Kind, Problem, invalid
from airflow_provider_trainjobs.model.spec import WORKER

Importer = Callable[[Fields, Imported], None]

_IMPORTERS: dict[str, Importer] = {
    "PyTorchJob": training_operator.pytorch_job,
    "TFJob": training_operator.tf_job,
    "XGBoostJob": training_operator.xgboost_job,
    "JAXJob": training_operator.jax_job,
    "PaddleJob": training_operator.paddle_job,
    "MPIJob": mpi_operator.mpi_job,
    "TrainJob": trainer.train_job,
    "Job": batch_job.batch_job,
}
_IMPORTERS_BY_VERSION: dict[tuple[str, str], Importer] = {
    ("PaddleJob", "batch.paddlepaddle.org/v1"): paddle_operator.paddle_job,
    ("MPIJob", "kubeflow.org/v1alpha1"): mpi_operator.first_mpi_job,
    ("MPIJob", "kubeflow.org/v2beta1"): mpi_operator.ssh_mpi_job,
}
_MAX_LISTED_PROBLEMS = 30


@dataclass(frozen=True)
class Conversion:
    arguments: dict[str, Any]
    notes: list[str]  # each reads `path: what became of the field`
    deadline_seconds: int | None


def convert(
    path: Path,
    environment: jinja2.Environment,
    variables: Mapping[str, Any],
    preset: Mapping[str, Any],
    own: Mapping[str, Any],
) -> Conversion:
    """The manifest at `path`, rendered with `variables`, over `preset` and under the task's `own` arguments."""
    report, job = Report(), Imported()
    document = Fields(_the_job(read_documents(path, environment, variables, report), report), "", report)
    if "kind" in document:
        kind, version = document.get("kind", str), document.get("apiVersion", str)
        read_metadata(document, job)
        spec = document.child("spec")
        read_run_policy(spec, job)
        _IMPORTERS_BY_VERSION.get((kind, version), _IMPORTERS[kind])(spec, job)
    else:
        horovod_chart.values(document, job)
    report.refuse_the_unread()
    rewrite_old_hosts(job, report)
    arguments: dict[str, Any] = {}
    if job.roles.keys() & {WORKER, job.leader}:
        arguments = layer(job, preset, own, report)
    elif not report.problems:
        report.refuse("spec", "has no workers")
    if problems := list(dict.fromkeys(report.problems)):
        if (more := len(problems) - _MAX_LISTED_PROBLEMS) > 0:
            problems[_MAX_LISTED_PROBLEMS:] = [f"and {more} more"]
        raise Problem(Kind.INVALID, f"The manifest {path.name} cannot run as it is:", details=problems)
    return Conversion(arguments, list(dict.fromkeys(report.notes)), job.deadline_seconds)


def _the_job(documents: list[Any], report: Report) -> dict[str, Any]:
    jobs: list[dict[str, Any]] = []
    others: list[dict[str, Any]] = []
    for document in _objects(documents):
        (jobs if _is_a_job(document) else others).append(document)
    if len(jobs) != 1:
        found = ", ".join(map(_title, (jobs or others)[:10])) or "nothing"
        raise invalid(
            f"manifest: must hold one job, and holds {found}. "
            f"A job is a {', '.join(_IMPORTERS)} (batch/v1), or the Horovod chart's values"
        )
    for other in others:
        if str(other.get("kind")).endswith("TrainingRuntime"):
            report.refuse(
                _title(other), "only the stock runtimes are known; move its settings to the TrainJob or a preset"
            )
        else:
            report.note(_title(other), "is not created; if the job needs it, apply it once with kubectl")
    return jobs[0]


def _objects(documents: list[Any]) -> Iterator[dict[str, Any]]:
    for document in documents:
        if not isinstance(document, dict):
            raise invalid("manifest: each document must be a mapping, such as a Kubernetes object")
        if str(document.get("kind")).endswith("List") and isinstance(document.get("items"), list):
            yield from _objects(document["items"])
        else:
            yield document


def _is_a_job(document: Mapping[str, Any]) -> bool:
    if "kind" not in document:
        return "apiVersion" not in document and bool({"master", WORKER} & document.keys())
    # Volcano has a kind named Job too.
    return str(document["kind"]) in _IMPORTERS and (
        document["kind"] != "Job" or document.get("apiVersion") == "batch/v1"
    )


def _title(document: Mapping[str, Any]) -> str:
    metadata = document.get("metadata")
    name = metadata.get("name", "") if isinstance(metadata, dict) else ""
    return f"{document.get('kind', 'a document with no kind')} {name}".strip()
