"""A job's arguments, after templates are rendered and presets applied."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, InstanceOf, ValidationError, field_validator, model_validator

from airflow_provider_trainjobs.model import fields as f
from airflow_provider_trainjobs.model.accelerators import count_accelerators, without_accelerator_placement
from airflow_provider_trainjobs.model.merging import layered
from airflow_provider_trainjobs.model.metric_patterns import MetricPatterns
from airflow_provider_trainjobs.model.quantities import amount, readable
from airflow_provider_trainjobs.model.requirements import Requirements
from airflow_provider_trainjobs.model.workdir import Workdir

TRAINER = "trainer"
WORKER = "worker"
# Kubernetes has these as lists, and so people pass lists.
_MAPPING_FORMS = {
    "env": '{"NAME": "value"}',
    "secret_env": '{"NAME": {"variable": "key"}}',
    "hardware_patterns": '{"a lost TPU": "regular expression"}',
    "metric_patterns": r'{"loss": r"loss=(\S+)"}',
    "volumes": '{"/mount/path": "claim-name"}',
}


class Frozen(BaseModel):
    # Built on first use, so that parsing a DAG does not pay for schemas it never needs.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class SecretSource(Frozen):
    connection: str | None = None
    field: str = "password"
    variable: str | None = None
    secret: f.ObjectName | None = None
    key: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _names_one_source(cls, value: Any) -> Any:
        forms = ({"connection"}, {"connection", "field"}, {"variable"}, {"secret", "key"})
        if not isinstance(value, Mapping) or set(value) not in forms:
            raise ValueError(
                'must be {"connection": ID, "field": NAME}, {"variable": KEY} or {"secret": NAME, "key": KEY}'
            )
        return value


class PodShape(Frozen):
    """What may differ from role to role."""

    image: f.Image | None = None
    command: f.Words = ()
    args: f.Words = ()
    procs_per_node: f.Positive | None = None
    gpus_per_node: f.Count | None = None
    cpu_per_node: f.Quantity | None = None
    memory_per_node: f.Memory | None = None
    gpu_resource: str = "nvidia.com/gpu"
    extra_resources: dict[str, f.Quantity] = {}
    shm_size: f.Memory | None = None
    env: dict[f.VariableName, f.Text] = {}
    volumes: dict[f.MountPath, f.Volume] = {}
    node_selector: dict[str, f.LabelValue] = {}
    tolerations: tuple[dict[str, Any], ...] = ()
    pod_patch: dict[str, Any] = {}

    @field_validator("procs_per_node", mode="before")
    @classmethod
    def _auto_is_the_default(cls, value: Any) -> Any:
        return None if value == "auto" else value

    @field_validator("tolerations", mode="before")
    @classmethod
    def _accept_client_models(cls, value: Any) -> Any:
        if not isinstance(value, list | tuple):
            return value
        return [
            item.model_dump(by_alias=True, exclude_none=True) if isinstance(item, BaseModel) else item for item in value
        ]

    @field_validator("pod_patch")
    @classmethod
    def _is_a_pod_template(cls, patch: dict[str, Any]) -> dict[str, Any]:
        if unknown := set(patch) - {"metadata", "spec"}:
            raise ValueError(f"is a pod template, with `metadata` and `spec` at the top, not {sorted(unknown)}")
        if not all(isinstance(part, Mapping) for part in patch.values()):
            raise ValueError("`metadata` and `spec` must be mappings")
        for key in ("containers", "initContainers", "volumes"):
            items = patch.get("spec", {}).get(key, [])
            if not isinstance(items, list) or not all(isinstance(item, Mapping) and "name" in item for item in items):
                raise ValueError(f"spec.{key} must be a list of mappings, each with a name")
        for container in patch.get("spec", {}).get("containers", []):
            if container["name"] == TRAINER and (own := {"command", "args"} & set(container)):
                raise ValueError(f"give the trainer's {' and '.join(sorted(own))} as an argument of the job")
            if container["name"] != TRAINER and "image" not in container:
                raise ValueError(f"container {container['name']!r} has no image; the training container is {TRAINER!r}")
        return patch

    @property
    def trainer_patch(self) -> Mapping[str, Any]:
        containers = self.pod_patch.get("spec", {}).get("containers", [])
        return next((container for container in containers if container["name"] == TRAINER), {})

    @property
    def resources(self) -> dict[str, str]:
        given = {"cpu": self.cpu_per_node, "memory": self.memory_per_node}
        if self.gpus_per_node:
            given[self.gpu_resource] = str(self.gpus_per_node)
        return {**{name: value for name, value in given.items() if value}, **self.extra_resources}

    @property
    def limits(self) -> dict[str, str]:
        """With those of pod_patch. Kubernetes refuses a device that is requested without a limit, so it gets one."""
        patched = self.trainer_patch.get("resources") or {}
        devices = {name: value for name, value in (patched.get("requests") or {}).items() if "/" in name}
        return {**self.resources, **devices, **(patched.get("limits") or {})}

    @property
    def gpus(self) -> int:
        return count_accelerators(self.limits, self.gpu_resource)

    @property
    def has_claims(self) -> bool:
        return bool((self.trainer_patch.get("resources") or {}).get("claims"))

    @property
    def asks_for_devices(self) -> bool:
        return self.has_claims or any("/" in name and amount(value or 0) for name, value in self.limits.items())

    @property
    def slots(self) -> int:
        return self.procs_per_node or self.gpus or 1


class RoleSpec(PodShape):
    nodes: f.NodeCount = 1
    helper: bool | None = None


class JobSpec(PodShape):
    nodes: f.NodeCount | tuple[f.NodeCount, f.NodeCount] | None = None
    total_gpus: f.Positive | None = None
    total_resources: dict[str, f.Quantity] = {}
    roles: dict[f.RoleName, RoleSpec] = {}
    secret_env: dict[f.VariableName, SecretSource] = {}
    files: dict[f.FileName, bytes] = {}
    workdir: InstanceOf[Workdir] | None = None
    requirements: InstanceOf[Requirements] | None = None
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] | None = None
    image_pull_secrets: f.ObjectNames = ()
    service_account_name: f.ObjectName | None = None
    priority_class_name: f.ObjectName | None = None
    user_id: f.Positive | None = None
    host_network: bool = False
    labels: dict[str, f.LabelValue] = {}
    annotations: dict[str, f.Text] = {}
    network_policy: bool = True
    open_ports: f.Ports = ()
    disruption_budget: bool = True
    kueue_queue: f.ObjectName | None = None
    volcano_queue: f.ObjectName | None = None
    coscheduler: f.ObjectName | None = None
    grace_period: f.Seconds = 120
    startup_timeout: f.Timeout = 900
    placement_timeout: f.Timeout = 60
    stall_timeout: f.Timeout | None = None
    keep_failed_for: f.Seconds = 0
    max_restarts: f.Count = 3
    fatal_exit_codes: f.ExitCodes = ()
    restart_exit_codes: f.ExitCodes = ()
    skip_exit_codes: f.ExitCodes = ()
    log_ranks: Literal["leader", "all", "none"] = "leader"
    watch_python: bool = True
    hardware_patterns: dict[str, f.Pattern] = {}
    metric_patterns: MetricPatterns = {}

    @field_validator("files", mode="before")
    @classmethod
    def _structured_content_is_json(cls, files: Any) -> Any:
        if not isinstance(files, Mapping):
            return files
        return {name: f.as_text(content) for name, content in files.items()}

    @field_validator("nodes", mode="wrap")
    @classmethod
    def _count_or_range(cls, value: Any, validate: Any) -> Any:
        try:
            nodes = validate(value.split(":") if isinstance(value, str) and ":" in value else value)
        except ValidationError:
            raise ValueError(f"{value!r} is not a count from 1 to {f.MAX_NODES}, nor a range (min, max)") from None
        if isinstance(nodes, tuple) and nodes[0] > nodes[1]:
            raise ValueError(f"the range {nodes} must be (min, max)")
        return nodes

    def conflicts(self) -> Iterator[str]:
        """Problems between fields that are each valid alone."""
        queues = [name for name in ("kueue_queue", "volcano_queue", "coscheduler") if getattr(self, name)]
        if "volcano_queue" in queues and len(queues) > 1:
            yield f"{queues[0]}: cannot be combined with {queues[1]}"
        codes = [*set(self.fatal_exit_codes), *set(self.restart_exit_codes), *set(self.skip_exit_codes)]
        for code in sorted({code for code in codes if codes.count(code) > 1}):
            yield f"fatal_exit_codes, restart_exit_codes, skip_exit_codes: {code} is in more than one"
        for name in sorted(self.env.keys() & self.secret_env.keys()):
            yield f"secret_env.{name}: is also in env"
        for name in self.files:
            if any(name[:cut] in self.files for cut, letter in enumerate(name) if letter == "/"):
                yield f"files.{name}: lies under a name that is itself a file"

    def sized(self) -> Self:
        """With a total of some resource turned into a node count. Raises ValueError."""
        totals = {**self.total_resources, **({self.gpu_resource: str(self.total_gpus)} if self.total_gpus else {})}
        if not totals:
            return self
        field = "total_gpus" if self.total_gpus else "total_resources"
        if len(totals) > 1 or self.nodes is not None:
            raise ValueError(f"{field}: give one of nodes, total_gpus and a total_resources with one entry")
        [(resource, quantity)] = totals.items()
        total, size = amount(quantity), amount(self.resources.get(resource, 0))
        if not size or not total:
            raise ValueError(f"{field}: needs a total above 0, and how much {resource} one node has")
        if total < size:
            smaller = {"extra_resources": {**self.extra_resources, resource: quantity}}
            return self.model_copy(update={"nodes": 1, **smaller})
        if total % size:
            below = total - total % size
            raise ValueError(
                f"{field}: {quantity} {resource} does not divide over nodes of {readable(size)}; "
                f"the nearest totals that do are {readable(below)} and {readable(below + size)}"
            )
        if total / size > f.MAX_NODES:
            raise ValueError(f"{field}: needs more than the limit of {f.MAX_NODES} nodes")
        return self.model_copy(update={"nodes": int(total / size)})

    @property
    def node_range(self) -> tuple[int, int]:
        return self.nodes if isinstance(self.nodes, tuple) else (self.nodes or 1, self.nodes or 1)

    def count(self, role: str) -> int:
        if role == WORKER and "nodes" not in self.roles.get(role, RoleSpec()).model_fields_set:
            return self.node_range[1]
        return self.roles[role].nodes if role in self.roles else 1

    def shape(self, role: str, *, accelerators: bool = True) -> PodShape:
        """The job's pod with the role's own settings on top. Without `accelerators`, devices are not inherited."""
        inherited = {name: getattr(self, name) for name in PodShape.model_fields}
        if not accelerators:
            inherited |= {"gpus_per_node": None, "extra_resources": {}, "procs_per_node": None}
            if self.trainer_patch.get("resources"):
                inherited["pod_patch"] = _without_resources(self.pod_patch)
        spec = self.roles.get(role, RoleSpec())
        own = {name: getattr(spec, name) for name in spec.model_fields_set & PodShape.model_fields.keys()}
        # A job that asks for no device may be on such machines for another reason.
        if not accelerators and self.asks_for_devices and not spec.asks_for_devices:
            inherited = without_accelerator_placement(inherited, own)
        if "command" in own:
            inherited["args"] = ()
        return PodShape.model_construct(**layered(inherited, own))


def _without_resources(patch: Mapping[str, Any]) -> dict[str, Any]:
    containers = [
        {key: value for key, value in container.items() if (container["name"], key) != (TRAINER, "resources")}
        for container in patch["spec"]["containers"]
    ]
    pod = {**patch["spec"], "containers": containers}
    # A pod is given the devices of a claim even if none of its containers uses them.
    if claims := pod.get("resourceClaims"):
        unused = _used_claims(patch["spec"]) - _used_claims(pod)
        pod["resourceClaims"] = [claim for claim in claims if claim.get("name") not in unused]
    return {**patch, "spec": pod}


def _used_claims(pod: Mapping[str, Any]) -> set[str]:
    containers = (*pod["containers"], *pod.get("initContainers", ()))
    return {claim.get("name") for each in containers for claim in (each.get("resources") or {}).get("claims") or ()}


def problems_of(error: ValidationError, prefix: str = "") -> list[str]:
    """One line a field. Values are left out, as they may be secret."""
    lines = []
    for item in error.errors(include_input=False, include_url=False):
        path = ".".join(str(part) for part in item["loc"] if "[" not in str(part))
        form = _MAPPING_FORMS.get(path.rpartition(".")[2])
        plainer = {
            "extra_forbidden": "is not a known argument",
            "dict_type": f"must be a dict, such as {form}" if form else "must be a dict",
            "tuple_type": "must be a list",
        }
        lines.append(f"{prefix}{path}: {plainer.get(item['type'], item['msg']).removeprefix('Value error, ')}")
    return list(dict.fromkeys(lines))
