"""Real Horovod, on MPICH, across both nodes of the cluster."""

import pytest

from airflow_provider_trainjobs import TrainJobFailedError
from tests.harness.frameworks import assert_trained_together, example_script, installed
from tests.harness.mpi import EXEC, MAIN, mpi, run, run_example, with_exec_rights

slow = pytest.mark.slow
TRAINING = example_script("horovod_regression")["train.py"]
HOROVODRUN = ["horovodrun", "python", MAIN]


@pytest.fixture
def horovod(cluster):
    def arguments(script=TRAINING, options=None, **more):
        return mpi(script, options={"name": "horovod", **(options or {})}, **installed(cluster, "hvd"), **more)

    return arguments


@slow
def test_the_example_reaches_equal_weights_under_a_bare_horovodrun(airflow, cluster, namespace):
    assert_trained_together(run_example(airflow, namespace, "horovod_torch", installed(cluster, "hvd")))


@slow
def test_mpirun(namespace, horovod):
    assert_trained_together(run(namespace, horovod()))


@slow
def test_horovodrun_with_its_own_hosts_as_an_unknown_user(namespace, horovod):
    command = ["horovodrun", "-np", "2", "--hostfile", "$(TRAINJOB_HOSTFILE)", "python", MAIN]
    assert_trained_together(run(namespace, horovod(command=command, user_id=54321)))


@slow
@with_exec_rights
def test_horovodrun_over_exec(namespace, horovod):
    job = horovod(options=EXEC, command=HOROVODRUN)
    assert_trained_together(run(namespace, job))


@slow
def test_the_rank_that_raises_is_blamed_and_not_those_that_horovod_shuts_down(namespace, horovod):
    script = """
        import torch, horovod.torch as hvd
        hvd.init()
        for step in range(10**9):
            if step == 5 and hvd.rank() == 1:
                raise ValueError("the shard is corrupt")
            hvd.allreduce(torch.ones(1))
    """
    with pytest.raises(TrainJobFailedError, match=r"(?s)rank 1 on node 1 exited.*ValueError: the shard is corrupt"):
        run(namespace, horovod(script, command=HOROVODRUN))
