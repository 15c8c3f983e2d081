"""Reads the stacks that pod/stacks.sh prints, and groups the ranks by where they are."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from airflow_provider_trainjobs.judge.startup import name_all

_MAX_GROUPS_NAMED = 4
_MAX_GROUPS_SHOWN = 8
_COLLECTIVE = re.compile(
    r"torch/distributed/(distributed_c10d|rendezvous|c10d_logger|_functional_collectives)|horovod/|deepspeed/comm/"
    r"|paddle/distributed/(communication|parallel)|jax/_src/distributed|xgboost/collective|ray/_private/worker\.py"
)
# DDP and FSDP wait for the other ranks inside these.
_GRADIENTS = re.compile(r"torch/(autograd/|nn/parallel/distributed|distributed/(fsdp|utils))")
_WRAPPERS = ("wrapper", "wrapped", "inner", "decorate_context", "__call__", "_wrapped_call_impl", "_call_impl")
_STATES = {"T": "it is stopped by a signal", "t": "a debugger holds it", "D": "it waits for a disk or a device"}


class Frame(Struct, frozen=True):
    path: str
    line: int
    function: str
    in_library: bool

    @property
    def place(self) -> str:
        return f"{self.path.rpartition('/')[2]}:{self.line}"


class Sample(Struct, frozen=True):
    """One look at one process."""

    pid: str
    parent: str
    rank: int | None
    local_rank: str
    in_group: bool
    answers: bool
    state: str
    age_seconds: int
    steps: str  # "on-time", "overdue" or "none".
    idle_seconds: int | None  # Since its last optimizer step.
    frames: tuple[Frame, ...]  # The innermost first.

    @property
    def waits_for_others(self) -> bool:
        paths = [frame.path for frame in self._library_call]
        return any(map(_COLLECTIVE.match, paths)) or (self.in_group and any(map(_GRADIENTS.match, paths[:1])))

    @property
    def call(self) -> str:
        """The library function that the user's code has called, if it has."""
        frames = [frame for frame in self._library_call if frame.function not in _WRAPPERS]
        return frames[-1].function if frames else ""

    @property
    def own_frame(self) -> Frame | None:
        return next((frame for frame in self.frames if not frame.in_library), None)

    @property
    def _library_call(self) -> tuple[Frame, ...]:
        depth = next((index for index, frame in enumerate(self.frames) if not frame.in_library), len(self.frames))
        return self.frames[:depth]


class Rank(Struct, frozen=True):
    node: int
    last: Sample | None  # None stands for a whole node that did not answer.
    moves: bool = False

    @property
    def number(self) -> int | None:
        return self.last.rank if self.last else None


class Group(Struct, frozen=True):
    ranks: list[Rank]
    where: str
    waits_for_others: bool
    frames: tuple[Frame, ...]


def parse(line: str) -> Sample:
    header, *frames = line.split("|")
    facts = dict(re.findall(r"(\w+)=(\S*)", header))
    found = (re.fullmatch(r"(@?)(.+):(\d{1,9}):(.+)", frame) for frame in frames)
    return Sample(
        pid=facts.get("pid", ""),
        parent=facts.get("parent", ""),
        rank=_whole(facts.get("rank")),
        local_rank=facts.get("local", ""),
        in_group=facts.get("in_group") == "1",
        answers=facts.get("answers") != "0",
        state=facts.get("state", ""),
        age_seconds=_whole(facts.get("age")) or 0,
        steps=facts.get("steps", "none"),
        idle_seconds=_whole(facts.get("idle")),
        frames=tuple(Frame(each[2], int(each[3]), each[4], bool(each[1])) for each in found if each),
    )


def ranks_of(samples_by_node: Mapping[int, Sequence[Sample] | None]) -> list[Rank]:
    """Leaves out a rank's own children, such as loader workers, and whatever only started the ranks."""
    ranks = []
    for node, samples in sorted(samples_by_node.items()):
        if samples is None:
            ranks.append(Rank(node, None))
            continue
        by_pid: dict[str, list[Sample]] = defaultdict(list)
        for sample in samples:
            by_pid[sample.pid].append(sample)
        latest = {pid: taken[-1] for pid, taken in by_pid.items()}
        sure = [each for each in latest.values() if each.in_group or each.waits_for_others]
        for pid, last in latest.items():
            parent = latest.get(last.parent)
            is_child = parent is not None and parent is not last and parent.local_rank == last.local_rank
            beside = [other for other in sure if other.local_rank == last.local_rank]
            has_a_double = any(other.rank == last.rank or other.parent == pid for other in beside)
            if last in sure or not (is_child or has_a_double):
                places = {_whereabouts(each) for each in by_pid[pid] if each.answers and each.frames}
                ranks.append(Rank(node, last, moves=len(places) > 1))
    return ranks


