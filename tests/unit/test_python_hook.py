"""The hook in real Python processes. TRAINJOBS_TEST_PYTHONS may name further interpreters, separated by colons."""

import json
import os
import re
import subprocess
import sys
import textwrap

import pytest

from airflow_provider_trainjobs import pod

PYTHONS = [sys.executable, *filter(None, os.environ.get("TRAINJOBS_TEST_PYTHONS", "").split(":"))]
OBSERVE = """
    import sys
    print(sorted(sys.modules))
    print(sys.path)
    print(sys.excepthook is sys.__excepthook__)
    print(getattr(sys.modules.get("sitecustomize"), "__file__", "").rstrip("c"))
"""


@pytest.fixture
def hook(tmp_path):
    folder = tmp_path / "scratch" / "python"
    (folder / "stacks").mkdir(parents=True)
    for name, text in pod.scripts(*pod.PYTHON_HOOK).items():
        (folder / name).write_text(text)
    return folder


def run(script, *folders, python=sys.executable, **env):
    env = {"PYTHONPATH": os.pathsep.join(map(str, folders)), **env} if folders else env
    done = subprocess.run([python, "-c", textwrap.dedent(script)], env=env, capture_output=True, text=True, check=False)
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("own", [None, "print('own ran')", "raise ValueError('own failed')"])
def test_the_program_finds_python_as_without_it(hook, tmp_path, python, own):
    image = tmp_path / "image"
    image.mkdir()
    if own:
        (image / "sitecustomize.py").write_text(own)
    assert run(OBSERVE, hook, image, python=python) == run(OBSERVE, image, python=python)


@pytest.mark.parametrize("python", PYTHONS)
def test_a_folder_that_has_gone_or_a_broken_hook_changes_nothing(hook, python):
    script = f"import shutil; shutil.rmtree({str(hook)!r}); print('ran')"
    saved = (hook / "sitecustomize.py").read_text()
    assert run(script, hook, python=python) == (0, "ran\n", "")
    hook.mkdir()
    (hook / "sitecustomize.py").write_text(saved)
    (hook / "trainjob_hook.py").write_text("def install(*_): raise RuntimeError")
    assert run("print('ran')", hook, python=python) == (0, "ran\n", "")


@pytest.mark.parametrize(
    "name",
    [
        "torch.optim.optimizer",
        "transformers.trainer_callback",
        "pytorch_lightning.trainer.connectors.logger_connector.logger_connector",
    ],
)
def test_a_library_of_another_shape_is_imported_as_it_is(hook, tmp_path, name):
    path = tmp_path / "image" / f"{name.replace('.', '/')}.py"
    path.parent.mkdir(parents=True)
    path.write_text("VALUE = 1")
    script = f"import {name} as module; print(module.VALUE, vars(module.__loader__).keys())"
    assert run(script, hook, tmp_path / "image") == run(script, tmp_path / "image")


def test_only_an_mpi_rank_itself_is_listed_and_labels_its_traceback(hook):
    script = "import subprocess, sys; subprocess.run([sys.executable, '-c', 'raise KeyError']); raise ValueError"
    variables = {"OMPI_COMM_WORLD_SIZE": "4", "OMPI_COMM_WORLD_RANK": "3", "TRAINJOB_MPI_IMPLEMENTATION": "openmpi"}
    lines = run(script, hook, **variables)[2].splitlines()
    assert "KeyError" in lines
    assert lines[-1] == "[MPI rank 3]: ValueError"
    assert (hook / "mpi-ranks").read_text() == "4 3\n"


@pytest.mark.slow
def test_a_compiled_optimizer_step_stays_one_graph(hook):
    script = """
        import torch
        layer = torch.nn.Linear(2, 1)
        layer(torch.ones(2)).sum().backward()
        optimizer = torch.optim.Adam(layer.parameters())
        step = torch.compile(lambda: optimizer.step(), backend="eager")
        for _ in range(3):
            step()
        counters = torch._dynamo.utils.counters
        print(counters["stats"]["unique_graphs"], sum(counters["graph_break"].values()))
        optimizer.step()
    """
    assert run(script, hook)[:2] == run(script)[:2]
    assert (hook / "stepped").exists()


