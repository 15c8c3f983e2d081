"""Follows one job to a goal. Blocking tasks, triggers and sensors all wait here."""

import asyncio
import json
from collections.abc import Awaitable
from datetime import datetime

from msgspec.structs import replace

from airflow_provider_trainjobs.backends.base import Backend, Feed
from airflow_provider_trainjobs.judge import timeline
from airflow_provider_trainjobs.judge.blame import restarts_after
from airflow_provider_trainjobs.judge.result import hidden, wrote_result
from airflow_provider_trainjobs.judge.verdict import Verdict, judge
from airflow_provider_trainjobs.lifecycle.chronicle import Audience, Chronicle
from airflow_provider_trainjobs.lifecycle.evidence import Evidence
from airflow_provider_trainjobs.lifecycle.farewells import Farewells
from airflow_provider_trainjobs.lifecycle.introductions import Introductions
from airflow_provider_trainjobs.lifecycle.log_forwarder import LogForwarder
from airflow_provider_trainjobs.lifecycle.log_lines import hider
from airflow_provider_trainjobs.lifecycle.remove import await_failed_pods, halt, stop_helpers
from airflow_provider_trainjobs.lifecycle.restart import restart
from airflow_provider_trainjobs.lifecycle.secret_values import values_held
from airflow_provider_trainjobs.lifecycle.turns import Turns
from airflow_provider_trainjobs.model.diagnosis import Diagnosis, Kind, Problem
from airflow_provider_trainjobs.model.history import State
from airflow_provider_trainjobs.model.outcome import Goal, Outcome
from airflow_provider_trainjobs.model.record import Ending
from airflow_provider_trainjobs.model.snapshot import Attempt, PodView, Snapshot

# A start that takes longer than this is worth the events and quotas that might explain it.
_SLOW_START_SECONDS = 4
_ELASTIC_STRAGGLER_SECONDS = 10
_PUBLIC_FIELDS = ("host", "port", "schema", "login")
_FIRST_MINUTE = 60
_PAUSE_SECONDS = 5
_GLANCE_SECONDS = 3  # for starting pods to get their addresses


async def follow(
    backend: Backend, job: str, goal: Goal, audience: Audience, *, in_charge: bool, glance: bool = False
) -> Outcome:
    """Only a watcher that is `in_charge` ever suspends, stops or restarts a live job. A `glance` does not wait."""
    async with Chronicle.open(audience, f"{backend.namespace}/{job}") as chronicle, backend.watch(job) as feed:
        outcome = await _Follower(backend, feed, goal, audience, chronicle, in_charge, glance).run()
    if goal is not Goal.FINISHED or outcome.pending:
        return outcome
    return replace(outcome, accounting=chronicle.history.accounting, metrics=chronicle.history.last_metrics)


