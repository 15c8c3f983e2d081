"""Reads a pod template. What this module does not name goes to Kubernetes as it is."""

from collections.abc import Collection, Mapping
from typing import Any

from airflow_provider_trainjobs.arguments.importers.fields import Fields, placeholder_hint
from airflow_provider_trainjobs.arguments.importers.imported import Imported, Replicas
from airflow_provider_trainjobs.arguments.importers.policy import RESTARTS, read_marks
from airflow_provider_trainjobs.model.quantities import amount
from airflow_provider_trainjobs.model.spec import TRAINER

_SUCCESSORS = {
    "alpha.kubernetes.io/nvidia-gpu": "nvidia.com/gpu",
    "beta.kubernetes.io/arch": "kubernetes.io/arch",
    "beta.kubernetes.io/os": "kubernetes.io/os",
    "beta.kubernetes.io/instance-type": "node.kubernetes.io/instance-type",
    "failure-domain.beta.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region": "topology.kubernetes.io/region",
}
# What the API server fills in, and `kubectl get` then shows.
_POD_DEFAULTS = {"dnsPolicy": "ClusterFirst", "schedulerName": "default-scheduler"}
_OWN_NAMES = "pods are named after the task, and $TRAINJOB_HOSTFILE lists them"


def read_replica_specs(
    specs: Fields, job: Imported, roles: Mapping[str, str], container: str, reserved: Collection[str] = ()
) -> None:
    """`roles` maps Kubeflow's replica types, in lower case, to roles here."""
    for key in specs.keys():  # noqa: SIM118
        if (role := roles.get(key.lower())) is None or role in job.roles:
            specs.refuse(key, f"must be one of {', '.join(name.title() for name in roles)}, each role given once")
            continue
        replica = specs.child(key)
        replica.no_effect("restartPolicy", RESTARTS, unless=("Never",))
        replica.no_effect("tfReplicaType", "the key above names the role")
        count = replica.count("replicas", least=0)
        if count == 0:
            replica.rest()
            specs.note(key, "has no effect: it has no replicas")
            continue
        job.roles[role] = read_template(replica.child("template"), count or 1, container, reserved)
        job.old_hosts[role] = f"{job.name}-{key.lower()}"
    if not job.roles:
        specs.report.refuse(specs.path, "is required, with at least one replica")


def read_template(
    template: Fields, count: int, container: str = "", reserved: Collection[str] = (), *, is_patch: bool = False
) -> Replicas:
    """The training container is the one named `container`, else the first. The old operator set `reserved`."""
    metadata = template.child("metadata")
    metadata.no_effect("namespace", "pods are in the job's namespace")
    spec = template.child("spec")
    spec.no_effect("restartPolicy", RESTARTS, unless=("Never",))
    for key in ("hostname", "setHostnameAsFQDN"):
        spec.no_effect(key, _OWN_NAMES)
    if subdomain := spec.get("subdomain", str):
        spec.note("subdomain", f"has no effect: {_OWN_NAMES}")
    containers = [(each, each.get("name", str)) for each in spec.children("containers")]
    candidates = [each for each in containers if each[1] == container] or ([] if is_patch else containers)
    main, main_name = candidates[0] if candidates else (None, "")
    if main is None and not is_patch:
        spec.refuse("containers", "is required")
    sidecars = []
    for each, name in containers:
        if each is not main:
            each.report.note(each.path, "runs as a sidecar: it ends with the training container and decides nothing")
            sidecars.append({"name": f"{name}-sidecar" if name == TRAINER else name, **read_container(each)})
    pod = {
        "containers": sidecars,
        "initContainers": [
            {"name": each.get("name", str), **read_container(each)} for each in spec.children("initContainers")
        ],
        "volumes": read_volumes(spec),
        "nodeSelector": _translated(spec.child("nodeSelector")),
        "tolerations": [each.rest() for each in spec.children("tolerations")],
        "imagePullSecrets": [each.rest() for each in spec.children("imagePullSecrets")],
        "securityContext": spec.get("securityContext", dict),
        "serviceAccountName": spec.get("serviceAccount", str),
        "terminationGracePeriodSeconds": spec.count("terminationGracePeriodSeconds", least=0),
        **{key: value for key, value in spec.rest().items() if value != _POD_DEFAULTS.get(key)},
    }
    trainer = _trainer(main, main_name, reserved) if main else {}
    trainer_path = main.path if main else spec.path
    return Replicas(count, spec.path, trainer_path, trainer, _present(pod), read_marks(metadata), subdomain)


