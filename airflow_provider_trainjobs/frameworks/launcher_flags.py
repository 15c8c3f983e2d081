"""Finds flags of a launcher that disagree with the job's size. What only the pod can know is never a disagreement."""

import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from airflow_provider_trainjobs.model.diagnosis import invalid
from airflow_provider_trainjobs.model.plan import RolePlan

_SHELLS = ("sh", "bash", "dash", "ash", "zsh")
_SEPARATORS = re.compile(r"[;&|()\n]+")
_SWITCHES = re.compile(
    r"m|module|q|quiet|debug|verbose|standalone|cpu|tpu|gloo|mpi|multi-gpu|same-network|run-path|(no|use|force)-.*"
    r"|allow-run-as-root|oversubscribe|tag-output"
)


@dataclass(frozen=True)
class Size:
    fewest: int
    most: int
    processes: int | None = None  # In all, if the job says.


def _nodes(value: str, size: Size) -> bool:
    if not (found := re.fullmatch(r"(\d+)(?::(\d+))?", value)):
        return False
    return int(found[1]) > size.most or int(found[2] or found[1]) < size.fewest


def _several_nodes(_: str, size: Size) -> bool:
    return size.most > 1


def _same_rank_on_each(value: str, size: Size) -> bool:
    return value.isdecimal() and size.most > 1


def _too_few(value: str, size: Size) -> bool:
    return value.isdecimal() and int(value) < size.fewest


def _too_few_to_spawn_more(value: str, size: Size) -> bool:
    """A single rank may go on to start the others, as with mpi4py.futures."""
    return value != "1" and _too_few(value, size)


def _uneven_total(value: str, size: Size) -> bool:
    if not value.isdecimal() or size.fewest != size.most or size.most == 1:
        return False
    return int(value) != size.processes if size.processes else bool(int(value) % size.most)


Rules = Mapping[str, Callable[[str, Size], bool]]
_TORCHRUN: Rules = {"nnodes": _nodes, "standalone": _several_nodes, "node-rank": _same_rank_on_each}
_DEEPSPEED: Rules = {"num-nodes": _nodes, "node-rank": _same_rank_on_each}
TORCH_LAUNCHERS: Mapping[str, Rules] = {
    **dict.fromkeys(("torchrun", "torch.distributed.run", "torch.distributed.launch"), _TORCHRUN),
    **dict.fromkeys(("deepspeed", "ds"), _DEEPSPEED),
    "accelerate": {"num-machines": _nodes, "machine-rank": _same_rank_on_each, "num-processes": _uneven_total},
}
MPI_LAUNCHERS: Mapping[str, Rules] = {
    **dict.fromkeys(("mpirun", "mpiexec"), dict.fromkeys(("np", "n"), _too_few_to_spawn_more)),
    "horovodrun": dict.fromkeys(("np", "num-proc"), _too_few),
}


def refuse_contradiction(role: RolePlan, launchers: Mapping[str, Rules], size: Size, field: str = "command") -> None:
    """A script may prepare with one launch and train with another, so it is refused only if every launch disagrees."""
    launches = list(_launches([*role.shape.command, *role.shape.args], launchers))
    while launches and launches[0][0] not in launchers:  # Only a script that comes later may be the training.
        del launches[0]
    ranks = {_flags(words).get(name) for _, words in launches for name in ("node-rank", "machine-rank")} - {None}
    by_node = role.count == 1 or len(ranks) > 1
    found = [_contradiction(words, launchers.get(name, {}), size, by_node=by_node) for name, words in launches]
    if found and all(found):
        nodes = f"{size.fewest} to {size.most} nodes" if size.fewest < size.most else f"{size.most} node"
        nodes += "s" * (size.fewest == size.most > 1) + (f" and {size.processes} processes" if size.processes else "")
        raise invalid(
            f"{field}: `{launches[-1][0]} {found[-1]}` disagrees with the job's {nodes}. Leave the flag out, as the "
            'launcher is given the size, or change `nodes`. For nodes that work independently, use framework="plain"'
        )


def _launches(words: Sequence[str], launchers: Mapping[str, Rules]) -> Iterator[tuple[str, Sequence[str]]]:
    """Each launcher or script that a command, or the line of its shell, starts, with the words after it."""
    for position, word in enumerate(words):
        name, rest = PurePosixPath(word).name, words[position + 1 :]
        if name in launchers and (name != "accelerate" or rest[:1] == ["launch"]):
            yield name, rest[1:] if name == "accelerate" else rest
            return
        if name in _SHELLS and (scripts := [each for each in rest if not each.startswith("-") and " " in each]):
            for command in _commands_of(scripts[0]):
                yield from _launches(command, launchers)
            return
        if name.endswith((".py", ".sh")):
            yield name, ()
            return
        # After these, a launcher's name is only a word.
        if name in ("pip", "pip3", "uv", "conda", "which", "echo") and rest[:1] != ["run"]:
            return


def _commands_of(script: str) -> list[list[str]]:
    # A reference such as $(NAME) is one unknown word.
    text = re.sub(r"\$\([^()]*\)", "$VALUE", re.sub(r"(?m)(^|\s)#.*", "", script).replace("\\\n", " "))
    lexer = shlex.shlex(text, posix=True, punctuation_chars=";&|()\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    commands: list[list[str]] = [[]]
    try:
        for word in lexer:
            if _SEPARATORS.fullmatch(word):
                commands.append([])
            else:
                commands[-1].append(word)
    except ValueError:  # The shell may yet make sense of it.
        return []
    return commands


def _contradiction(words: Sequence[str], rules: Rules, size: Size, *, by_node: bool) -> str | None:
    if ":" in words:  # MPI adds up several programs' ranks.
        return None
    flags = _flags(words)
    if flags.get("rdzv-backend", "static") != "static" or size.fewest < size.most or by_node:
        flags = {name: value for name, value in flags.items() if rules.get(name) is not _same_rank_on_each}
    if "num-machines" in flags:  # Whoever gives both knows that the count is of all machines' processes.
        size = Size(size.fewest, size.most)
    wrong = (name for name, value in flags.items() if name in rules and rules[name](value, size))
    return next((f"{'-' if len(name) < 3 else '--'}{name} {flags[name]}".strip() for name in wrong), None)


def _flags(words: Sequence[str]) -> dict[str, str]:
    """Those before the first word that is not one, as the rest are the script's own."""
    flags: dict[str, str] = {}
    remaining = iter(words)
    for word in remaining:
        if not word.startswith("-"):
            break
        name, equals, value = word.lstrip("-").partition("=")
        name = name.replace("_", "-")
        flags[name] = value if equals or _SWITCHES.fullmatch(name) else next(remaining, "")
        if flags[name].endswith(".py"):  # It was a switch after all.
            break
    return flags
