"""The PaddleJob of PaddlePaddle's own operator."""

from functools import partial

from airflow_provider_trainjobs.arguments.importers.fields import Fields
from airflow_provider_trainjobs.arguments.importers.imported import Imported
from airflow_provider_trainjobs.arguments.importers.pods import read_template
from airflow_provider_trainjobs.frameworks.base import addresses, peer_lists
from airflow_provider_trainjobs.model.plan import NODE_RANK, ROLE_INDEX, Plan, RolePlan
from airflow_provider_trainjobs.model.spec import WORKER

_PORTS_PER_POD = 20


def paddle_job(spec: Fields, job: Imported) -> None:
    job.framework = {"name": "paddle"}
    for role in (WORKER, "ps"):
        if role == WORKER or role in spec:
            replica = spec.child(role)
            for key in ("requests", "limits"):
                replica.no_effect(key, "the job runs at the size that `replicas` gives")
            job.roles[role] = read_template(replica.child("template"), replica.count("replicas") or 1)
            job.old_hosts[role] = f"{job.name}-{role}"
    spec.refuse_if_set("heter", "heterogeneous workers are not supported; move their work to `worker`")
    spec.no_effect("elastic", "the job runs at the size that `replicas` gives, and restarts as a whole", unless=(0,))
    if spec.choice("intranet", {"PodIP": False, "Service": False, "Host": True}, default=False):
        job.arguments["host_network"] = True
    job.variables = partial(_variables, gloo=spec.count("withGloo", least=0))


def _variables(plan: Plan, role: RolePlan, gloo: int | None) -> dict[str, str]:
    hosts, [port] = addresses(plan.roles), plan.ports
    trainers = [host for each in plan.roles if not each.helper for host in hosts[each.name]]
    kind = "PSERVER" if role.name == "ps" else "TRAINER"
    variables = {
        "TRAINING_ROLE": kind,
        "PADDLE_TRAINING_ROLE": kind,
        "PADDLE_PORT": str(port),
        "TRAINER_PORTS_NUM": str(_PORTS_PER_POD),
        "PADDLE_TRAINERS_NUM": str(len(trainers)),
    }
    lists = {
        "PADDLE_TRAINERS": ",".join(trainers),
        "PADDLE_TRAINER_ENDPOINTS": ",".join(f"{host}:{port}" for host in trainers),
    }
    if gloo and "ps" in hosts:
        variables |= {"PADDLE_WITH_GLOO": str(gloo), "PADDLE_GLOO_RENDEZVOUS": "3"}
        variables["PADDLE_GLOO_HTTP_ENDPOINT"] = f"{hosts['ps'][0]}:{port + _PORTS_PER_POD - 2}"
    return {**variables, "PADDLE_TRAINER_ID": ROLE_INDEX if role.helper else NODE_RANK, **peer_lists(role, lists)}
