"""Which fault comes when."""

import random

# Roughly how long each takes, with the recovery that the next one waits for.
SECONDS = {
    "kubelet restart": 10,
    "API freeze": 30,
    "triggerer kill": 15,
    "worker kill": 15,
    "eviction": 30,
    "lost machine": 130,
}
# The rest of the time is for undisturbed training.
BUSY_SHARE = 0.6


def schedule(seed, seconds):
    """Return (second, kind) in order. Every kind is there at least once, however short the time."""
    chance = random.Random(seed)
    kinds = list(SECONDS)

    def busy_seconds():
        return sum(SECONDS[kind] for kind in kinds)

    while busy_seconds() + SECONDS[another := chance.choice(list(SECONDS))] <= seconds * BUSY_SHARE:
        kinds.append(another)
    chance.shuffle(kinds)
    pause = max(0, seconds - busy_seconds()) / (len(kinds) + 1)
    due, now = [], 0
    for kind in kinds:
        due.append((now + pause, kind))
        now += pause + SECONDS[kind]
    return due
