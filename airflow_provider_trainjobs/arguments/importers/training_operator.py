"""The kinds of Kubeflow's training operator, and their forerunners: PyTorch, TensorFlow, XGBoost, JAX and Paddle."""

from collections.abc import Collection, Mapping
from functools import partial

from airflow_provider_trainjobs.arguments.importers.fields import Fields
from airflow_provider_trainjobs.arguments.importers.imported import Imported
from airflow_provider_trainjobs.arguments.importers.pods import read_replica_specs, take_port
from airflow_provider_trainjobs.frameworks.base import peer_lists
from airflow_provider_trainjobs.model.plan import ATTEMPT, NODE_RANK, POD_IP, Plan, RolePlan, address
from airflow_provider_trainjobs.model.spec import WORKER

_MASTER_AND_WORKER = {"master": "master", WORKER: WORKER}
_RANK_VARIABLES = ("MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE", "RANK")
_NEVER_SET = dict.fromkeys(("NODE_RANK", "LOCAL_RANK"))
_TORCH_PORT = 23456


def pytorch_job(spec: Fields, job: Imported) -> None:
    specs = spec.child("pytorchReplicaSpecs")
    has_master = "master" in map(str.lower, specs.keys())
    reserved = (*_RANK_VARIABLES, "PET_MASTER_ADDR", "PET_MASTER_PORT", "PET_NODE_RANK") if has_master else ()
    port = _read_roles(specs, job, _MASTER_AND_WORKER, "pytorch", "pytorchjob-port", reserved) or _TORCH_PORT
    job.framework, job.leader, job.peers = {"name": "torch", "port": port}, "master", True
    elastic = _elastic_policy(spec.child("elasticPolicy"), job) if "elasticPolicy" in spec else None
    if procs := read_procs(spec, "nprocPerNode"):
        job.arguments["procs_per_node"] = procs
    job.variables = partial(_torch_variables, elastic=elastic)


def tf_job(spec: Fields, job: Imported) -> None:
    roles = {name: name for name in ("chief", "master", WORKER, "ps", "evaluator")}
    specs = spec.child("tfReplicaSpecs")
    port = _read_roles(specs, job, roles, "tensorflow", "tfjob-port", ["TF_CONFIG"])
    job.framework = {"name": "tensorflow", "port": port or 2222}
    job.leader = "chief" if "chief" in job.roles else "master"
    if WORKER not in job.roles and len(job.roles) > 1:
        specs.refuse("Worker", "is required when there is more than one role")
    spec.no_effect("successPolicy", "the job succeeds when all the pods that train have", unless=("", "AllWorkers"))
    spec.no_effect("enableDynamicWorker", "the number of workers is fixed, and TF_CONFIG lists all", unless=(False,))


def xgboost_job(spec: Fields, job: Imported) -> None:
    reserved = (*_RANK_VARIABLES, "WORKER_ADDRS", "WORKER_PORT")
    specs = spec.child("xgbReplicaSpecs")
    port = _read_roles(specs, job, _MASTER_AND_WORKER, "xgboost", "xgboostjob-port", reserved)
    # Under the old operator, the script starts the tracker.
    job.framework = {"name": "xgboost", "port": port or 9999, "start_tracker": False}
    job.leader, job.peers = "master", True
    job.variables = _xgboost_variables


def jax_job(spec: Fields, job: Imported) -> None:
    reserved = ("COORDINATOR_ADDRESS", "COORDINATOR_PORT", "NUM_PROCESSES", "PROCESS_ID")
    port = _read_roles(spec.child("jaxReplicaSpecs"), job, {WORKER: WORKER}, "jax", "jaxjob-port", reserved)
    job.framework = {"name": "jax", "port": port or 6666}


