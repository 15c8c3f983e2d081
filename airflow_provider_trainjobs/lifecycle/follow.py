"""Follows one job to a goal. Blocking tasks, triggers, sensors and the hook all wait here, with the same duties."""

import asyncio
import json
import math
from collections.abc import Awaitable

from msgspec.structs import replace

from airflow_provider_trainjobs.backends.base import Backend, Feed
from airflow_provider_trainjobs.backends.concurrency import together
from airflow_provider_trainjobs.judge.endings import succeeded
from airflow_provider_trainjobs.judge.goodput import goodput
from airflow_provider_trainjobs.judge.restarts import ending_for
from airflow_provider_trainjobs.judge.result import wrote_result
from airflow_provider_trainjobs.judge.success import news_to_record
from airflow_provider_trainjobs.judge.verdict import LOST, Verdict, judge
from airflow_provider_trainjobs.lifecycle.evidence import Evidence
from airflow_provider_trainjobs.lifecycle.history import HistoryKeeper, Reporter
from airflow_provider_trainjobs.lifecycle.logs.end_marks import EndMarks
from airflow_provider_trainjobs.lifecycle.logs.forwarder import LogForwarder
from airflow_provider_trainjobs.lifecycle.masking import mask_for
from airflow_provider_trainjobs.lifecycle.peers import Peers
from airflow_provider_trainjobs.lifecycle.queueing import Queueing
from airflow_provider_trainjobs.lifecycle.restart import end_attempt, start_next_attempt
from airflow_provider_trainjobs.lifecycle.silence import Silence
from airflow_provider_trainjobs.model.diagnosis import Diagnosis, Kind, Problem, Trouble
from airflow_provider_trainjobs.model.history import State
from airflow_provider_trainjobs.model.outcome import Goal, Outcome
from airflow_provider_trainjobs.model.record import Claim, Ending
from airflow_provider_trainjobs.model.snapshot import Attempt, JobView, PodView, Snapshot

# A start that takes longer than this is worth the events and quotas that might explain it.
_SLOW_START_SECONDS = 4
_PAUSE_SECONDS = 5
_WRITE_SECONDS = 30
_MASK_SECONDS = 60  # Between tries to read the job's Secret.
_LOOK_AGAIN_SECONDS = 0.5  # As a rule, the feed brings the change sooner.
_POLL_SECONDS = 3  # for starting pods to get their addresses


async def follow(
    backend: Backend, job: str, goal: Goal, reporter: Reporter, *, claim: Claim | None = None, poll_once: bool = False
) -> Outcome:
    """Waits out any trouble but refused credentials, which it raises for the caller to read the connection again."""
    async with HistoryKeeper.open(reporter, f"{backend.namespace}/{job}") as keeper, backend.watch(job) as feed:
        outcome = await _Follower(backend, feed, goal, reporter, keeper, claim, poll_once).run()
    if goal is not Goal.FINISHED or outcome.pending:
        return outcome
    history = keeper.history
    numbers = {"metrics": history.last_metrics, "not_finite_since": history.not_finite_since}
    return replace(outcome, accounting=history.accounting, goodput=goodput(history, backend.now()), **numbers)


