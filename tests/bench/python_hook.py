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


def cost(bench):
    folder = bench.folder / "scratch" / "python"
    (folder / "stacks").mkdir(parents=True)
    for name, text in pod.scripts(*pod.PYTHON_HOOK).items():
        (folder / name).write_text(text)

    def run(script, env):
        began = time.perf_counter()
        output = subprocess.run([sys.executable, "-c", script], env=env, check=True, capture_output=True).stdout
        return (time.perf_counter() - began) * 1000, output

    yield "", "a start and end, ms", "an empty step, microseconds"
    for name, env in (
        ("without", {}),
        ("with, and no bytecode cache", {"PYTHONPATH": str(folder), "PYTHONDONTWRITEBYTECODE": "1"}),
        ("with", {"PYTHONPATH": str(folder)}),
    ):
        yield name, statistics.median(run("pass", env)[0] for _ in range(51)), float(run(STEPS, env)[1])
