"""The values file of the Horovod Helm chart."""

from typing import Any

from airflow_provider_trainjobs.arguments.importers.fields import Fields
from airflow_provider_trainjobs.arguments.importers.imported import Imported, Replicas
from airflow_provider_trainjobs.arguments.importers.mpi_operator import count_the_launcher
from airflow_provider_trainjobs.arguments.importers.pods import read_container, read_volumes
from airflow_provider_trainjobs.frameworks.mpi import LAUNCHER
from airflow_provider_trainjobs.model.spec import WORKER

_CHART_IMAGE = {"repository": "uber/horovod", "tag": "0.12.1-tf1.8.0-py3.5"}
_CHART_WORKERS = 3
_FIRST_UNPRIVILEGED_PORT = 1024


def values(chart: Fields, job: Imported) -> None:
    job.framework = {"name": "horovod", "extra_hostfile_dirs": ["/horovod/generated"]}
    job.arguments = {"procs_per_node": 1, "host_network": chart.get("useHostNetwork", bool) or None}
    job.command_field = "args"
    ssh, master, worker = chart.child("ssh"), chart.child("master"), chart.child(WORKER)
    if (port := ssh.count("port")) and port >= _FIRST_UNPRIVILEGED_PORT:
        job.framework["port"] = port
    elif port:
        ssh.note("port", "has no effect: sshd listens on a port that needs no root, and ssh finds it by itself")
    for key in ("useSecrets", "hostKey", "hostKeyPub"):
        ssh.no_effect(key, "each job gets an ssh key of its own")
    worker.no_effect("podManagementPolicy", "all pods start at once", unless=("Parallel",))
    for key in ("nameOverride", "fullnameOverride"):
        chart.no_effect(key, "objects are named after the task")

    # As in the chart, the master's variables go to every pod, and the top-level resources to the workers.
    env = [{"name": name, "value": str(value)} for name, value in master.child("env").rest().items()]
    mounts = _part(chart, "volumeMounts")
    pod = {"volumes": read_volumes(chart), **({"hostPID": True} if chart.get("useHostPID", bool) else {})}
    count = worker.count("number", least=0)
    for role, fields, size, owner in ((LAUNCHER, master, 1, master), (WORKER, worker, count, chart)):
        trainer = {**_image(fields), **mounts, **_part(owner, "resources"), "env": env}
        if fields.get("privileged", bool):
            trainer["securityContext"] = {"privileged": True}
        if size != 0:
            job.roles[role] = Replicas(size or _CHART_WORKERS, "values", fields.path, trainer, dict(pod))
    args = master.take("args")
    if args:
        line = " ".join(map(str, args if isinstance(args, list) else [args]))
        job.roles[LAUNCHER].trainer["command"] = ["bash", "-c", line]
    count_the_launcher(job)
    # Helm takes any value, and the chart's templates read no others.
    for fields in (chart, ssh, master, worker):
        for key in fields.keys():  # noqa: SIM118
            fields.no_effect(key, "the chart did not read it either")


def _part(fields: Fields, key: str) -> dict[str, Any]:
    return read_container(Fields({key: fields.take(key)}, fields.path, fields.report))


def _image(role: Fields) -> dict[str, str]:
    image = role.child("image")
    name = ":".join(image.get(key, str) or default for key, default in _CHART_IMAGE.items())
    return {"image": name, "imagePullPolicy": image.get("pullPolicy", str) or "IfNotPresent"}