def grouped(ranks: Iterable[Rank]) -> list[Group]:
    """The likeliest culprits first: those that do not wait for others, and the fewest."""
    alike: dict[tuple[str, bool], list[Rank]] = defaultdict(list)
    for rank in ranks:
        sample = rank.last
        waits = bool(sample and sample.answers and sample.waits_for_others)
        alike[_whereabouts(sample), waits].append(rank)
    groups = [
        Group(members, where, waits, members[0].last.frames if members[0].last else ())
        for (where, waits), members in alike.items()
    ]
    return sorted(groups, key=_innocence)


def suspect(groups: Sequence[Group]) -> int | None:
    """The node of the likeliest culprit, if the stacks single one out."""
    first, *others = groups
    is_a_tie = _innocence(first) == _innocence(others[0]) if others else len({rank.node for rank in first.ranks}) > 1
    return None if is_a_tie else first.ranks[0].node


def _innocence(group: Group) -> tuple[bool, bool, int]:
    return group.waits_for_others, bool(group.frames), len(group.ranks)


def summary(groups: Sequence[Group]) -> str:
    """Such as "rank 1 on node 1 is in load (data.py:8); the other 15 wait in all_reduce (train.py:52)"."""
    total = sum(len(group.ranks) for group in groups)
    if len(groups) == 1 and total > 1:
        return f"all {total} ranks {_predicate(groups[0])}"
    *differing, largest = groups
    parts = [f"{_subject(group)} {_predicate(group)}" for group in differing[:_MAX_GROUPS_NAMED]]
    if unnamed := differing[_MAX_GROUPS_NAMED:]:
        parts.append(f"{sum(len(group.ranks) for group in unnamed)} more are in {len(unnamed)} other places")
    is_the_rest = differing and len(largest.ranks) > 1
    parts.append(f"{f'the other {len(largest.ranks)}' if is_the_rest else _subject(largest)} {_predicate(largest)}")
    return "; ".join(parts)


def listing(groups: Sequence[Group], depth: int | None = None) -> list[str]:
    """Each group with one of its stacks, the innermost frame last. A depth also limits the number of groups."""
    shown = list(groups)
    if depth and len(groups) > _MAX_GROUPS_SHOWN:
        shown = [*groups[: _MAX_GROUPS_SHOWN - 1], groups[-1]]
    lines = []
    for group in shown:
        subject = _subject(group)
        lines.append(f"{subject[0].upper()}{subject[1:]} {_predicate(group)}{':' if group.frames else '.'}")
        frames = group.frames if depth is None else _shortened(group.frames)[:depth]
        lines += [f"  {frame.function} ({frame.path}:{frame.line})" for frame in reversed(frames)]
    return lines


def _shortened(frames: Sequence[Frame]) -> list[Frame]:
    """Of each run of a library's frames, the first and the last."""
    inside = [False, *(frame.in_library for frame in frames), False]
    return [frame for index, frame in enumerate(frames) if not all(inside[index : index + 3])]


def _whereabouts(sample: Sample | None) -> str:
    if sample is None or not sample.frames:
        return f"as {_STATES[sample.state]}" if sample and sample.state in _STATES else ""
    own = sample.own_frame or sample.frames[0]
    if sample.waits_for_others:
        return f"in {sample.call} ({own.place})"
    function = "the main script" if own.function == "<module>" else own.function
    call = f", calling {sample.call}" if sample.call and sample.own_frame else ""
    return f"in {function} ({own.place}){call}"


def _predicate(group: Group) -> str:
    one = len(group.ranks) == 1
    if not group.frames:
        reason = f", {group.where}" if group.where and one else ""
        return f"{'does' if one else 'do'} not answer{reason}"
    if group.waits_for_others:
        return f"{'waits' if one else 'wait'} {group.where}"
    return f"{'is' if one else 'are'} {'busy ' * all(rank.moves for rank in group.ranks)}{group.where}"


def _subject(group: Group) -> str:
    nodes = name_all("node", sorted({rank.node for rank in group.ranks}))
    numbers = {rank.number for rank in group.ranks if rank.number is not None}
    if len(numbers) == len(group.ranks):
        return f"{name_all('rank', sorted(numbers))} on {nodes}"
    if not any(rank.last for rank in group.ranks):
        return nodes
    return f"a process on {nodes}" if len(group.ranks) == 1 else f"{len(group.ranks)} processes on {nodes}"


def _whole(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) < 12 else None