def paddle_job(spec: Fields, job: Imported) -> None:
    specs = spec.child("paddleReplicaSpecs")
    reserved = ("PADDLE_MASTER", "PADDLE_NNODES", "PADDLE_JOB_ID")
    port = _read_roles(specs, job, {"master": "ps", WORKER: WORKER}, "paddle", "master", reserved)
    job.framework = {"name": "paddle", "port": port}
    if "ps" in job.roles:
        specs.note("Master", "runs as the role ps; the launcher gets lists of endpoints in place of PADDLE_MASTER")
    spec.no_effect("elasticPolicy", "the job runs at the size that `replicas` gives")


def read_procs(fields: Fields, key: str) -> int | None:
    """A number, or one of torchrun's words."""
    value = fields.take(key)
    if value == "cpu":
        fields.refuse(key, "would count the machine's cores and not the pod's share of them; give a number")
    elif value not in (None, "auto", "gpu"):
        return Fields({key: value}, fields.path, fields.report).count(key)
    return None


def _read_roles(
    specs: Fields, job: Imported, roles: Mapping[str, str], container: str, port_name: str, reserved: Collection[str]
) -> object:
    """Returns the port that the manifest chose, if any."""
    read_replica_specs(specs, job, roles, container, reserved)
    ports = [take_port(job.roles[role], port_name) for role in roles.values() if role in job.roles]
    if len({str(port) for port in ports if port}) > 1:
        specs.report.note(specs.path, f"the roles' ports named {port_name} differ; all use the first")
    return next(filter(None, ports), None)


def _elastic_policy(policy: Fields, job: Imported) -> dict[str, str]:
    """Returns torchrun's variables."""
    size = sum(each.count for each in job.roles.values())
    fewest, most = policy.count("minReplicas"), policy.count("maxReplicas")
    job.fewest_nodes = fewest
    if fewest and fewest > size:
        policy.refuse("minReplicas", "is more than the replicas, so training would never begin")
    if most and most != size:
        policy.note("maxReplicas", f"has no effect: the job asks for {size} nodes; nodes=(min, max) asks for more")
    policy.no_effect("metrics", "no autoscaler changes the job's size")
    policy.no_effect("rdzvId", "each attempt has an id of its own, so that runs cannot meet")
    if procs := read_procs(policy, "nProcPerNode"):
        job.arguments["procs_per_node"] = procs
    host, port = policy.get("rdzvHost", str), policy.count("rdzvPort")
    if port and not host:
        job.framework["port"] = port
    restarts = policy.count("maxRestarts", least=0)
    variables = {
        "PET_RDZV_BACKEND": policy.get("rdzvBackend", str) or "c10d",
        "PET_RDZV_ENDPOINT": host and f"{host}:{port or job.framework['port']}",
        "PET_RDZV_CONF": ",".join(f"{each.take('key')}={each.take('value')}" for each in policy.children("rdzvConf")),
        "PET_MAX_RESTARTS": "" if restarts is None else str(restarts),
        "PET_STANDALONE": "1" * policy.get("standalone", bool),
    }
    return {name: value for name, value in variables.items() if value}


def _torch_variables(plan: Plan, role: RolePlan, elastic: Mapping[str, str] | None) -> Mapping[str, str | None]:
    if role.helper:
        return {}
    if elastic is None:
        # RANK counts pods, and WORLD_SIZE counts processes only where their number is given.
        pods = sum(each.count for each in plan.roles if each.slots)
        return {**_NEVER_SET, "RANK": NODE_RANK, "WORLD_SIZE": str(pods * (role.shape.procs_per_node or 1))}
    # At a fixed size the command may still ask for a rendezvous.
    rendezvous = {
        "PET_RDZV_ENDPOINT": f"{address(0)}:{role.env['MASTER_PORT']}",
        "PET_RDZV_ID": f"$(TRAINJOB_RUN_KEY)-{ATTEMPT}",
        "PET_LOCAL_ADDR": POD_IP,
    }
    return {**_NEVER_SET, **rendezvous, **elastic}


def _xgboost_variables(plan: Plan, role: RolePlan) -> dict[str, str]:
    nodes = sum(each.count for each in plan.roles if each.slots)
    return peer_lists(role, {"WORKER_ADDRS": ",".join(map(address, range(1, nodes)))})
