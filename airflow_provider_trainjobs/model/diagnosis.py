"""Why a job failed, as data."""

from collections.abc import Iterable
from enum import StrEnum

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
    DEADLINE = "deadline"
    LOST = "lost"
    BAD_RESULT = "bad_result"


class Diagnosis(Struct, frozen=True, omit_defaults=True):
    kind: Kind
    summary: str
    details: tuple[str, ...] = ()
    remedy: str = ""
    rank: int | None = None
    last_lines: tuple[str, ...] = ()
    exit_code: int | None = None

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


class Problem(Exception):
    """The one exception of the layers below Airflow, which turns it into a typed error by its kind."""

    def __init__(self, kind: Kind, summary: str, *, details: Iterable[str] = (), remedy: str = "") -> None:
        self.diagnosis = Diagnosis(kind, summary, tuple(details), remedy)
        super().__init__(self.diagnosis.text())

    @property
    def kind(self) -> Kind:
        return self.diagnosis.kind


def invalid(*problems: str) -> Problem:
    """Each problem reads `field: what is wrong`."""
    return Problem(Kind.INVALID, "The training job's arguments are not valid:", details=problems)