class _Follower:
    def __init__(
        self,
        backend: Backend,
        feed: Feed,
        goal: Goal,
        audience: Audience,
        chronicle: Chronicle,
        in_charge: bool,
        glance: bool,
    ) -> None:
        self._backend, self._feed, self._goal, self._audience = backend, feed, goal, audience
        self._chronicle, self._in_charge = chronicle, in_charge
        self._live_logs = goal is Goal.FINISHED and not glance
        self._glance_until = backend.now() + _GLANCE_SECONDS if glance else None
        self._introductions, self._turns = Introductions(backend), Turns(backend)
        self._secrets: dict[str, str] | None = None
        self._hide = hider(())
        self._farewells = Farewells(backend, feed.wake)
        self._logs = LogForwarder(backend, chronicle, lambda text: self._hide(text), self._farewells, feed.wake)
        self._evidence = Evidence(backend, feed, lambda text: self._hide(text))
        self._curious = False
        self._trouble = ""
        self._established_at = 0 if chronicle.history.state else backend.now() + _FIRST_MINUTE
        self._alive_at = 0.0
        self._wake_at: list[float | None] = []

    async def run(self) -> Outcome:
        try:
            while True:
                self._wake_at = []
                try:
                    if outcome := await self._step():
                        return outcome
                except Problem as problem:
                    if not self._rides_out(problem):
                        return Outcome(diagnosis=problem.diagnosis, undecided=problem.kind is not Kind.LOST)
                    self._mention(f"{problem.diagnosis.summary} Waiting for that to pass.")
                    await asyncio.sleep(_PAUSE_SECONDS)
                    continue
                soonest = min(filter(None, self._wake_at), default=None)
                await self._feed.changed(soonest and max(0.01, soonest - self._backend.now()))
        finally:
            await self._logs.stop()
            await self._farewells.stop()

    def _rides_out(self, problem: Problem) -> bool:
        """Unknown is not failed. A right is really missing only if it has been so from the job's first minute."""
        established = self._backend.now() >= self._established_at
        return problem.kind is Kind.UNREACHABLE or (problem.kind is Kind.FORBIDDEN and established)

    def _mention(self, trouble: str) -> None:
        if trouble and trouble != self._trouble:
            self._chronicle.say(trouble)
        self._trouble = trouble

    async def _step(self) -> Outcome | None:
        snapshot, verdict = await self._look()
        attempt = snapshot.latest_attempt()
        if self._goal is Goal.SUBMITTED and verdict.state is State.FAILED and not verdict.diagnosis:
            return Outcome()  # the sensors will say why
        if attempt is None:
            return self._failed(verdict.diagnosis)
        await self._observe(attempt)
        if self._in_charge and len(snapshot.leaders) > 1:
            await restart(self._backend, self._feed, snapshot.leaders[0], self._chronicle.say)
            self._feed.wake()
            return None
        if verdict.state is State.SUCCEEDED:
            return await self._succeeded(attempt)
        if verdict.state in (State.FAILED, State.RESTARTING):
            return await self._broken(snapshot, attempt, verdict)
        await self._introductions.make(attempt)
        now = self._backend.now()
        self._wake_at += [verdict.recheck_at, self._chronicle.enter(verdict.state, verdict.detail, now)]
        if self._in_charge:
            self._wake_at.append(await self._turns.take(attempt, verdict, snapshot.surroundings))
        if self._live_logs:
            self._logs.follow(attempt)
            if self._in_charge:
                self._farewells.listen(attempt)
        if self._has_reached_goal(attempt, verdict):
            return Outcome()
        if verdict.state is State.TRAINING and (stall := await self._stall(attempt)):
            return await self._broken(snapshot, attempt, Verdict(State.FAILED, diagnosis=stall))
        if self._glance_until:
            if verdict.state is not State.STARTING or now >= self._glance_until:
                return Outcome(pending=True)
            self._wake_at.append(self._glance_until)
        await asyncio.sleep(len(attempt.pods) / 2000)  # lets a large job's changes gather, as each look costs more
        return None

    async def _look(self) -> tuple[Snapshot, Verdict]:
        snapshot = await self._feed.snapshot(surroundings=self._curious)
        # Only for a job that goes with its task: whoever asked next would hear from the cluster that it still runs.
        ahead = self._farewells.added_to(snapshot) if self._in_charge else None
        if ahead and (verdict := self._judge(ahead)).state is State.SUCCEEDED:
            return ahead, verdict
        verdict = self._judge(snapshot)
        wanted = self._wants_surroundings(snapshot.latest_attempt(), verdict)
        if wanted != self._curious:
            self._curious = wanted
            snapshot = await self._feed.snapshot(surroundings=wanted)
            verdict = self._judge(snapshot)
        self._mention(self._feed.trouble)
        attempt = snapshot.latest_attempt()
        leader = attempt and attempt.members.get(0)
        early = verdict.state is State.SUCCEEDED and not (leader and leader.exit)
        # The feed may lag, and what follows these cannot be taken back.
        if early or verdict.state in (State.FAILED, State.RESTARTING) or len(snapshot.leaders) > 1:
            snapshot = await self._feed.fresh_snapshot()
            verdict = self._judge(snapshot)
        return snapshot, verdict

    def _judge(self, snapshot: Snapshot) -> Verdict:
        history, now = self._chronicle.history, self._backend.now()
        if history.state is State.QUEUED:
            history.queued_until = now
        return judge(snapshot, now, history.queued_until)

    def _wants_surroundings(self, attempt: Attempt | None, verdict: Verdict) -> bool:
        if attempt is None or verdict.state in (State.TRAINING, State.SUCCEEDED):
            return False
        if attempt.suspended:
            return attempt.leader.held_until is not None
        slow_at = (attempt.leader.started_at or attempt.leader.created_at) + _SLOW_START_SECONDS
        if verdict.state is State.FAILED and not verdict.diagnosis:
            return self._curious
        if self._backend.now() < slow_at:
            self._wake_at.append(slow_at)
            return self._curious or verdict.crowded
        return True

    async def _observe(self, attempt: Attempt) -> None:
        if self._secrets is None:
            self._secrets = await values_held(self._backend, attempt, self._audience.secret)
            self._hide = hider(self._secrets.values())
        if timeline.observe(self._chronicle.history, attempt, self._backend.now()):
            self._chronicle.touch()

    def _has_reached_goal(self, attempt: Attempt, verdict: Verdict) -> bool:
        if self._goal is not Goal.SUBMITTED:
            return self._goal is Goal.READY and verdict.state is State.TRAINING
        # Nobody else would resume a held job, or let go of a partly placed one.
        if attempt.leader.held_until is not None or verdict.crowded:
            return False
        if attempt.record.exec_access:  # its pods cannot meet through DNS
            return self._introductions.complete
        return self._introductions.complete or attempt.suspended or (self._curious and not attempt.leader.waiting)

    async def _stall(self, attempt: Attempt) -> Diagnosis | None:
        if not (limit := attempt.record.stall_timeout):
            return None
        now = self._backend.now()
        self._alive_at = max(self._alive_at, *(pod.ready_at or pod.running_since or 0 for pod in attempt.pods))
        stamps = self._chronicle.history.log_cursors.values()
        self._alive_at = max([self._alive_at, *(datetime.fromisoformat(stamp).timestamp() for stamp in stamps)])
        if now >= self._alive_at + limit:
            printed_at = await self._evidence.last_output_at(attempt)
            if printed_at is not None and now >= printed_at + limit:
                remedy = "look for a rank that skipped a collective or hangs on I/O, or raise stall_timeout."
                return Diagnosis(Kind.STALLED, f"no node has printed anything for {limit:g} s.", remedy=remedy)
            self._alive_at = now - limit + min(limit, 10) if printed_at is None else printed_at
        self._wake_at.append(self._alive_at + limit)
        return None

    async def _succeeded(self, attempt: Attempt) -> Outcome | None:
        if self._goal is not Goal.FINISHED:
            return Outcome()
        now, leader = self._backend.now(), attempt.members.get(0)
        ending = (pod for pod in attempt.pods if pod.past_gate and pod.live and not pod.unreachable)
        if attempt.record.min_nodes and leader and leader.exit and any(ending):  # any of them may hold the result
            self._wake_at.append(due := leader.exit.at + _ELASTIC_STRAGGLER_SECONDS)
            if now < due:
                return None
        await self._logs.drain(attempt)
        if attempt.record.detached:  # its teardown may be a long way off
            await self._if_allowed(stop_helpers(self._backend, attempt))
        candidates = [pod for pod in attempt.pods if pod.exit and (pod.rank == 0 or attempt.record.min_nodes)]
        try:
            author = next(filter(wrote_result, reversed(candidates)), None)
            result = await self._result_json(author, attempt) if author else None
        except Problem as problem:
            if problem.kind is not Kind.BAD_RESULT:
                raise
            return self._failed(problem.diagnosis)
        timeline.end_attempt(self._chronicle.history, now)
        self._chronicle.enter(State.SUCCEEDED, "", now)
        return Outcome(result_json=result, result_unread=not (author or (leader and leader.exit)))

    async def _result_json(self, author: PodView, attempt: Attempt) -> str:
        result = await self._evidence.result(author)
        # A host or login may well be part of a path in the result, which hiding it would break.
        sources, values = attempt.record.secret_sources, self._secrets or {}
        private = (value for name, value in values.items() if sources[name].get("field") not in _PUBLIC_FIELDS)
        safe = hidden(result, hider(private))
        if safe != result:
            self._chronicle.say("The result holds a value from secret_env, which was replaced with ***.")
        return json.dumps(safe)

    async def _broken(self, snapshot: Snapshot, attempt: Attempt, verdict: Verdict) -> Outcome | None:
        diagnosis, say = verdict.diagnosis, self._chronicle.say
        if diagnosis is None:
            if not (found := await self._evidence.investigate(snapshot)):
                self._feed.wake()
                return None
            diagnosis, attempt = found
        # A runtime's error can quote the command line.
        details = tuple(map(self._hide, diagnosis.details))
        diagnosis = replace(diagnosis, summary=self._hide(diagnosis.summary), details=details)
        now = self._backend.now()
        ending = attempt.leader.ending or Ending(diagnosis, restarts_after(diagnosis, attempt, now))
        # Kubernetes has stopped only the Job that broke, and a submitted job has nobody in charge.
        half_stopped = attempt.record.detached and len(attempt.jobs) > 1 and verdict.diagnosis is None
        if self._in_charge or half_stopped:
            if attempt.record.keep_failed_for:
                await await_failed_pods(self._backend, self._feed)
            halting = halt(self._backend, attempt, ending)
            await (halting if self._in_charge else self._if_allowed(halting))
        if ending.restarts is None:
            self._chronicle.enter(State.FAILED, diagnosis.summary, now)  # a long log must not hold the verdict back
        await self._logs.drain(attempt)
        self._evidence.show_tails(attempt, diagnosis, say)
        await self._observe(attempt)
        if ending.restarts is None:
            return self._failed(diagnosis)
        if timeline.end_attempt(self._chronicle.history, now, diagnosis, restarted=True):
            count = f"restart {ending.restarts} of {attempt.record.max_restarts}"
            free = diagnosis.kind is Kind.CROWDED_OUT
            self._chronicle.enter(State.RESTARTING, f"{diagnosis.summary} {'' if free else f'This is {count}.'}", now)
            for line in diagnosis.details:
                say(f"  {line}")
        if self._in_charge:
            if self._live_logs:
                self._logs.follow(attempt)  # the nodes may be saving a checkpoint
            await restart(self._backend, self._feed, replace(attempt.leader, ending=ending), say)
            self._feed.wake()
        return None

    async def _if_allowed(self, stopping: Awaitable[None]) -> None:
        """A courtesy of a watcher that is not in charge, which must not cost it the verdict."""
        try:
            await stopping
        except Problem as problem:
            self._chronicle.say(f"The job's remaining nodes could not be stopped: {problem.diagnosis.summary}")

    def _failed(self, diagnosis: Diagnosis | None) -> Outcome:
        history, now = self._chronicle.history, self._backend.now()
        history.diagnosis = diagnosis
        timeline.end_attempt(history, now, diagnosis)
        self._chronicle.enter(State.FAILED, diagnosis.summary if diagnosis else "", now)
        return Outcome(diagnosis=diagnosis)
