"""The hook in real Python processes. TRAINJOBS_TEST_PYTHONS may name further interpreters, separated by colons."""

import os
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
    for name, text in pod.scripts("sitecustomize.py", "trainjob_hook.py", "trainjob_stacks.py").items():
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


def test_a_library_of_another_shape_is_imported_as_it_is(hook, tmp_path):
    package = tmp_path / "image" / "torch" / "optim"
    package.mkdir(parents=True)
    (package / "optimizer.py").write_text("VALUE = 1")
    script = "import torch.optim.optimizer as module; print(module.VALUE, vars(module.__loader__).keys())"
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
        while True:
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
    threading.Thread(target=churn, daemon=True).start()
    while int(repr(taken)[6:-1]) < 3000:
        assert descend(50) == 5290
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
