"""The pod template of one Job."""

from collections.abc import Mapping
from typing import Any

from airflow_provider_trainjobs.model import record
from airflow_provider_trainjobs.model.identity import Owner
from airflow_provider_trainjobs.model.merging import patched
from airflow_provider_trainjobs.model.plan import JOB_DIR, Plan, scratch_mount
from airflow_provider_trainjobs.model.quantities import amount
from airflow_provider_trainjobs.model.spec import TRAINER, JobSpec
from airflow_provider_trainjobs.render import environment
from airflow_provider_trainjobs.render.config import file_keys
from airflow_provider_trainjobs.render.environment import ROOT
from airflow_provider_trainjobs.render.layout import Group, Layout
from airflow_provider_trainjobs.render.pre_stop import with_pre_stop
from airflow_provider_trainjobs.render.workdir import workdir_volume

_ENTRY = ["/bin/sh", f"{JOB_DIR}/config/entry.sh"]
_DEFAULT_SHM = "8Gi"
# Kubernetes' default is 300 s, during which the other nodes' GPUs would idle.
_LOST_NODE_SECONDS = 20
_LOST_NODE_TAINTS = ("node.kubernetes.io/unreachable", "node.kubernetes.io/not-ready")
_DO_NOT_EVICT = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}


def pod_template(spec: JobSpec, plan: Plan, layout: Layout, group: Group, owner: Owner) -> dict[str, Any]:
    role = group.roles[0]
    trainer = {
        "name": TRAINER,
        "image": role.shape.image,
        "imagePullPolicy": spec.image_pull_policy,
        **_command(group),
        "env": environment.container_env(spec, plan, layout, group, owner),
        "resources": {"requests": role.shape.resources, "limits": role.shape.resources},
        # Declared host ports keep two pods that need the same one off the same node.
        "ports": [{"containerPort": port} for port in plan.ports] if spec.host_network else None,
    }
    base = {
        "metadata": {
            "labels": {"sidecar.istio.io/inject": "false", **spec.labels},
            "annotations": {
                "linkerd.io/inject": "disabled",
                "kubectl.kubernetes.io/default-container": TRAINER,
                **(_DO_NOT_EVICT if spec.disruption_budget else {}),
                **spec.annotations,
            },
        },
        "spec": {
            "containers": [patched({}, trainer)],
            "enableServiceLinks": False,
            "automountServiceAccountToken": plan.exec_access,
            "serviceAccountName": layout.attempt if plan.exec_access else spec.service_account_name,
            "terminationGracePeriodSeconds": int(spec.grace_period),
            "priorityClassName": spec.priority_class_name,
            "nodeSelector": role.shape.node_selector or None,
            "tolerations": list(role.shape.tolerations),
            "imagePullSecrets": [{"name": name} for name in spec.image_pull_secrets] or None,
            **({"hostNetwork": True, "dnsPolicy": "ClusterFirstWithHostNet"} if spec.host_network else {}),
        },
    }
    template: dict[str, Any] = {}
    own = {
        "metadata": {"annotations": {record.LEADER: layout.hosts[0], environment.ATTEMPT_NUMBER: "1"}},
        "spec": {"restartPolicy": "Never", "subdomain": layout.attempt},
    }
    layers = (base, _storage(spec, plan, layout, group), _restricted(spec), role.pod_patch, role.shape.pod_patch)
    for layer in (*layers, own):
        template = patched(template, layer)
    template["spec"] = _completed(template["spec"], spec, plan, group)
    return template


def _command(group: Group) -> dict[str, Any]:
    if not group.wrapped:
        return {"args": list(group.roles[0].shape.args) or None}
    # The user's words stay container arguments: Kubernetes expands them, and no shell ever reads them as code.
    words = []
    for role in group.roles:
        command = () if role.serves else (*role.shape.command, *role.shape.args)
        words += [f"--{role.name}={len(command)}", *command]
    return {"command": [*_ENTRY, "run"], "args": words}


def _storage(spec: JobSpec, plan: Plan, layout: Layout, group: Group) -> dict[str, Any]:
    peers = {
        "addresses": record.PEERS,
        "pods": record.PEER_PODS,
        "stacks": record.STACKS_REQUEST,
        "patience": record.PATIENCE,
    }
    volumes: dict[str, dict[str, Any]] = {
        "config": {"configMap": {"name": layout.attempt, "defaultMode": 0o555}},
        "scratch": {"emptyDir": {}},
        "peers": {
            "downwardAPI": {
                "items": [
                    {"path": path, "fieldRef": {"fieldPath": f"metadata.annotations['{key}']"}}
                    for path, key in peers.items()
                ]
            }
        },
    }
    if spec.files:
        items = [{"key": key, "path": name} for name, key in file_keys(spec).items()]
        volumes["files"] = {"configMap": {"name": layout.attempt, "defaultMode": 0o555, "items": items}}
    if spec.workdir and group.wrapped:
        volumes["archive"] = workdir_volume(spec.workdir, layout.job)
    if plan.secret_files:
        items = [{"key": f"file-{name}", "path": name} for name in plan.secret_files]
        volumes["secret"] = {"secret": {"secretName": layout.job, "defaultMode": 0o444, "items": items}}
    mounts = [{"name": f"trainjob-{name}", "mountPath": f"{ROOT}/{name}"} for name in volumes]
    for position, (path, source) in enumerate(group.roles[0].shape.volumes.items()):
        claim = {"persistentVolumeClaim": {"claimName": source}}
        volumes[f"volume-{position}"] = claim if isinstance(source, str) else source
        mounts.append({"name": f"trainjob-volume-{position}", "mountPath": path})
    return {
        "spec": {
            "volumes": [{**source, "name": f"trainjob-{name}"} for name, source in volumes.items()],
            "containers": [{"name": TRAINER, "volumeMounts": mounts}],
        }
    }


