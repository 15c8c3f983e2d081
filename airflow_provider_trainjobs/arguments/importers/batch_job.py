"""A plain Job whose pods run side by side."""

from airflow_provider_trainjobs.arguments.importers.fields import Fields
from airflow_provider_trainjobs.arguments.importers.imported import Imported
from airflow_provider_trainjobs.arguments.importers.pods import read_template
from airflow_provider_trainjobs.arguments.importers.policy import RESTARTS
from airflow_provider_trainjobs.model.spec import WORKER

_PADDLE_OPTIONS = {
    "CONF_PADDLE_PORT": "port",
    "CONF_PADDLE_PORTS_NUM": "dense_ports",
    "CONF_PADDLE_PORTS_NUM_SPARSE": "sparse_ports",
}
_PADDLE_COUNTS = ("TRAINER_COUNT", "CONF_PADDLE_GRADIENT_NUM")


def batch_job(spec: Fields, job: Imported) -> None:
    count = spec.count("parallelism") or 1
    if (completions := spec.count("completions")) and completions > count:
        spec.refuse(
            "completions", "is more than parallelism, but a training job's pods all run at once; make them equal"
        )
    count = min(count, completions or count)
    spec.choice("completionMode", {"Indexed": True, "NonIndexed": True}, default=True)
    for key in ("selector", "manualSelector"):
        spec.no_effect(key, "the job labels its own pods", unless=(False,))
    for key in ("podFailurePolicy", "podReplacementPolicy", "backoffLimitPerIndex"):
        spec.no_effect(key, RESTARTS)
    spec.refuse_if_set("maxFailedIndexes", "one failed pod stops a training job; remove it if that will do")
    spec.refuse_if_set("successPolicy", "the job would wait for every pod; make the others a helper role with `roles`")
    job.roles[WORKER] = replicas = read_template(spec.child("template"), count)
    job.old_hosts[WORKER] = job.name
    env = {entry["name"]: entry.get("value") for entry in replicas.trainer.get("env", [])}
    job.framework = {"name": "torch"}
    if any(name.startswith("CONF_PADDLE_") for name in env):
        options = {option: env[name] for name, option in _PADDLE_OPTIONS.items() if env.get(name)}
        job.framework = {"name": "paddle", "mode": "legacy", **options}
        # The framework sets these to the same, and they then follow `nodes`.
        counted = {name for name in _PADDLE_COUNTS if env.get(name) == str(count)}
        replicas.trainer["env"] = [entry for entry in replicas.trainer["env"] if entry["name"] not in counted]
        if env.get("JOB_NAME"):
            spec.report.note(
                f"{replicas.trainer_path}.env[JOB_NAME]",
                "is set, but the pods are named after the task, so a script that lists them by it finds none; "
                "read PADDLE_PSERVERS and PADDLE_TRAINER_ID",
            )