BUSY = """
    import itertools, os, signal, sys, threading, time

    def descend(depth):
        return sum(each for each in range(20)) if not depth else descend(depth - 1) + len(str([{}] * depth))

    def churn():
        while not done.is_set():
            helper = threading.Thread(target=descend, args=(30,))
            helper.start()
            helper.join()

    [sampler] = [each for each in __import__("gc").get_objects() if type(each).__name__ == "Sampler"]
    taken = itertools.count()
    sample = sampler._sample
    sampler._sample = lambda *words: (sample(*words), next(taken))
    sample.__globals__["_LOOK_SECONDS"] = 0.0001
    sys.setswitchinterval(0.0001)
    open(sampler._folder + "/wanted", "w").close()
    done, churner = threading.Event(), threading.Thread(target=churn, daemon=True)
    churner.start()
    while int(repr(taken)[6:-1]) < 3000:
        assert descend(50) == 5290
    done.set()  # Python 3.12 raises in a thread that starts another during its shutdown.
    churner.join()
    print("unharmed")
"""


@pytest.mark.slow
@pytest.mark.parametrize("python", [each for each in PYTHONS if "/2." not in each])
def test_thousands_of_samples_do_a_busy_process_no_harm(hook, python):
    assert run(BUSY, hook, python=python) == (0, "unharmed\n", "")
    [stack] = [path for path in (hook / "stacks").iterdir() if path.name.isdecimal()]
    assert ", line " in stack.read_text()


def test_the_sampler_takes_no_signal_that_the_program_waits_for(hook):
    script = """
        import os, signal
        for number in (15, 40):
            signal.pthread_sigmask(signal.SIG_BLOCK, [number])
            os.kill(os.getpid(), number)
            print(signal.sigwait([number]))
    """
    assert run(script, hook) == (0, "15\n40\n", "")


def test_a_launcher_that_is_slow_to_show_as_one_leaves_no_stack(hook):
    script = f"""
        import os, sys, time
        for expected in (True, False):
            while os.path.exists(f"{hook}/stacks/{{os.getpid()}}") != expected:
                time.sleep(0.05)
            sys.argv[0] = "/lib/torch/distributed/run.py"
    """
    assert run("import signal; signal.alarm(20)\n" + textwrap.dedent(script), hook) == (0, "", "")


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("first", ["", "import warnings; warnings.simplefilter('error')"])
def test_a_fork_warns_only_of_the_programs_own_threads(hook, python, first):
    script = f"""
        {first}
        import os, sys, threading

        def fork():
            os.wait() if os.fork() else os._exit(0)

        fork()
        print("With a thread:", file=sys.stderr)
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        fork()
    """
    with_hook, without = (re.sub(r"pid=\d+", "", run(script, *each, python=python)[2]) for each in ([hook], []))
    assert with_hook == without
    assert with_hook.startswith("With a thread:")


# Enough of Trainer for the Pythons that it does not support. tests/e2e/test_curves.py runs the real one.
FLOW = """
import functools, json

class DefaultFlowCallback:
    def on_step_end(self, args, state, control, **kwargs):
        return control

    on_log = on_train_end = on_step_end
"""
STEPS = """
    from types import SimpleNamespace
    from transformers.trainer_callback import DefaultFlowCallback

    flow, state = DefaultFlowCallback(), SimpleNamespace(is_world_process_zero=True, max_steps={last})
    for state.global_step in range({first}, {last} + 1):
        assert flow.on_step_end(None, state, "control") == "control"
        assert flow.on_log(None, state, "control", logs={logs}) == "control"
    flow.on_train_end(None, state, "control")
"""


@pytest.fixture
def trainer(tmp_path):
    (tmp_path / "image/transformers").mkdir(parents=True)
    (tmp_path / "image/transformers/trainer_callback.py").write_text(FLOW)
    return tmp_path / "image"


def reports_in(text):
    return [json.loads(line.removeprefix("trainjob-curves/1 ")) for line in text.splitlines()]


