"""Other systems' manifests as job arguments. Each field is honoured, noted as having no effect, or refused."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from airflow_provider_trainjobs.arguments.importers import (
    batch_job,
    documents,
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
from airflow_provider_trainjobs.model.diagnosis import Kind, Problem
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
    paths: Sequence[Path],
    environment: jinja2.Environment,
    variables: Mapping[str, Any],
    preset: Mapping[str, Any],
    own: Mapping[str, Any],
) -> Conversion:
    """The manifest in `paths`, rendered with `variables`, over `preset` and under the task's `own` arguments."""
    report, found = Report(), []
    for path in paths:
        label = f"manifest {path.name}" if len(paths) > 1 else "manifest"
        found += read_documents(path, label, environment, variables, report)
    the_job, others = documents.split(found, _IMPORTERS)
    job = Imported(other_documents=others, node_0_services=documents.services_of_index_0(others))
    document = Fields(the_job, "", report)
    if "kind" in document:
        kind, version = document.get("kind", str), document.get("apiVersion", str)
        read_metadata(document, job)
        spec = document.child("spec")
        read_run_policy(spec, job)
        _IMPORTERS_BY_VERSION.get((kind, version), _IMPORTERS[kind])(spec, job)
    else:
        horovod_chart.values(document, job)
    for other in job.other_documents:
        if other.get("kind") in documents.RUNTIME_KINDS:
            report.note(documents.title_of(other), "has no effect: the job does not refer to it")
        else:
            report.note(documents.title_of(other), "is not created; if the job needs it, apply it once with kubectl")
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
        names = " with ".join(path.name for path in paths)
        raise Problem(Kind.INVALID, f"The manifest {names} cannot run as it is:", details=problems)
    return Conversion(arguments, list(dict.fromkeys(report.notes)), job.deadline_seconds)
