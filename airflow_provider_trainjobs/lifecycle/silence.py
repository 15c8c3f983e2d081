"""Looks into a job that has fallen silent: to say where its ranks are, and to end it after `stall_timeout`."""

import asyncio
import math
from collections.abc import Callable

from airflow_provider_trainjobs.backends.base import Backend
from airflow_provider_trainjobs.backends.concurrency import together
from airflow_provider_trainjobs.judge import lightning, silence
from airflow_provider_trainjobs.lifecycle.history import HistoryKeeper
from airflow_provider_trainjobs.lifecycle.logs.last_output import LastOutput, last_output
from airflow_provider_trainjobs.lifecycle.logs.lines import tail_of
from airflow_provider_trainjobs.lifecycle.stacks import Answer, ask_for_stacks, ranks_in, running_pods
from airflow_provider_trainjobs.model.diagnosis import Diagnosis, Trouble
from airflow_provider_trainjobs.model.snapshot import Attempt, PodView
from airflow_provider_trainjobs.model.spec import TRAINER

_RETRY_SECONDS = 10
_CONCURRENT_READS = 32
# A node's answer brings out its progress bar. A kubelet that has missed the request finds it within 90 s.
_UNANSWERED_SECONDS = 120


class Silence:
    """A look takes seconds, so it runs beside the watcher, which must meanwhile see the job end or break."""

    def __init__(self, backend: Backend, keeper: HistoryKeeper, wake: Callable[[], None], *, notices: bool) -> None:
        self._backend, self._keeper, self._wake, self._notices = backend, keeper, wake, notices
        self._look: asyncio.Task[Diagnosis | None] | None = None
        self._attempt_uid = ""
        self._alive_at = self._looked_at = self._retry_at = 0.0
        self._empty_since: dict[str, float] = {}
        self._published: str | None = None

    async def check(self, attempt: Attempt, *, wait: bool) -> Diagnosis | float | None:
        """The diagnosis of a job that will not go on, or else when to ask again."""
        if attempt.leader.uid != self._attempt_uid:
            await self.stop()
            self._attempt_uid = attempt.leader.uid
        if not self._look and self._due_at(attempt) <= self._backend.now():
            self._look = asyncio.create_task(self._look_into(attempt))
            self._look.add_done_callback(lambda _: self._wake())
        if self._look and (wait or self._look.done()):
            look, self._look = self._look, None
            if stall := await look:
                return stall
        due = math.inf if self._look else self._due_at(attempt)
        return None if due == math.inf else due

    async def publish(self, attempt: Attempt) -> None:
        """`trainjobs status` reads the notice from the Job. Another watcher's may differ, and is left to stand."""
        notice = self._keeper.history.notice
        text = notice.summary if notice else ""
        if self._notices and text not in (self._published, attempt.leader.notice):
            await self._backend.set_notice(attempt.leader, text)
        self._published = text

    async def stop(self) -> None:
        if look := self._look:
            self._look = None
            look.cancel()
            await asyncio.gather(look, return_exceptions=True)

    def _due_at(self, attempt: Attempt) -> float:
        record, pace = attempt.record, self._keeper.history.pace
        began_at = max(pod.ready_at or pod.running_since or 0 for pod in attempt.pods)
        self._note_life(max(began_at, pace.printed_at))
        due = self._alive_at + (record.stall_timeout or math.inf)
        if self._notices:
            due = min(due, silence.look_due_at(pace, began_at, self._looked_at, record.nodes))
        return max(due, self._retry_at)

    async def _look_into(self, attempt: Attempt) -> Diagnosis | None:
        keeper, began, limit = self._keeper, self._backend.now(), attempt.record.stall_timeout or math.inf
        self._retry_at = math.inf
        try:
            outputs = await self._last_outputs(attempt)
            steps_stopped = keeper.history.pace.steps_stopped_at > self._looked_at
            is_worth_asking = self._notices and (steps_stopped or silence.is_long(began - self._alive_at))
            if began < self._alive_at + limit and not is_worth_asking:  # A node that is not followed has printed.
                self._retry_at = 0
                return None
            alive_before = self._alive_at
            answers = await self._ask(attempt, outputs)
            mistake = await self._launch_mistake(attempt, answers)
            if mistake and answers:  # A node that cannot answer leaves only its log, which is too little to stop on.
                return mistake
            ranks = ranks_in(answers, attempt)
            # Silence on the way is not silence in the job.
            is_certain = bool(outputs) and None not in outputs.values()
            is_certain &= not self._answer_may_come(answers, began)
            if is_certain and began >= self._alive_at + limit:
                return silence.stall(ranks, limit)
            if is_certain:
                self._retry_at = 0
            if self._notices:
                quiet_seconds = self._backend.now() - self._alive_at
                is_quiet = self._alive_at <= alive_before or silence.is_long(quiet_seconds)
                keeper.notice((mistake or silence.notice(ranks)) if is_quiet else None, quiet_seconds)
        except Trouble as trouble:
            keeper.mention(f"The job is silent, and its nodes cannot be asked whether it hangs. {trouble.line}")
        finally:
            self._looked_at = self._backend.now()
            self._retry_at = min(self._retry_at, self._looked_at + min(limit, _RETRY_SECONDS))
        return None

    async def _last_outputs(self, attempt: Attempt) -> dict[str, LastOutput | None]:
        turns = asyncio.Semaphore(_CONCURRENT_READS)

        async def read(pod: PodView) -> LastOutput | None:
            async with turns:
                found = None if pod.unreachable else await last_output(self._backend, pod)
            if found and found.at is None:  # The log may have been rotated a moment ago.
                self._note_life(self._empty_since.setdefault(pod.uid, self._backend.now()))
            elif found and found.at:
                self._empty_since.pop(pod.uid, None)
                self._note_life(found.at)
            return found

        pods = running_pods(attempt)
        return dict(zip((pod.uid for pod in pods), await together(map(read, pods)), strict=True))

    async def _ask(self, attempt: Attempt, outputs: dict[str, LastOutput | None]) -> list[Answer]:
        answers = await ask_for_stacks(self._backend, attempt, self._keeper.mask.text)
        # A kubelet may be slow to pass one request on.
        if any(outputs.get(answer.pod.uid) and not answer.is_complete for answer in answers):
            answers = await ask_for_stacks(self._backend, attempt, self._keeper.mask.text)
        now = self._backend.now()
        for answer in answers:
            self._note_life(answer.printed_at)
            if answer.is_complete and (before := outputs.get(answer.pod.uid)) and before.is_unfinished:
                self._note_life(now)
            for sample in {each.pid: each for each in answer.samples}.values():
                self._note_life(silence.stepped_at(sample, now))
        self._note_life(self._keeper.history.pace.printed_at)
        return answers

    def _answer_may_come(self, answers: list[Answer], asked_at: float) -> bool:
        pace = self._keeper.history.pace
        if all(answer.is_complete for answer in answers):
            pace.unanswered_since = 0
            return False
        if pace.unanswered_since < self._alive_at:
            pace.unanswered_since = asked_at
            self._keeper.touch()
        return asked_at < pace.unanswered_since + _UNANSWERED_SECONDS

    async def _launch_mistake(self, attempt: Attempt, answers: list[Answer]) -> Diagnosis | None:
        training = [rank for rank, role in enumerate(attempt.record.role_by_rank) if role.slots]
        single = {answer.pod.rank for answer in answers if answer.runs_one_rank}
        if attempt.record.min_nodes or 0 not in attempt.members or (answers and not single.issuperset(training)):
            return None
        lines = await tail_of(self._backend, attempt.members[0], TRAINER, lightning.LINES_NEEDED, str)
        return lightning.waits_in_vain(lines or (), sum(role.slots for role in attempt.record.role_by_rank))

    def _note_life(self, at: float) -> None:
        self._alive_at = max(self._alive_at, at)