class _Follower:
    def __init__(
        self,
        backend: Backend,
        feed: Feed,
        goal: Goal,
        reporter: Reporter,
        keeper: HistoryKeeper,
        claim: Claim | None,
        poll_once: bool,
    ) -> None:
        self._backend, self._feed, self._goal, self._claim = backend, feed, goal, claim
        self._reporter, self._keeper = reporter, keeper
        self._live_logs = goal is Goal.FINISHED and not poll_once
        self._poll_until = backend.now() + _POLL_SECONDS if poll_once else None
        self._peers, self._queueing = Peers(backend), Queueing(backend)
        self._end_marks = EndMarks(backend, feed.wake)
        self._logs, self._evidence = LogForwarder(backend, keeper, self._end_marks), Evidence(backend, feed, keeper)
        self._silence = Silence(backend, keeper, feed.wake, notices=self._live_logs)
        keeper.on_change_of_pace = feed.wake
        self._avoided: tuple[str, ...] | None = None
        self._wants_events, self._mask_due = False, 0.0
        self._unrecorded: dict[str, Ending] = {}  # by the leader's uid
        self._wake_at: list[float | None] = []
        if claim and not keeper.history.state:  # The job may have waited for this try to complete it.
            keeper.history.queued_until = backend.now()

    async def run(self) -> Outcome:
        try:
            while True:
                self._wake_at = []
                try:
                    if outcome := await self._step():
                        return outcome
                except Problem as problem:
                    return self._failed(problem.diagnosis)
                except Trouble as trouble:
                    if trouble.kind is Kind.UNAUTHORIZED:
                        raise
                    self._keeper.mention(f"{trouble.line} Waiting for that to pass.")
                    if self._poll_until:
                        return Outcome(pending=True)
                    await asyncio.sleep(_PAUSE_SECONDS)
                    continue
                soonest = min(filter(None, self._wake_at), default=None)
                await self._feed.changed(soonest and max(0.01, soonest - self._backend.now()))
        finally:
            await self._logs.stop()
            await self._end_marks.stop()
            await self._silence.stop()

    async def _step(self) -> Outcome | None:
        snapshot, verdict = await self._look()
        if snapshot.unreadable:
            raise snapshot.unreadable
        if not (attempt := snapshot.latest_attempt()):
            return self._failed(LOST)
        if self._goal is Goal.SUBMITTED and verdict == Verdict(State.FAILED):
            return Outcome()  # Whoever waits for the job will restart it, or say why it failed.
        self._avoided = attempt.leader.avoided
        await self._load_mask(attempt)
        self._keeper.observe(attempt, self._backend.now())
        if await self._take_over(snapshot, attempt):
            return self._look_again()
        if verdict.state is State.SUCCEEDED:
            return await self._succeeded(attempt)
        if verdict.state in (State.FAILED, State.RESTARTING):
            return await self._broken(snapshot, attempt, verdict.diagnosis)
        return await self._under_way(snapshot, attempt, verdict)

    async def _look(self) -> tuple[Snapshot, Verdict]:
        snapshot = await self._feed.snapshot(surroundings=self._wants_events)
        # Only the job's own task goes by the marks. It removes the job, so nobody finds it still running afterwards.
        ahead = self._end_marks.added_to(snapshot) if self._claim else None
        if ahead and (verdict := self._judge(ahead)).state is State.SUCCEEDED:
            return ahead, verdict
        verdict = self._judge(snapshot)
        wanted = self._needs_surroundings(snapshot.latest_attempt(), verdict)
        if wanted != self._wants_events:
            self._wants_events = wanted
            snapshot = await self._feed.snapshot(surroundings=wanted)
            verdict = self._judge(snapshot)
        self._keeper.mention(self._feed.trouble)
        attempt = snapshot.latest_attempt()
        leader = attempt and attempt.members.get(0)
        early = verdict.state is State.SUCCEEDED and not (leader and leader.exit)
        # The feed may lag, and what follows these cannot be taken back.
        if early or verdict.state in (State.FAILED, State.RESTARTING) or len(snapshot.leaders) > 1:
            snapshot = await self._feed.fresh_snapshot()
            verdict = self._judge(snapshot)
        return snapshot, verdict

    def _judge(self, snapshot: Snapshot) -> Verdict:
        history, now = self._keeper.history, self._backend.now()
        if history.state is State.QUEUED:
            history.queued_until = now
        return judge(snapshot, now, history.queued_until)

    def _needs_surroundings(self, attempt: Attempt | None, verdict: Verdict) -> bool:
        if attempt is None or verdict.state in (State.TRAINING, State.SUCCEEDED):
            return False
        if attempt.suspended:
            return attempt.leader.held_until is not None
        slow_at = (attempt.leader.started_at or attempt.leader.created_at) + _SLOW_START_SECONDS
        if verdict == Verdict(State.FAILED):
            return self._wants_events
        if self._backend.now() < slow_at:
            self._wake_at.append(slow_at)
            return self._wants_events or verdict.crowded
        return True

    async def _load_mask(self, attempt: Attempt) -> None:
        if self._backend.now() >= self._mask_due:
            self._keeper.mask = await mask_for(self._backend, attempt, self._reporter.secret)
            self._mask_due = self._backend.now() + _MASK_SECONDS if self._keeper.mask.is_guess else math.inf
        if self._keeper.mask.is_guess:
            self._wake_at.append(self._mask_due)

    async def _take_over(self, snapshot: Snapshot, attempt: Attempt) -> bool:
        """Completes what an earlier watcher left half done, and stamps this try on the job. True if that changed it."""
        backend, claim = self._backend, self._claim
        if (old := snapshot.leaders[0]) is not attempt.leader:
            if await backend.objects(attempt.leader) is None:
                await self._restart(snapshot.leaders[-2])
                return True
            if await self._if_possible(backend.delete(old)):
                return True
        # The stamp keeps an earlier try from removing the job, and the deadline becomes this try's.
        if claim and attempt.leader.try_number < claim.try_number:
            others = together(backend.claim(job, claim) for job in attempt.jobs if job.uid != attempt.leader.uid)
            if (claimed := await self._if_possible(others)) is not None:
                return not all(claimed) or await self._if_possible(backend.claim(attempt.leader, claim)) is not None
        return False

    async def _under_way(self, snapshot: Snapshot, attempt: Attempt, verdict: Verdict) -> Outcome | None:
        await self._if_possible(self._peers.introduce(attempt))
        if verdict.awaits_nodes:
            self._wake_at.append(await self._if_possible(self._peers.keep_waiting(attempt)))
        now = self._backend.now()
        self._wake_at += [verdict.recheck_at, self._keeper.enter(verdict.state, verdict.detail, now)]
        if self._live_logs:
            self._logs.follow(attempt)
            if self._claim:
                self._end_marks.listen(attempt)
        self._wake_at.append(await self._if_possible(self._queueing.move(attempt, verdict, snapshot.surroundings)))
        if verdict.state is State.TRAINING or self._wants_events:  # A quick start needs one write only.
            queued_until = self._keeper.history.queued_until if verdict.state is State.STARTING else 0
            if seen := news_to_record(attempt, queued_until):
                await self._if_possible(self._backend.record_seen(attempt.leader, seen))
        if self._has_reached_goal(attempt, verdict):
            return Outcome()
        if verdict.state is State.TRAINING:
            stall = await self._silence.check(attempt, wait=bool(self._poll_until))
            await self._if_possible(self._silence.publish(attempt))
            if not isinstance(stall, Diagnosis):
                self._wake_at.append(stall)
            elif self._judge(await self._feed.fresh_snapshot()).state is State.TRAINING:  # It may have ended unseen.
                return await self._broken(snapshot, attempt, stall)
        if self._poll_until:
            if verdict.state is not State.STARTING or now >= self._poll_until:
                return Outcome(pending=True)
            self._wake_at.append(self._poll_until)
        await asyncio.sleep(len(attempt.pods) / 2000)  # lets a large job's changes gather, as each look costs more
        return None

    def _has_reached_goal(self, attempt: Attempt, verdict: Verdict) -> bool:
        if verdict.state is State.TRAINING:
            return self._goal is not Goal.FINISHED
        if self._goal is not Goal.SUBMITTED:
            return False
        # It may be long before anybody waits for the job, to resume it or to let go of its pods.
        if attempt.leader.held_until is not None or verdict.crowded:
            return False
        if attempt.record.exec_access:  # its pods cannot meet through DNS
            return self._peers.introduced
        return self._peers.introduced or attempt.suspended or (self._wants_events and not attempt.leader.waiting)

    async def _succeeded(self, attempt: Attempt) -> Outcome | None:
        if self._goal is not Goal.FINISHED:
            return Outcome()
        await self._logs.drain(attempt)
        leader = await self._if_possible(end_attempt(self._backend, self._feed, attempt, None))
        if leader and leader.ending:  # Another watcher has stopped the job, and its record stands.
            return self._look_again()
        authors = [pod for pod in attempt.pods if succeeded(pod) and (pod.rank == 0 or attempt.record.min_nodes)]
        result_json = None
        if author := next(filter(wrote_result, reversed(authors)), None):
            result = await self._evidence.result(author)
            if (shown := self._keeper.mask.result(result)) != result:
                self._keeper.say("The result holds a value from secret_env, which was replaced with ***.")
            result_json = json.dumps(shown)
        self._keeper.end(None, self._backend.now())
        return Outcome(result_json=result_json, result_unread=not (author or any(pod.rank == 0 for pod in authors)))

    async def _broken(self, snapshot: Snapshot, attempt: Attempt, diagnosis: Diagnosis | None) -> Outcome | None:
        backend, keeper, uid = self._backend, self._keeper, attempt.leader.uid
        await self._silence.stop()
        if not (ending := attempt.leader.ending or self._unrecorded.get(uid)):
            if diagnosis is None:
                found = await self._evidence.investigate(snapshot, lambda job: self._if_possible(backend.halt(job)))
                if not found:
                    return self._look_again()
                diagnosis, attempt = found
            if diagnosis.kind is Kind.STALLED:  # Whether it restarts depends on the last step in its log.
                await self._logs.drain(attempt)
            ending = ending_for(keeper.mask.diagnosis(diagnosis), attempt, keeper.history, backend.now())
            self._unrecorded = {attempt.leader.uid: ending}
        leader = await self._if_possible(end_attempt(backend, self._feed, attempt, ending))
        if leader and not leader.ending:  # It has succeeded or gone meanwhile.
            self._unrecorded = {}
            return self._look_again()
        ending = (leader and leader.ending) or ending
        now, self._avoided = backend.now(), ending.avoided
        if ending.restarts is None:
            keeper.enter(State.FAILED, ending.diagnosis.summary, now)  # a long log must not hold the verdict back
        await self._logs.drain(attempt)
        self._evidence.show_tails(attempt, ending.diagnosis)
        keeper.observe(attempt, now)
        if ending.restarts is None:
            return self._failed(ending.diagnosis)
        keeper.restarting(ending, attempt.record.max_restarts, now)
        if not leader:
            return Outcome(pending=True) if self._poll_until else None
        if self._live_logs:
            self._logs.follow(attempt)  # the nodes may be saving a checkpoint
        await self._restart(leader)
        return self._look_again()

    async def _restart(self, old: JobView) -> None:
        await start_next_attempt(self._backend, self._feed, old, self._keeper.say, self._free_room)
        now = self._keeper.history.queued_until = self._backend.now()
        self._poll_until = self._poll_until and now + _POLL_SECONDS
        await self._if_possible(self._backend.delete(old))

    async def _free_room(self, pods: list[PodView]) -> None:
        await self._logs.finish(pods)  # Their logs go with them.
        await self._backend.free_room(pods)

    async def _if_possible[T](self, change: Awaitable[T]) -> T | None:
        """The job is watched on while a change to it is refused. The next look tries again."""
        try:
            async with asyncio.timeout(_WRITE_SECONDS):
                return await change
        except Trouble as trouble:
            self._keeper.mention(f"{trouble.line} Going on, and trying again.")
        except TimeoutError:
            self._keeper.mention("A change to the job has had no answer. Going on, and trying again.")
        self._wake_at.append(self._backend.now() + _PAUSE_SECONDS)
        return None

    def _look_again(self) -> Outcome | None:
        self._wake_at.append(self._backend.now() + _LOOK_AGAIN_SECONDS)
        return None

    def _failed(self, diagnosis: Diagnosis) -> Outcome:
        return Outcome(diagnosis=self._keeper.end(diagnosis, self._backend.now()), avoided=self._avoided)
