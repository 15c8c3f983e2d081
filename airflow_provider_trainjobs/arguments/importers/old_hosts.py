"""Host names that the old operator gave its pods, where a manifest spells them out."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from airflow_provider_trainjobs.arguments.importers.fields import Report
from airflow_provider_trainjobs.arguments.importers.imported import Imported, Replicas
from airflow_provider_trainjobs.frameworks.mpi import LAUNCHER
from airflow_provider_trainjobs.model.spec import WORKER

_LEADER = "$(TRAINJOB_LEADER_ADDR)"
_USE_THE_HOSTFILE = "read the addresses from $TRAINJOB_HOSTFILE"
_VARIABLE = r"\$\(\w+\)|\$\{\w+\}|\$\w++"
# Where a host can stand: alone, after `=`, `//`, `@` or the shell's `:-`, or in a list. Not in a path or a longer name.
_NAME = re.compile(
    r"(?:(?<![^\s=,@'\"(\[])|(?<=//)|(?<=:-))"
    rf"(?:[-.a-z0-9]|{_VARIABLE}|(?<=-)\{{\w*\}})++"
    r"(?![^\s:,;'\"/)\]}`|&>\\])"
)
_INDEX = re.compile(rf"\d+|{_VARIABLE}|\{{\w*\}}")
_BEFORE_AN_ADDRESS = re.compile(
    r"((addr(ess)?|hosts?|endpoint|[-_]ip|master)[\s=:'\"-]+|\b(tcp|https?|grpc)://)$", re.IGNORECASE
)
_PORT = re.compile(r":[\d$]")
_JOB_NAME_LABEL = re.compile(r"labels\[.(\S+/)?job(set)?-name.\]")


def rewrite_old_hosts(job: Imported, report: Report) -> None:
    """Node 0 has a variable that can stand in. Any other name would never resolve, and the job would hang."""
    for replicas in job.roles.values():
        names = _OldNames(job, replicas.trainer)
        for field, lead, holder, key in _texts(replicas.trainer):
            text, path = holder[key], replicas.path_of(field)
            pieces, done = [], 0
            for host in names.find(text, lead):
                if host.is_node_0:
                    pieces += [text[done : host.start], _LEADER]
                    done = host.end
                    report.note(path, f"names the host {host.name}, which is read as {_LEADER}")
                else:
                    report.refuse(path, f"names the host {host.name}, which will not exist; {_USE_THE_HOSTFILE}")
            holder[key] = "".join(pieces) + text[done:]
        _check_the_other_containers(job, replicas, report)


def _check_the_other_containers(job: Imported, replicas: Replicas, report: Report) -> None:
    for position, container in enumerate(replicas.pod.get("initContainers", [])):
        if host := _first_host(job, container):
            report.refuse(
                f"{replicas.path}.initContainers[{position}]",
                f"names the host {host.name}, which will not exist. "
                "If it waits for that host, remove it: every pod waits for the others",
            )
    for container in replicas.pod.get("containers", []):
        if host := _first_host(job, container):
            path = f"{replicas.path}.containers[{container['name']}]"
            report.note(path, f"names the host {host.name}, which will not exist, and a sidecar gets no addresses")


def _first_host(job: Imported, container: dict[str, Any]) -> _Host | None:
    names = _OldNames(job, container)
    return next((host for _, lead, holder, key in _texts(container) for host in names.find(holder[key], lead)), None)


@dataclass(frozen=True)
class _Host:
    name: str
    start: int
    end: int
    is_node_0: bool


class _OldNames:
    """The spellings that one container has for the pods, with its own variables."""

    def __init__(self, job: Imported, container: dict[str, Any]) -> None:
        self._env = _entries(container)
        job_names = self._spellings({job.name})
        for entry in self._env:
            if _JOB_NAME_LABEL.search(str(entry.get("valueFrom"))):
                job_names |= _references(entry)
        self._role_by_prefix = {
            f"{name}{prefix.removeprefix(job.name)}-": role
            for role, prefix in job.old_hosts.items()
            for name in job_names
        }
        subdomains = {each.subdomain for each in job.roles.values()}
        self._domains = job_names | self._spellings({*subdomains, *job.old_domains, job.arguments.get("namespace")})
        self._services = self._spellings(job.node_0_services)
        self._first_role = next((role for role in (job.leader, LAUNCHER) if role in job.roles), WORKER)
        if job.framework.get("separate_launcher"):
            self._first_role = LAUNCHER

    def find(self, text: str, lead: str) -> Iterator[_Host]:
        """`lead` is what stands before the text: its variable's name, or the word before."""
        for match in _NAME.finditer(text):
            name, *domain = match[0].rstrip(".").split(".")
            if not (pod := self._pod(name)):
                continue
            is_node_0, is_literal = pod
            start, end = match.start(), match.end() if domain else match.start() + len(name)
            before = (lead + text[max(0, start - 40) : start])[-40:]
            # A file, a bucket or a run may be named like a pod, so all but the plain name need a sign of being a host.
            in_cluster = "svc" in domain[1:3] or (0 < len(domain) <= 2 and domain[0] in self._domains)
            as_address = len(domain) <= 1 and (_PORT.match(text, end) or _BEFORE_AN_ADDRESS.search(before))
            stands_alone = not (before.endswith(("(", "[")) or text.startswith("/", end))
            is_plain = is_literal and match[0] == name and stands_alone
            if in_cluster or as_address or is_plain:
                yield _Host(name, start, end, is_node_0)

    def _pod(self, name: str) -> tuple[bool, bool] | None:
        """Whether the name is node 0's, and whether it is a pod's own with no variable in it."""
        if name in self._services:
            return True, False
        for prefix, role in self._role_by_prefix.items():
            if name.startswith(prefix) and _INDEX.fullmatch(index := name.removeprefix(prefix)):
                return index == "0" and role == self._first_role, index.isdecimal() and "$" not in prefix
        return None

    def _spellings(self, values: set[Any]) -> set[str]:
        texts = {value for value in values if value}
        variables = (_references(entry) for entry in self._env if str(entry.get("value", "")) in texts)
        return texts.union(*variables)


def _references(entry: dict[str, Any]) -> set[str]:
    name = entry.get("name")
    return {f"$({name})", f"${{{name}}}", f"${name}"}


def _entries(container: dict[str, Any]) -> list[dict[str, Any]]:
    env = container.get("env")
    return [entry for entry in env if isinstance(entry, dict)] if isinstance(env, list) else []


def _texts(container: dict[str, Any]) -> Iterator[tuple[str, str, Any, Any]]:
    """Each text's field, what stands before it, its holder, and its key there."""
    previous = ""
    for key in ("command", "args"):
        for position, word in enumerate(container.get(key, [])):
            if isinstance(word, str):
                yield f"{key}[{position}]", f"{previous[-40:]} ", container[key], position
                previous = word
    for entry in _entries(container):
        if isinstance(entry.get("value"), str):
            yield f"env[{entry.get('name')}]", f"{entry.get('name')}=", entry, "value"