def _restricted(spec: JobSpec) -> dict[str, Any]:
    if not spec.user_id:
        return {}
    pod = {"runAsUser": spec.user_id, "runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    container = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    return {"spec": {"securityContext": pod, "containers": [{"name": TRAINER, "securityContext": container}]}}


def _lacks_a_name(pod: Mapping[str, Any], trainer: Mapping[str, Any]) -> bool:
    """Whether the user may be one that the image does not know. Root's /etc/passwd must stay open to installs."""
    context = {**pod.get("securityContext", {}), **trainer.get("securityContext", {})}
    has_its_own = any(
        mount.get("mountPath", "").rstrip("/") in ("/etc", "/etc/passwd") for mount in trainer["volumeMounts"]
    )
    return bool(context.get("runAsUser") or context.get("runAsNonRoot")) and not has_its_own


def _completed(pod: Mapping[str, Any], spec: JobSpec, plan: Plan, group: Group) -> dict[str, Any]:
    """The defaults that depend on what the user's patch left."""
    role = group.roles[0]
    trainer = dict(next(container for container in pod["containers"] if container["name"] == TRAINER))
    volumes = list(pod["volumes"])
    resources = trainer.get("resources", {})
    # Kubernetes refuses a device that is requested without a limit.
    devices = {name: value for name, value in resources.get("requests", {}).items() if "/" in name}
    trainer["resources"] = patched({"limits": devices}, resources)
    if not any(mount.get("mountPath", "").rstrip("/") == "/dev/shm" for mount in trainer["volumeMounts"]):
        memory = trainer["resources"].get("limits", {}).get("memory")
        size = role.shape.shm_size or (str(int(amount(memory) / 2)) if memory else _DEFAULT_SHM)
        volumes.append({"name": "trainjob-shm", "emptyDir": {"medium": "Memory", "sizeLimit": size}})
        trainer["volumeMounts"] = [*trainer["volumeMounts"], {"name": "trainjob-shm", "mountPath": "/dev/shm"}]

    ours = list(role.init_containers)
    if _lacks_a_name(pod, trainer):
        ours.append({"name": "trainjob-passwd", "command": ["/bin/sh", f"{JOB_DIR}/config/user-init.sh"]})
        trainer["volumeMounts"] = [*trainer["volumeMounts"], scratch_mount("passwd", "/etc/passwd")]
    if not group.wrapped or any(map(environment.refers_to_an_address, group.roles)):
        ours.append({"name": record.GATE_CONTAINER, "command": [*_ENTRY, "gate"]})
        # The kubelet may start the next container from a copy of the pod that is older than the leader's address.
        ours.append({"name": "trainjob-past-gate", "command": ["/bin/sh", "-c", ":"]})
    inherited = {key: trainer[key] for key in ("image", "imagePullPolicy", "securityContext") if key in trainer}
    inherited |= {
        "resources": trainer["resources"],
        "env": [item for item in trainer["env"] if item["name"].startswith(("TRAINJOB_", "JOB_COMPLETION_"))],
        "volumeMounts": [mount for mount in trainer["volumeMounts"] if mount["mountPath"].startswith(f"{ROOT}/")],
    }
    # As native sidecars, other containers end with the trainer, even when nobody is watching.
    sidecars = [{**other, "restartPolicy": "Always"} for other in pod["containers"] if other["name"] != TRAINER]
    init_containers = [*pod.get("initContainers", []), *sidecars, *({**inherited, **each} for each in ours)]

    if group.wrapped:
        aliases = environment.unshell_names(spec, role)
        trainer["env"] = [*trainer["env"], *({"name": alias, "value": f"$({name})"} for name, alias in aliases.items())]
        # Unlike a readiness probe, this one stops running once it has passed.
        probe = {
            "exec": {"command": ["/bin/sh", "-c", f"test -e {ROOT}/scratch/past-gate"]},
            "periodSeconds": min(10, 1 + plan.nodes // 10),
            "timeoutSeconds": 30,
            "failureThreshold": 2**30,
        }
        trainer = with_pre_stop({"startupProbe": probe, **trainer})
    tolerations = pod.get("tolerations", [])
    tolerations = tolerations + [
        {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": _LOST_NODE_SECONDS}
        for key in _LOST_NODE_TAINTS
        if not any(toleration.get("key") == key for toleration in tolerations)
    ]
    result = {**pod, "containers": [trainer], "volumes": volumes, "tolerations": tolerations}
    return {**result, "initContainers": init_containers} if init_containers else result
