"""The `trainjobs` command. It needs no Airflow, and loads only what the chosen sub-command uses."""

import argparse
import asyncio
import json
import os
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec
import yaml

from airflow_provider_trainjobs import backends
from airflow_provider_trainjobs.backends.base import Backend, Cluster
from airflow_provider_trainjobs.lifecycle import inspect
from airflow_provider_trainjobs.lifecycle.remove import delete
from airflow_provider_trainjobs.model import identity
from airflow_provider_trainjobs.model.diagnosis import ExplainedError, Kind, Problem, Trouble
from airflow_provider_trainjobs.model.history import State
from airflow_provider_trainjobs.model.identity import DNS_LABEL
from airflow_provider_trainjobs.model.merging import layered
from airflow_provider_trainjobs.model.plan import Site

_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    if "job" in options:
        *namespace, options.job = options.job
        options.namespace = namespace[0] if namespace else options.namespace
    try:
        if options.run is _render:
            _render(options)
        else:
            asyncio.run(_connected(options))
        sys.stdout.flush()
    except ExplainedError as error:
        _say(str(error))
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:  # as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="trainjobs", description="Renders manifests, and looks after training jobs.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, run: object, purpose: str, *, output: str = "") -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=purpose, description=purpose)
        command.set_defaults(run=run)
        command.add_argument("-n", "--namespace", type=_name)
        if output:
            command.add_argument("-o", "--output", choices=(output, "json"), default=output)
        if run is not _render:
            command.add_argument("--kubeconfig", help="by default $KUBECONFIG, else ~/.kube/config")
            command.add_argument("--context")
            command.add_argument("--backend", choices=backends.BACKENDS, default="kubernetes")
            command.add_argument("--timeout", type=_whole, default=20, help="seconds to wait for the first answer")
        if run not in (_render, _list):
            command.add_argument("job", type=_job, metavar="JOB", help="NAME, or NAMESPACE/NAME as in the log")
        return command

    render = add("render", _render, "print the Kubernetes objects for a manifest, with no cluster", output="yaml")
    render.add_argument("files", nargs="+", type=Path, metavar="FILE", help="the job, and its runtime if it has one")
    pairs: dict[str, Any] = {"action": "append", "default": [], "type": _pair, "metavar": "NAME=VALUE"}
    render.add_argument("--set", help="a job argument: nodes=4, env.LR=0.1, 'args=[a, b]'", **pairs)
    render.add_argument("--var", help="a variable for the file's Jinja: ds=2026-01-31, params.nodes=4", **pairs)
    add("list", _list, "list the jobs in a namespace", output="table")
    add("status", _status, "show a job's state and its nodes", output="table")
    logs = add("logs", _logs, "print one node's log")
    logs.add_argument("-f", "--follow", action="store_true", help="go on until the job ends, across restarts")
    logs.add_argument("--rank", type=_whole, default=0, help="the node; by default 0")
    logs.add_argument("--tail", type=_whole, metavar="LINES")
    add("stack", _stack, "show where a running job's ranks are, grouped")
    remove = add("delete", _delete, "stop a job, and remove all its objects")
    remove.add_argument("--no-wait", action="store_true", help="return while the pods still have their grace period")
    return parser


def _render(options: argparse.Namespace) -> None:
    from airflow_provider_trainjobs.arguments.assembly import Origin, assemble
    from airflow_provider_trainjobs.lifecycle.preview import as_yaml, preview

    own = {**_nested(options.set), "manifest": options.files}
    job = assemble({}, own, Origin(variables=_nested(options.var)))
    namespace = options.namespace or job.target.namespace or "default"
    owner = identity.Owner(installation="", dag_id="", task_id="preview", run_id="")
    objects = preview(job.arguments, owner, namespace, Site(), now=0, deadline=job.deadline_seconds)
    for note in job.notes:
        _say(f"note: {note}")
    as_json = options.output == "json"
    print(
        json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}, indent=2) + "\n"
        if as_json
        else as_yaml(objects),
        end="",
    )


