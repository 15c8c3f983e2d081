"""The faults. Each says what it is about to do, and counts the jobs that lose a pod by it."""

import os
import signal
import time

from tests.soak.jobs import WATCHERS


def machines_of(jobs, *forms):
    return sorted({pod["spec"]["nodeName"] for form in forms for pod in jobs.pods(form).values()})


def restart_kubelet(jobs, chance, say):
    machine = chance.choice(machines_of(jobs, *WATCHERS))
    say(machine)
    jobs.namespace.cluster.restart_kubelet(machine)


def freeze_api(jobs, chance, say):
    # After much longer, Kubernetes would take the machines for lost.
    seconds = chance.randint(10, 30)
    say(f"{seconds} s")
    with jobs.namespace.cluster.frozen_api():
        time.sleep(seconds)


def kill_triggerer(jobs, chance, say):
    say("SIGKILL")
    jobs.airflow.restart("triggerer", signal.SIGKILL)


def kill_worker(jobs, chance, say):
    task = chance.choice(("blocking", "done"))
    say(f"of task {task}")
    killed = jobs.run.wait_task(task, "running")
    os.kill(killed["pid"], signal.SIGKILL)
    jobs.run.wait_task(task, "running", try_number=killed["try_number"] + 1)


def evict(jobs, chance, say):
    form, rank = chance.choice(list(WATCHERS)), chance.choice((0, 1))
    say(f"node {rank} of the {form} job")
    jobs.namespace.evict(jobs.pods(form)[rank])
    jobs.losses[form] += 1


def lose_machine(jobs, chance, say):
    machine = chance.choice(machines_of(jobs, *WATCHERS))
    hit = [form for form in WATCHERS if machine in machines_of(jobs, form)]
    say(f"{machine}, with pods of: {', '.join(hit)}")
    for form in hit:
        jobs.losses[form] += 1
    with jobs.namespace.cluster.unplugged(machine):
        jobs.wait_until_training()


FAULTS = {
    "kubelet restart": restart_kubelet,
    "API freeze": freeze_api,
    "triggerer kill": kill_triggerer,
    "worker kill": kill_worker,
    "eviction": evict,
    "lost machine": lose_machine,
}