@pytest.mark.parametrize("python", PYTHONS)
def test_a_flood_of_logged_numbers_is_thinned_and_keeps_its_last(hook, trainer, python):
    script = STEPS.format(first=101, last=20_000, logs='{"loss": 1 / state.global_step, "name": "x", "done": True}')
    code, output, errors = run(script, hook, trainer, python=python)
    reports = reports_in(errors)
    assert (code, output) == (0, "")
    assert [each["step"] for each in reports if "loss" not in each][:2] == [101, 102]
    assert [each for each in reports if "loss" in each][-1] == {
        "loss": 1 / 20_000,
        "step": 20_000,
        "total_steps": 20_000,
    }
    assert len(reports) < 2000


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize(
    ("before", "logs"),
    [
        ("", "None"),
        ("", "{1: object()}"),
        ("import sys; sys.stderr.close()", "{'loss': 1}"),
        ("import os; os.close(2)", "{'loss': 1}"),
    ],
)
def test_numbers_that_cannot_be_passed_on_do_not_disturb_the_training(hook, trainer, python, before, logs):
    script = f"    {before}{STEPS.format(first=1, last=3, logs=logs)}    print('trained')"
    assert run(script, hook, trainer, python=python)[:2] == (0, "trained\n")


def test_a_tensor_on_an_accelerator_is_not_read(hook, trainer):
    tensors = "{name: SimpleNamespace(shape=(), is_cpu=name == 'cpu', item=lambda: 2) for name in ('cpu', 'cuda')}"
    reports = reports_in(run(STEPS.format(first=1, last=1, logs=tensors), hook, trainer)[2])
    assert {name for each in reports for name in each} == {"cpu", "step", "total_steps"}


@pytest.mark.parametrize("ending", ["raise ValueError('failed')", "sys.exit(3)", "raise KeyboardInterrupt", "pass"])
def test_torchrun_ends_as_without_it(hook, tmp_path, ending):
    script = f"import atexit, sys; sys.argv[0] = 'bin/torchrun'; atexit.register(print, 'tidied'); {ending}"
    assert run(script, hook) == run(script, tmp_path)


@pytest.mark.parametrize("python", PYTHONS)
def test_reports_never_fill_a_pipe_that_nobody_reads(hook, trainer, python):
    logs = "{f'loss_{each}': 1 / 3 for each in range(9)}"
    child = textwrap.dedent(STEPS.format(first=1, last=900, logs=logs)) + "sys.stderr.write('A warning. ' * 2000)"
    parent = f"""
        import subprocess, sys
        child = subprocess.Popen([sys.executable, "-c", {"import sys" + child!r}], stderr=subprocess.PIPE)
        try:
            child.wait(timeout=10)
        finally:
            child.kill()
            print(child.stderr.read().decode().partition("A warning")[0], end="")
    """
    code, output, _ = run(parent, hook, trainer, python=python)
    assert code == 0
    assert [each["step"] for each in reports_in(output) if "loss_0" in each][-1] == 900


OPTIMIZER = """
steps = []
def register_optimizer_step_post_hook(step): steps.append(step)
"""
RAY_WORKER = """
    import os, signal, sys, threading, time, types
    signal.alarm(20)
    sys.argv[0] = "/lib/ray/_private/workers/default_worker.py"
    import torch.optim.optimizer
    torch._utils, torch.distributed = None, types.SimpleNamespace(group=types.SimpleNamespace(WORLD=None))

    def train(depth):
        if depth:
            train(depth - 1)
        if {steps}:
            torch.optim.optimizer.steps[0]()
        time.sleep(60)

    def main_loop():
        time.sleep(2.5)

    open("{hook}/stacks/wanted", "w").close()
    threading.Thread(target=train, args=[150], daemon=True).start()
    main_loop()
"""


@pytest.mark.parametrize("steps", [False, True])
def test_a_ray_worker_is_a_rank_if_any_of_its_threads_trains(hook, tmp_path, steps):
    (tmp_path / "image/torch/optim").mkdir(parents=True)
    (tmp_path / "image/torch/__init__.py").touch()
    (tmp_path / "image/torch/optim/optimizer.py").write_text(OPTIMIZER)
    assert run(RAY_WORKER.format(hook=hook, steps=steps), hook, tmp_path / "image") == (0, "", "")
    stacks = [path.read_text() for path in (hook / "stacks").iterdir() if path.name.isdecimal()]
    assert ["steps=on-time" in stack and " in train" in stack for stack in stacks] == [True] * steps
