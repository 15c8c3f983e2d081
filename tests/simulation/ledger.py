"""What really happened, whatever the product believes, and the invariants that are checked against it."""

from collections import defaultdict
from dataclasses import dataclass, field

from tests.simulation import clock

ONE_LIVE_ATTEMPT = "at most one attempt is live"
NOTHING_LEFT = "nothing is left"
ENDS_IN_TIME = "the task ends in bounded time"
HEALTHY_NOT_STOPPED = "a healthy job is never stopped"
HEALTHY_NOT_FAILED = "a healthy job never fails its task"
LOSS_RESTARTS = "a lost pod or machine ends in a restart"
ONE_RESTART_PER_HIT = "at most one restart for each attempt hit, within max_restarts"
GREEN_ONLY_IF_FINISHED = "green only if every deciding rank finished by itself"
RIGHT_RESULT = "the result is the one that node 0 wrote"

_ATTEMPT_LABEL = "trainjobs/attempt"
_LOSSES = {"eviction", "drain", "pod_deletion", "node_shutdown", "lost_machine", "suspension"}


def attempt_of(stored):
    job, _, number = stored["metadata"]["labels"][_ATTEMPT_LABEL].rpartition("-a")
    return job, int(number)


@dataclass
class _Attempt:
    faults: list = field(default_factory=list)
    groups: list = field(default_factory=list)
    creations: int = 0
    unwanted: bool = False  # its task was cleared, or its teardown has begun

    @property
    def has_finished(self):
        return any(group.has_finished for group in self.groups)


class Ledger:
    def __init__(self, max_restarts):
        self._max_restarts = max_restarts
        self.attempts = defaultdict(_Attempt)  # by job and number
        self.violations = {}  # the first of each invariant
        self.timeline = []

    def say(self, who, line):
        self.timeline.append(f"{clock.elapsed():8.2f} {who}: {line}")

    def violate(self, invariant, detail):
        self.say("VIOLATION", f"{invariant}: {detail}")
        self.violations.setdefault(invariant, detail)

    def note_fault(self, fault, node):
        self.say("fault", f"{fault} on {node.name}")
        self.attempts[node.attempt].faults.append(fault)

    def note_group(self, attempt, group):
        self.say("cluster", f"attempt {attempt[1]} of {attempt[0]} begins to train")
        self.attempts[attempt].groups.append(group)

    def note_unwanted(self):
        for attempt in self.attempts.values():
            attempt.unwanted = True

    def note_running(self, nodes):
        attempts = sorted({node.attempt for node in nodes})
        if len(attempts) > 1:
            self.violate(ONE_LIVE_ATTEMPT, f"{attempts} run together")

    def note_write(self, plural, old, new):
        """For the product's own writes. `old` is None for a creation, and `new` for a deletion."""
        if plural not in ("jobs", "pods"):
            return
        stored = old or new
        name, attempt = stored["metadata"]["name"], self.attempts[attempt_of(stored)]
        if old is None:
            self.say("product", f"creates {name}")
            attempt.creations += stored["metadata"]["labels"]["trainjobs/first-rank"] == "0"
        elif new is None or (_is_halted(new) and not _is_halted(old)):
            action = f"{'halts' if new else 'deletes'} {name}"
            self.say("product", action)
            if not (attempt.faults or attempt.has_finished or attempt.unwanted):
                self.violate(HEALTHY_NOT_STOPPED, f"the product {action}")

    def check_green(self, job):
        if not any(attempt.has_finished for attempt in self._attempts_of(job).values()):
            self.violate(GREEN_ONLY_IF_FINISHED, f"no attempt of {job} has finished")

    def check_red(self, job, reason):
        """`job` is None if the task failed before it knew its job, which is then the newest."""
        attempts = self._attempts_of(job or next(reversed(self.attempts), [None])[0])
        number = max(attempts, default=0)
        faults = attempts[number].faults if attempts else []
        if not faults:
            self.violate(HEALTHY_NOT_FAILED, reason)
        elif _LOSSES.issuperset(faults) and number <= self._max_restarts:
            self.violate(LOSS_RESTARTS, f"after {', '.join(faults)}: {reason}")

    def check_restarts(self):
        for job in sorted({job for job, _ in self.attempts}):
            attempts = self._attempts_of(job).values()
            restarts = sum(attempt.creations for attempt in attempts) - 1
            hit = sum(bool(attempt.faults) for attempt in attempts)
            # A deleted Job may be created again under its name, and a restart after a suspension is free.
            recreated = sum(attempt.faults.count("job_deletion") for attempt in attempts)
            free = sum("suspension" in attempt.faults for attempt in attempts)
            if restarts - recreated > min(hit, self._max_restarts + free):
                self.violate(ONE_RESTART_PER_HIT, f"{job} had {restarts} restarts, and {hit} attempts were hit")

    def _attempts_of(self, job):
        return {number: attempt for (name, number), attempt in self.attempts.items() if name == job}


def _is_halted(stored):
    """No simulated task has an execution_timeout, so any deadline is there to stop the pods."""
    spec = stored["spec"]
    return bool(spec.get("activeDeadlineSeconds") or spec.get("suspend") or spec.get("parallelism") == 0)
