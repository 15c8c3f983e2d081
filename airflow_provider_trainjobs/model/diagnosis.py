"""Why a job failed, or why it cannot be watched, as data."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Literal

from msgspec import Struct

KUEUE_SPLITS_ROLES = (
    "Kueue admits Jobs one by one, and these roles need a Job each because their pods differ, so part of the job "
    "could hold quota while the rest waits. Give the roles the same image, resources and environment, "
    "or use volcano_queue or coscheduler."
)


class Kind(StrEnum):
    INVALID = "invalid"
    NAME_TAKEN = "name_taken"
    FORBIDDEN = "forbidden"
    UNAUTHORIZED = "unauthorized"
    UNREACHABLE = "unreachable"
    REFUSED = "refused"
    UNREADABLE = "unreadable"
    CANNOT_START = "cannot_start"
    STARTUP_TIMEOUT = "startup_timeout"
    EXITED = "exited"
    FATAL_EXIT = "fatal_exit"
    SKIP_EXIT = "skip_exit"
    RESTART_EXIT = "restart_exit"
    OUT_OF_MEMORY = "out_of_memory"
    DISRUPTED = "disrupted"
    # The early pods of a group gave up while the rest still waited for room.
    CROWDED_OUT = "crowded_out"
    STALLED = "stalled"
    HARDWARE = "hardware"
    # The job keeps off a machine that has failed, and no other has room for it.
    NO_OTHER_MACHINE = "no_other_machine"
    DEADLINE = "deadline"
    LOST = "lost"
    BAD_RESULT = "bad_result"
    NOT_ONE_GROUP = "not_one_group"
    BAD_REQUIREMENTS = "bad_requirements"


class Diagnosis(Struct, frozen=True, omit_defaults=True):
    kind: Kind
    summary: str
    details: tuple[str, ...] = ()
    remedy: str = ""
    rank: int | None = None
    last_lines: tuple[str, ...] = ()
    exit_code: int | None = None
    machine: str = ""  # The one whose hardware has failed.

    def text(self, job: str | None = None) -> str:
        # A summary in lower case says what the job did; any other is a sentence of its own.
        subject = f"Training job {job}" if job else "The training job"
        lines = [f"{subject} failed: {self.summary}" if self.summary[:1].islower() else self.summary]
        lines += [f"  {detail}" for detail in self.details]
        if self.last_lines:
            lines.append(f"  Last lines from node {self.rank}:")
            lines += [f"    {line}" for line in self.last_lines]
        if self.remedy:
            lines.append(f"  Next: {self.remedy}")
        return "\n".join(lines)


class ExplainedError[K: Kind](Exception):
    """The layers below Airflow raise only its two subclasses. Airflow's side turns them into typed errors."""

    def __init__(self, kind: K, summary: str, *, details: Iterable[str] = (), remedy: str = "") -> None:
        self.kind: K = kind
        self.diagnosis = Diagnosis(kind, summary, tuple(details), remedy)
        super().__init__(self.diagnosis.text())


class Problem(ExplainedError[Literal[Kind.INVALID, Kind.FORBIDDEN, Kind.NAME_TAKEN, Kind.LOST, Kind.BAD_RESULT]]):
    """A verdict on the job: it cannot be created, or cannot go on."""


class Trouble(
    ExplainedError[Literal[Kind.UNREACHABLE, Kind.UNAUTHORIZED, Kind.FORBIDDEN, Kind.REFUSED, Kind.UNREADABLE]]
):
    """The watcher cannot see or change the job. That says nothing about the job itself."""

    @property
    def line(self) -> str:
        return " ".join((self.diagnosis.summary, *self.diagnosis.details))


def invalid(*problems: str) -> Problem:
    """Each problem reads `field: what is wrong`."""
    return Problem(Kind.INVALID, "The training job's arguments are not valid:", details=problems)
