"""Ray: a cluster for one job. Node 0 runs the head and the command, and a bare `ray.init()` finds every node."""

import math
import secrets
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath

from airflow_provider_trainjobs import pod
from airflow_provider_trainjobs.frameworks.base import Framework, python_of, standard_roles
from airflow_provider_trainjobs.model import fields as f
from airflow_provider_trainjobs.model.diagnosis import invalid
from airflow_provider_trainjobs.model.plan import JOB_DIR, Plan, RolePlan, Site, address
from airflow_provider_trainjobs.model.quantities import amount
from airflow_provider_trainjobs.model.spec import JobSpec, PodShape, RoleSpec

HEAD = "head"

_HOOK = "ray.sh"
_TOKEN_FILE = "ray-token"
_FILES_DIR = "$(TRAINJOB_FILES_DIR)/"
# Local nodes share one machine. Ray tells nodes apart by address, so they count up from this one.
_FIRST_LOOPBACK = "127.1.0.1"
_ANY_PORTS = ("--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0")


class Ray(Framework):
    port: f.Port = 6379
    python: f.Words = ()  # The words that start the Python that has Ray.
    start_options: f.Words = ()  # For `ray start` on every node.
    head_options: f.Words = ()  # For `ray start` on the head.

    def plan(self, spec: JobSpec, site: Site) -> Plan:
        head, workers, helpers = _roles(spec)
        if problems := list(_problems(spec, head, workers)):
            raise invalid(*problems)
        port = site.port(self.port)
        env = {
            "TRAINJOB_RAY_NODES": str(sum(role.count for role in (head, *workers))),
            "RAY_ADDRESS": f"{_FIRST_LOOPBACK if site.local else address(0)}:{port}",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN_PATH": f"{JOB_DIR}/secret/{_TOKEN_FILE}",
            "RAY_TMPDIR": f"{JOB_DIR}/scratch",
            "RAY_USAGE_STATS_ENABLED": "0",
            # Ray folds lines that differ only in their numbers into one.
            "RAY_DEDUP_LOGS_ALLOW_REGEX": "TRAINJOB_METRICS|trainjob-curves",
            # Without the dashboard of ray[default], Ray Train says this every second, so no hang would ever be silent.
            "RAY_DEDUP_LOGS_SKIP_REGEX": "Failed to query Ray Train Controller actor state",
        }
        python = self.python or (python_of(head.shape.command),)
        imports = [f"--import-from={folder}" for folder in _script_folders(head.shape)]
        job = [f"--port={port}", *imports, *[f"--local={_FIRST_LOOPBACK}"] * site.local]

        def as_node(role: RolePlan) -> RolePlan:
            words = [*job, *_memory(role.shape), "--", *self._ray_start_options(role, site)]
            settings = {"tj_ray_python": shlex.join(python), "tj_ray_arguments": shlex.join(words)}
            return replace(role, env=env, hooks=(_HOOK,), settings=settings)

        return Plan(
            (*map(as_node, (head, *workers)), *helpers),
            scripts=pod.scripts(_HOOK, "ray_node.py"),
            secret_files={_TOKEN_FILE: secrets.token_hex(32)},
            # Under host networking this keeps two Ray nodes, whose other ports would clash too, off one machine.
            ports=(port,),
            limits_threads=False,  # Ray limits each task to the CPUs that it has asked for.
        )

    def _ray_start_options(self, role: RolePlan, site: Site) -> list[str]:
        """Ray takes the last of a repeated option, so the user's win."""
        options = [*_processors(role), *_ANY_PORTS * site.local]
        return [*options, *self.start_options, *self.head_options * (role.name == HEAD)]


def _roles(spec: JobSpec) -> tuple[RolePlan, list[RolePlan], list[RolePlan]]:
    """The head, the roles that join it, and the helpers that run a command of their own."""
    training, helpers = ([role for role in roles if role.name != HEAD] for roles in standard_roles(spec))
    if not training:
        raise invalid("roles.worker.helper: Ray needs a role to run its tasks")
    if HEAD in spec.roles:
        shape = spec.shape(HEAD, accelerators=False)
        head = RolePlan(HEAD, 1, shape, shape.gpus)
    else:
        head = replace(training[0], name=HEAD, count=1)
        training[0] = replace(training[0], count=training[0].count - 1)
    apart = [role for role in helpers if spec.roles[role.name].command or spec.roles[role.name].args]
    joining = [*training, *(role for role in helpers if role not in apart)]
    workers = [replace(role, slots=role.shape.slots, helper=True, serves=True) for role in joining if role.count]
    return head, workers, apart


def _problems(spec: JobSpec, head: RolePlan, workers: list[RolePlan]) -> Iterator[str]:
    if not head.shape.command:
        yield (
            "command: is required, because Ray is started before it; with `args` alone, put the image's entrypoint in "
            "`command`. If that activates an environment, also pass Ray(python=[ENTRYPOINT, 'python'])"
        )
    if spec.count(HEAD) != 1:
        yield f"roles.{HEAD}.nodes: there is one head"
    if any((role.shape.procs_per_node or 1) > 1 for role in (head, *workers)):
        yield "procs_per_node: Ray starts the processes itself; set cpu_per_node or gpus_per_node, and leave this out"
    for role in workers:
        own = spec.roles.get(role.name, RoleSpec()).command
        if own and own != head.shape.command:
            yield f"roles.{role.name}.command: would never run, as only the head has a command; give it to the job"


def _allowance(shape: PodShape, resource: str) -> float:
    """The limit, or else the request, or else 0."""
    requests = (shape.trainer_patch.get("resources") or {}).get("requests") or {}
    return float(amount(shape.limits.get(resource) or requests.get(resource) or 0))


def _processors(role: RolePlan) -> Iterator[str]:
    """Left to itself, Ray rounds half a CPU down to none, and offers whichever of the machine's GPUs it can see."""
    shape = role.shape
    if role.name == HEAD and not role.slots:
        yield "--num-cpus=0"
    elif cpus := _allowance(shape, "cpu"):
        yield f"--num-cpus={math.ceil(cpus)}"
    is_a_gpu = "gpu" in shape.gpu_resource or shape.gpu_resource.startswith("nvidia.com/")
    if (shape.gpus and is_a_gpu) or not shape.asks_for_devices:
        yield f"--num-gpus={shape.gpus}"


def _memory(shape: PodShape) -> list[str]:
    size = int(_allowance(shape, "memory"))
    return [f"--memory-bytes={size}"] if size else []


def _script_folders(shape: PodShape) -> list[str]:
    """Ray tells its workers the real path of the script's folder, which for `files` differs from pod to pod."""
    words = (*shape.command, *shape.args)
    scripts = [word.removeprefix(_FILES_DIR) for word in words if word.startswith(_FILES_DIR) and word.endswith(".py")]
    return list(dict.fromkeys([*(str(PurePosixPath(script).parent) for script in scripts), "."]))
