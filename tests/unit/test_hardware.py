"""Which failures are a machine's, and what follows from one."""

import pytest
from msgspec.structs import replace

from airflow_provider_trainjobs.judge import log_analysis
from airflow_provider_trainjobs.judge.blame import blame
from airflow_provider_trainjobs.judge.restarts import ending_for
from airflow_provider_trainjobs.model.diagnosis import Diagnosis, Kind, Problem
from airflow_provider_trainjobs.model.history import Accounting, AttemptHistory, History, Steps
from airflow_provider_trainjobs.model.record import Ending
from airflow_provider_trainjobs.render.avoidance import avoiding
from tests.harness.snapshots import job, job_manifest, pod, reported, snapshot, training

ECC = "[rank3]: torch.AcceleratorError: CUDA error: uncorrectable ECC error encountered"
NCCL = "torch.distributed.DistBackendError: NCCL error in: NCCLUtils.cpp:77, unhandled system error"
NO_DEVICE = "host:7:7 [0] transport/net_ib.cc:119 NCCL WARN NET/IB : Unable to open device mlx5_2"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


@pytest.mark.parametrize(
    ("lines", "is_the_machines"),
    [
        ([ECC], True),
        ([ECC, "Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions."], True),
        (["  what():  CUDA error: uncorrectable NVLink error detected during the execution"], True),
        (["Unable to determine the device handle for GPU0000:1A:00.0: GPU is lost."], True),
        (["RuntimeError: CUDA error: CUDA-capable device(s) is/are busy or unavailable"], True),
        (["RuntimeError: CUDA error: all CUDA-capable devices are busy or unavailable"], True),
        ([NO_DEVICE, NCCL], True),
        ([ECC, "During handling of the above exception, another exception occurred:", "KeyError: 'x'"], True),
        ([NO_DEVICE], False),
        ([NO_DEVICE, "KeyError: 'label'"], False),
        (["warning: last week a GPU is lost", "ValueError: bad shape"], False),
        ([NCCL], False),
        (["torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"], False),
        (["RuntimeError: CUDA error: device-side assert triggered", "CUDA error: unspecified launch failure"], False),
        (["RuntimeError: CUDA error: an illegal memory access was encountered"], False),
    ],
)
def test_whose_fault_a_log_shows(lines, is_the_machines):
    assert bool(log_analysis.read(lines).fault) == is_the_machines


def diagnosis_of(*pods, tails=(), **arguments):
    attempt = snapshot(job(**arguments), *pods).latest_attempt()
    return blame(attempt, {f"uid-{rank}": tail for rank, tail in enumerate(tails)}, None, 200).diagnosis


FAILED = (reported(0, 1, at=100), reported(1, 1, at=101))


@pytest.mark.parametrize(
    ("pods", "tails", "arguments", "kind", "machine"),
    [
        pytest.param(FAILED, ([NCCL], [ECC]), {}, Kind.HARDWARE, "host-1", id="a peer exits first"),
        pytest.param((FAILED[0], training(1)), ([NCCL], [ECC]), {}, Kind.HARDWARE, "host-1", id="slow to exit"),
        pytest.param(FAILED, ([ECC], [ECC]), {}, Kind.HARDWARE, "", id="several machines"),
        pytest.param(
            (FAILED[0], replace(FAILED[1], host="host-0")), ([ECC], [ECC]), {}, Kind.HARDWARE, "host-0", id="one"
        ),
        pytest.param(FAILED, (["KeyError: 1"], [ECC]), {}, Kind.EXITED, "", id="after the code's error"),
        pytest.param(FAILED[:1], ([ECC],), {"fatal_exit_codes": [1]}, Kind.HARDWARE, "host-0", id="1 is fatal"),
        pytest.param([reported(0, 42)], ([ECC],), {"fatal_exit_codes": [42]}, Kind.FATAL_EXIT, "", id="its own code"),
    ],
)
def test_which_machine_is_named(pods, tails, arguments, kind, machine):
    found = diagnosis_of(*pods, tails=tails, **arguments)
    assert (found.kind, found.machine) == (kind, machine)


def test_a_device_plugin_that_refuses_the_pod_is_its_machines_fault():
    refusal = (
        "UnexpectedAdmissionError: Pod was rejected: Allocate failed due to no healthy devices present; "
        "cannot allocate unhealthy devices nvidia.com/gpu, which is unexpected"
    )
    found = diagnosis_of(training(0), pod(1, finished=True, disruption=refusal))
    assert (found.kind, found.machine) == (Kind.HARDWARE, "host-1")


@pytest.mark.parametrize("pattern", ["(", "a*"])
def test_a_pattern_that_cannot_work_is_refused(pattern):
    with pytest.raises(Problem, match=r"hardware_patterns\.mine: "):
        job(hardware_patterns={"mine": pattern})


@pytest.mark.parametrize(
    "terms", [None, [{"matchExpressions": [{"key": zone, "operator": "Exists"}]} for zone in "ab"]]
)
def test_avoiding_narrows_each_of_the_users_terms_and_can_be_undone(terms):
    def terms_of(manifest):
        affinity = manifest["spec"]["template"]["spec"].get("affinity", {}).get("nodeAffinity", {})
        return affinity.get(REQUIRED, {}).get("nodeSelectorTerms")

    patch = {"spec": {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}}} if terms else None
    narrowed = avoiding(avoiding(job_manifest(pod_patch=patch), ["x"]), ["x", "y"], instead_of=["x"])
    rules = [{"key": "metadata.name", "operator": "NotIn", "values": [machine]} for machine in "xy"]
    assert terms_of(narrowed) == [{**term, "matchFields": rules} for term in terms or [{}]]
    assert terms_of(avoiding(narrowed, [], instead_of=["x", "y"])) == terms


@pytest.mark.parametrize(
    ("step", "before", "used", "restarts"),
    [(5, None, 0, 1), (5, 4, 1, 2), (5, 5, 1, None), (4, 5, 1, None), (None, None, 0, None), (5, 4, 3, None)],
)
def test_a_stall_restarts_only_after_progress(step, before, used, restarts):
    stall = Diagnosis(Kind.STALLED, "silent.")
    leader = replace(job(), restarts=used, previous_ending=Ending(stall, used, before))
    attempts = [AttemptHistory(1, steps=step and Steps(1, 0, step, 9))]
    history = History(job="job", accounting=Accounting(), attempts=attempts)
    assert ending_for(stall, snapshot(leader).latest_attempt(), history, 10).restarts == restarts


def test_a_fault_is_not_the_verdict_while_another_machine_may_be_lost():
    attempt = snapshot(job(), reported(0, 1, at=100), training(1)).latest_attempt()
    answering, silent = (blame(attempt, {"uid-0": [ECC], "uid-1": tail}, None, 101) for tail in (["step 3"], None))
    assert answering.patience_seconds < 2 < 60 < silent.patience_seconds


def test_a_pattern_that_would_backtrack_for_ever_gives_an_answer():
    patterns = {"a slow fault": "(a+)+b$", "a failed TPU": r"TPU chip \d+ halted"}
    assert log_analysis.read(["a" * 500, "TPU chip 3 halted"], patterns).fault.name == "a failed TPU"
