"""What the Python hook adds to a start and to an optimizer step."""

import statistics
import subprocess
import sys
import time

from airflow_provider_trainjobs import pod

STEPS = """
import timeit, torch
optimizer = torch.optim.SGD(torch.nn.Linear(1, 1).parameters(), lr=0.1)
print(min(timeit.repeat(optimizer.step, number=5000, repeat=10)) / 5000 * 1e6)
"""
# Trainer itself is not installed here, so this stands in for the one method of it that the hook wraps for each step.
TRAINER_STEPS = """
import functools, json, timeit, types
from transformers.trainer_callback import DefaultFlowCallback
flow, state = DefaultFlowCallback(), types.SimpleNamespace(is_world_process_zero=True, global_step=0, max_steps=0)
def step():
    state.global_step += 1
    flow.on_step_end(None, state, None, model=None, optimizer=None)
print(min(timeit.repeat(step, number=5000, repeat=10)) / 5000 * 1e6)
"""
FLOW = "class DefaultFlowCallback: on_step_end = on_log = on_train_end = lambda *_, **__: None"


def cost(bench):
    folder = bench.folder / "scratch" / "python"
    (folder / "stacks").mkdir(parents=True)
    for name, text in pod.scripts(*pod.PYTHON_HOOK).items():
        (folder / name).write_text(text)
    (bench.folder / "transformers").mkdir()
    (bench.folder / "transformers/trainer_callback.py").write_text(FLOW)

    def run(script, env):
        began = time.perf_counter()
        output = subprocess.run(
            [sys.executable, "-c", script], env=env, cwd=bench.folder, check=True, capture_output=True
        ).stdout
        return (time.perf_counter() - began) * 1000, output

    yield "", "a start and end, ms", "an empty step, microseconds", "Trainer's end of a step, microseconds"
    for name, env in (
        ("without", {}),
        ("with, and no bytecode cache", {"PYTHONPATH": str(folder), "PYTHONDONTWRITEBYTECODE": "1"}),
        ("with", {"PYTHONPATH": str(folder)}),
    ):
        start = statistics.median(run("pass", env)[0] for _ in range(51))
        yield name, start, float(run(STEPS, env)[1]), float(run(TRAINER_STEPS, env)[1])