def take_port(replicas: Replicas, name: str) -> Any:
    """The port by which the old operator let the job choose its own."""
    ports = replicas.trainer.pop("ports", [])
    if others := [port for port in ports if port.get("name") != name or port.keys() - {"name", "containerPort"}]:
        replicas.trainer["ports"] = others
    return next((port.get("containerPort") for port in ports if port.get("name") == name), None)


def _trainer(container: Fields, name: str, reserved: Collection[str]) -> dict[str, Any]:
    reports = "the job reports its result and failures through the termination message"
    container.no_effect("terminationMessagePath", reports, unless=("/dev/termination-log",))
    container.no_effect("terminationMessagePolicy", reports, unless=("File",))
    container.no_effect("startupProbe", "it would fail while the pod waits for the others; see startup_timeout")
    return _present({"env": read_env(container, name, reserved), **read_container(container)})


def read_volumes(spec: Fields) -> list[dict[str, Any]]:
    return [{"name": each.get("name", str), **each.rest()} for each in spec.children("volumes")]


def read_env(container: Fields, name: str = "", reserved: Collection[str] = ()) -> list[dict[str, Any]]:
    """One entry for each variable. `name` is the container's."""
    env: dict[str, dict[str, Any]] = {}
    for entry in container.children("env"):
        variable = entry.get("name", str)
        source = entry.get("valueFrom", dict)
        value = entry.get("value", str)
        if source and value:
            entry.refuse("value", "cannot be combined with valueFrom")
        given: dict[str, Any] = {"valueFrom": source} if source else {"value": value}
        if isinstance(reference := source.get("resourceFieldRef"), dict) and reference.get("containerName") == name:
            reference["containerName"] = TRAINER
        if variable in reserved:
            entry.report.note(entry.path, f"has no effect: the job sets {variable}, as the old operator did")
            continue
        if f"$({variable})" in value and variable in env:  # as in PATH=$(PATH):/opt/bin
            if "value" not in env[variable]:
                entry.report.refuse(
                    entry.path, f"extends {variable}, which comes from valueFrom; give that another name"
                )
            given["value"] = value.replace(f"$({variable})", env[variable].get("value", ""))
        elif variable in env:
            entry.report.note(entry.path, f"repeats {variable}, so the earlier one has no effect")
        env.pop(variable, None)
        env[variable] = {"name": variable, **given}
    return list(env.values())


def read_container(container: Fields, resources: Fields | None = None) -> dict[str, Any]:
    resources = resources or container.child("resources")
    amounts = {side: _amounts(resources.child(side)) for side in ("requests", "limits")}
    for key in resources.keys():  # noqa: SIM118
        if key in ("cpu", "memory") or "/" in key:
            resources.refuse(key, "belongs under `limits` or `requests`")
    read = {
        "image": container.get("image", str),
        "command": container.get("command", list),
        "args": container.get("args", list),
        "securityContext": container.get("securityContext", dict),
        "resources": _present({**amounts, "claims": resources.get("claims", list)}),
        "volumeMounts": [
            {"name": each.get("name", str), "mountPath": each.get("mountPath", str), **each.rest()}
            for each in container.children("volumeMounts")
        ],
        "ports": [
            {key: value for key, value in each.rest().items() if (key, value) != ("protocol", "TCP")}
            for each in container.children("ports")
        ],
    }
    for key in ("command", "args"):
        for position, word in enumerate(read[key]):
            if isinstance(word, dict | list):
                container.refuse(f"{key}[{position}]", "must be text; put it in quotes")
    return _present({**read, **container.rest()})


def _amounts(table: Fields) -> dict[str, str]:
    amounts = {}
    for name, value in _translated(table).items():
        try:
            amount(value)
            amounts[name] = str(value)
        except ValueError:
            table.refuse(name, f"must be a quantity, such as 2, 500m or 64Gi{placeholder_hint(value)}")
    return amounts


def _translated(table: Fields) -> dict[str, Any]:
    values = table.rest()
    for old in sorted(values.keys() & _SUCCESSORS.keys()):
        table.note(old, f"is retired, and is read as {_SUCCESSORS[old]}")
        values.setdefault(_SUCCESSORS[old], values.pop(old))
    return values


def _present(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value not in (None, "", [], {})}