async def _connected(options: argparse.Namespace) -> None:
    # Inside a pod, only a named kubeconfig beats the pod's own account.
    path = options.kubeconfig or os.environ.get("KUBECONFIG") or ("~/.kube/config" if options.context else None)
    cluster = Cluster(kube_config_path=path, context=options.context)
    async with backends.connect(options.backend, cluster, options.namespace) as backend:
        labels = {identity.JOB_LABEL: options.job} if "job" in options else {}
        try:
            async with asyncio.timeout(options.timeout):  # a task's patience is too long for a person
                found = await inspect.statuses(backend, labels)
        except TimeoutError:
            raise Trouble(Kind.UNREACHABLE, f"The cluster has not answered in {options.timeout} s.") from None
        if labels and not found and not (options.run is _delete and await backend.orphans(labels)):
            raise Problem(Kind.LOST, f"There is no training job {options.job} in namespace {backend.namespace}.")
        await options.run(options, backend, found)


async def _list(options: argparse.Namespace, backend: Backend, found: list[inspect.JobStatus]) -> None:
    if options.output == "json":
        _print_json(found)
    elif not found:
        _say(f"There are no training jobs in namespace {backend.namespace}.")
    else:
        rows = [
            (job.name, job.state, job.size, job.attempt, _age(job), job.dag_id, job.task_id, job.run_id)
            for job in found
        ]
        _print_table([("NAME", "STATE", "NODES", "ATTEMPT", "AGE", "DAG", "TASK", "RUN"), *rows])


async def _status(options: argparse.Namespace, backend: Backend, found: list[inspect.JobStatus]) -> None:
    [job] = found
    if options.output == "json":
        return _print_json(job)
    facts = {"Job": f"{job.namespace}/{job.name}", "State": job.state, "Detail": job.detail, "Attempt": job.attempt}
    facts |= {"Age": _age(job), "DAG": job.dag_id, "Task": job.task_id, "Run": job.run_id}
    _print_table((f"{name}:", value) for name, value in facts.items() if value)
    print()
    return _print_table([("NODE", "ROLE", "POD", "HOST", "PHASE", "EXIT"), *map(msgspec.structs.astuple, job.nodes)])


async def _logs(options: argparse.Namespace, backend: Backend, found: list[inspect.JobStatus]) -> None:
    if found[0].state is State.UNREADABLE:
        raise Trouble(Kind.UNREADABLE, found[0].detail)
    if options.rank >= found[0].size:
        raise Problem(Kind.INVALID, f"Training job {options.job} has the nodes 0 to {found[0].size - 1}.")
    if options.follow:
        lines = inspect.followed_lines(backend, options.job, options.rank, tail=options.tail)
    else:
        lines = inspect.log_lines(backend, options.job, options.rank, tail=options.tail)
    async for line in lines:
        print(line, flush=options.follow)


async def _stack(options: argparse.Namespace, backend: Backend, found: list[inspect.JobStatus]) -> None:
    for line in await inspect.stack_lines(backend, options.job):
        print(_printable(line))


async def _delete(options: argparse.Namespace, backend: Backend, found: list[inspect.JobStatus]) -> None:
    await delete(backend, options.job, _say, wait=not options.no_wait)
    print(f"Deleted training job {backend.namespace}/{options.job}.")


def _name(text: str) -> str:
    if not DNS_LABEL.fullmatch(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a name of lower-case letters, digits and hyphens")
    return text


def _job(text: str) -> list[str]:
    return [_name(part) for part in text.split("/", 1)]


def _whole(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def _pair(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    if not value.startswith(("[", "{")):
        return name, value
    try:
        return name, yaml.safe_load(value)
    except yaml.YAMLError:
        raise argparse.ArgumentTypeError(f"the value of {name} is not valid YAML") from None


def _nested(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Only the first dot nests, as keys such as nvidia.com/gpu have dots of their own."""
    values: dict[str, Any] = {}
    for name, value in pairs:
        outer, dot, inner = name.partition(".")
        values = layered(values, {outer: {inner: value} if dot else value})
    return values


def _age(job: inspect.JobStatus) -> str:
    seconds = max(0, int(time.time() - job.submitted_at))
    units = (("d", 86400), ("h", 3600), ("m", 60))
    return next((f"{seconds // size}{unit}" for unit, size in units if seconds >= 2 * size), f"{seconds}s")


def _print_table(rows: Iterable[Sequence[object]]) -> None:
    cells = [["-" if value in (None, "") else _printable(str(value)) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def _print_json(value: object) -> None:
    print(json.dumps(msgspec.to_builtins(value), indent=2))


def _say(text: str) -> None:
    print("\n".join(map(_printable, text.split("\n"))), file=sys.stderr)


def _printable(text: str) -> str:
    """Ids and messages come from other people, and must not steer the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
