"""Tells pods their peers' addresses as soon as all have one, which spares them the wait for DNS."""

from airflow_provider_trainjobs.backends.base import Backend
from airflow_provider_trainjobs.model import record
from airflow_provider_trainjobs.model.identity import digest
from airflow_provider_trainjobs.model.snapshot import Attempt


class Peers:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._told: set[tuple[str, str]] = set()
        self._marked_resumed = ""
        self._renewed_at = 0.0
        self.introduced = False

    async def keep_waiting(self, attempt: Attempt) -> float | None:
        """Keeps the gate open while some node has yet to start. Returns when to do that again."""
        waiting = [pod for pod in attempt.pods if pod.live and pod.at_gate_since and not pod.past_gate]
        if self.introduced or not waiting:
            return None
        interval, now = attempt.record.startup_timeout / 2, self._backend.now()
        since = max(self._renewed_at, min(pod.at_gate_since or now for pod in waiting))
        if now >= since + interval:
            await self._backend.renew_patience(waiting)
            since = self._renewed_at = now
        return since + interval

    async def introduce(self, attempt: Attempt) -> None:
        self.introduced = False
        if attempt.suspended:
            self._told.clear()
            if attempt.pods and self._marked_resumed != attempt.leader.uid:
                await self._backend.mark_resumed(attempt.leader)
                self._marked_resumed = attempt.leader.uid
            return
        members = attempt.members
        needed = [members.get(rank) for rank in range(1 if attempt.record.min_nodes else attempt.record.nodes)]
        peers = [pod for pod in needed if pod and pod.ip and (pod.deleted_at is None or pod.exit)]
        # A pod from before a suspension may still be training, on the same checkpoints.
        if len(peers) < len(needed) or attempt.has_stragglers:
            return
        mark = digest([pod.uid for pod in peers], [pod.ip for pod in peers], length=8)
        annotations = {
            record.PEERS: " ".join(pod.ip for pod in peers),
            record.PEERS_DIGEST: mark,
            record.LEADER: peers[0].ip,
            **({record.PEER_PODS: " ".join(pod.name for pod in peers)} if attempt.record.exec_access else {}),
        }
        untold = [
            pod
            for pod in members.values()
            if pod.live and (attempt.record.exec_access or not pod.past_gate)
            if pod.peers_digest != mark and (pod.uid, mark) not in self._told
        ]
        if untold and (attempt.record.nodes > 1 or attempt.record.exec_access):
            await self._backend.introduce(attempt.leader, untold, annotations)
            self._told.update((pod.uid, mark) for pod in untold)
        self.introduced = True
