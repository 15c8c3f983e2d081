"""What a framework asks for: which pods, with which variables and scripts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from airflow_provider_trainjobs.model.spec import PodShape

# A framework's variables may hold these, and `address()`. Each pod fills them in.
NODE_RANK = "$(TRAINJOB_NODE_RANK)"
ROLE_INDEX = "$(TRAINJOB_ROLE_INDEX)"
POD_IP = "$(TRAINJOB_POD_IP)"
ATTEMPT = "$(TRAINJOB_ATTEMPT)"
HOSTFILE = "$(TRAINJOB_HOSTFILE)"
JOB_DIR = "$(TRAINJOB_DIR)"


def address(rank: int) -> str:
    """Node `rank`'s IP address. With `args` alone, nodes other than 0 get their DNS name."""
    return f"$(TRAINJOB_HOST_{rank})"


def scratch_mount(name: str, path: str) -> dict[str, str]:
    """A volume mount that shows $TRAINJOB_DIR/scratch/`name` at `path` too. It is a folder unless it exists by then."""
    return {"name": "trainjob-scratch", "subPath": name, "mountPath": path}


@dataclass(frozen=True)
class Site:
    """Where the job will run."""

    local: bool = False
    # Turns a conventional port into the one to use. Local nodes share one machine, so each call gives a free one.
    port: Callable[[int], int] = int


@dataclass(frozen=True)
class RolePlan:
    name: str
    count: int
    shape: PodShape
    slots: int  # processes in each pod; 0 keeps the pod out of the hostfile
    helper: bool = False  # a helper does not decide success, and ends when the other roles have
    env: Mapping[str, str] = field(default_factory=dict)  # the user's own value wins over any of these
    # Names in Plan.scripts that the entry script sources. They may define its hooks: see pod/entry.sh.
    hooks: tuple[str, ...] = ()
    serves: bool = False  # the hook tj_serve runs in place of a command
    pod_patch: Mapping[str, Any] = field(default_factory=dict)  # applied before the user's
    # Each is completed with the trainer's image, resources, security context and mounts, unless it has its own.
    init_containers: tuple[Mapping[str, Any], ...] = ()
    settings: Mapping[str, str | int] = field(default_factory=dict)  # Shell variables for the scripts in `hooks`.


@dataclass(frozen=True)
class Plan:
    roles: tuple[RolePlan, ...]  # in rank order: node 0 is the leader
    scripts: Mapping[str, str] = field(default_factory=dict)  # files under $TRAINJOB_DIR/config
    secret_files: Mapping[str, str] = field(default_factory=dict)  # files under $TRAINJOB_DIR/secret
    ports: tuple[int, ...] = ()  # claimed on the node under host networking
    min_nodes: int | None = None  # set for an elastic job, which needs only node 0 and this many in all
    exec_access: bool = False  # pods may exec into each other, and learn their names from $TRAINJOB_DIR/peers/pods
    limits_threads: bool = True  # OMP_NUM_THREADS follows each pod's CPU limit.

    @property
    def nodes(self) -> int:
        return sum(role.count for role in self.roles)

    def first_rank(self, role: RolePlan) -> int:
        names = [other.name for other in self.roles]
        return sum(other.count for other in self.roles[: names.index(role.name)])
