"""What a workdir and requirements add to a job's start, the first time and with a cache on a volume."""

import os
import statistics
import subprocess
import sys
import time

from airflow_provider_trainjobs import TrainJobHook
from airflow_provider_trainjobs.model.merging import layered
from tests.harness.dags import TRAIN
from tests.harness.package_index import index_for_pods, with_installer
from tests.harness.projects import write_files

REQUIREMENTS = ["transformers", "datasets", "accelerate"]
BYTES_PER_SECOND = 25e6


def _seconds(namespace, **arguments):
    """From the call to submit until the job has succeeded."""
    hook, began = TrainJobHook(namespace.conn_id), time.perf_counter()
    job = hook.submit("start", framework="plain", image=TRAIN, nodes=2, command=["true"], **arguments)
    hook.wait(job)
    seconds = time.perf_counter() - began
    hook.delete(job)
    return seconds


def workdir(bench):
    small = {f"package/{number}.py": os.urandom(2000).hex() for number in range(20)}
    large = {f"package/{number % 100}/{number}.py": os.urandom(900).hex() for number in range(10_000)}
    rules = {".gitignore": "\n".join(f"*.kind{number}" for number in range(200))}
    yield "workdir", "s"
    with bench.namespace() as namespace:
        for name, files in (("none", None), ("20 files", small), ("10,000 files, 10 MiB compressed", large)):
            folder = files and write_files(bench.folder / name, files | rules)
            yield name, statistics.median(_seconds(namespace, workdir=folder) for _ in range(3))


def requirements(bench):
    wheels = bench.folder / "wheels"
    download = [sys.executable, "-m", "pip", "download", "-q", "--python-version=3.11", "--only-binary=:all:"]
    subprocess.run([*download, "-d", wheels, "transformers", "datasets", "psutil"], check=True)
    subprocess.run([*download, "-d", wheels, "--no-deps", "accelerate"], check=True)  # The image has its PyTorch.
    files = {path.name: path.read_bytes() for path in wheels.iterdir()}
    yield "installer", "start", "s", "wheels downloaded", "MB downloaded"
    with bench.namespace() as namespace, index_for_pods(files) as index:
        index.bytes_per_second = BYTES_PER_SECOND
        for installer in ("uv", "pip"):
            (cache := bench.folder / f"{installer}-cache").mkdir()
            cached = {"volumes": {"/cache": {"hostPath": {"path": str(cache)}}}, "env": index.settings(installer)}
            cached["env"][f"{installer.upper()}_CACHE_DIR"] = "/cache"
            arguments = layered(with_installer(installer, bench.folder), cached)
            for start in ("first", "cached"):
                index.downloads = []
                seconds = _seconds(namespace, requirements=REQUIREMENTS, **arguments)
                size = sum(len(files[name]) for name in index.downloads)
                yield installer, start, seconds, len(index.downloads), round(size / 1e6)
