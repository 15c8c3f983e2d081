"""Flags that disagree with the job's size are refused, and nothing else is."""

import shlex

import pytest

from airflow_provider_trainjobs.model.diagnosis import Problem
from airflow_provider_trainjobs.model.plan import Site
from airflow_provider_trainjobs.render.validate import plan_job


def plan(line, **arguments):
    return plan_job(
        {"framework": "torch", "image": "image", "nodes": 2, "command": shlex.split(line), **arguments}, Site()
    )


@pytest.mark.parametrize(
    ("line", "arguments", "named"),
    [
        ("torchrun --standalone train.py", {}, "torchrun --standalone"),
        ("/opt/bin/torchrun --nproc_per_node 8 --nnodes 1 train.py", {}, "torchrun --nnodes 1"),
        ("python -m torch.distributed.run --nnodes=3:4 train.py", {}, "--nnodes 3:4"),
        ("uv run torchrun --node_rank=0 train.py", {}, "--node-rank 0"),
        ("torchrun --nnodes=1 train.py", {"nodes": (2, 4)}, "2 to 4 nodes"),
        ("torchrun --nnodes=2 train.py", {"nodes": 1}, "the job's 1 node."),
        ("torchrun", {"args": ["--standalone", "train.py"]}, "--standalone"),
        ("bash -lc 'cd /src && torchrun \\\n --nnodes=1 train.py | tee log'", {}, "--nnodes 1"),
        ("accelerate launch --multi_gpu --num_machines 1 train.py", {}, "--num-machines 1"),
        ("accelerate launch --num_processes 8 train.py", {"gpus_per_node": 8}, "2 nodes and 16 processes"),
        ("accelerate launch --num_processes=3 train.py", {}, "--num-processes 3"),
        ("deepspeed --num_nodes=1 train.py", {"framework": "deepspeed"}, "--num-nodes 1"),
        ("mpirun -np 2 python train.py", {"framework": "mpi", "nodes": 3}, "mpirun -np 2"),
        ("sh -c 'python prepare.py && torchrun --standalone train.py'", {}, "--standalone"),
        ("horovodrun --gloo -np 2 python train.py", {"framework": "horovod", "nodes": 3}, "-np 2"),
    ],
)
def test_refused(line, arguments, named):
    with pytest.raises(Problem, match="disagrees with the job's") as caught:
        plan(line, **arguments)
    assert named in str(caught.value)


@pytest.mark.parametrize(
    ("line", "arguments"),
    [
        ("torchrun --standalone --nnodes=1 --node-rank=0 train.py", {"nodes": 1}),
        ("torchrun --standalone train.py", {"framework": "plain"}),
        ("torchrun --nnodes=2 --nproc-per-node=4 --node-rank=$(NODE_RANK) train.py", {}),
        ("torchrun --nnodes=1:4 train.py", {}),
        ("torchrun --nnodes=3 train.py", {"roles": {"master": {}}}),
        ("torchrun --rdzv-backend=c10d --node-rank=0 train.py", {}),
        ("torchrun train.py --standalone --nnodes=1", {}),
        ("torchrun -m package.train --nnodes=1", {}),
        ("torchrun --unknown-switch train.py --nnodes=1", {}),
        ("python train.py --launcher torchrun --nnodes=1", {}),
        ("bash -c 'torchrun --standalone prepare.py; torchrun train.py'", {}),
        ("bash -c '# torchrun --standalone train.py\npython train.py'", {}),
        ("bash -c 'echo torchrun --standalone; python train.py'", {}),
        ("bash -c 'torchrun --nnodes=$N train.py'", {}),
        ("bash -c 'torchrun --nnodes=1 \"unclosed'", {}),
        ("accelerate launch --num_processes 4 train.py", {"nodes": 1, "gpus_per_node": 8}),
        ("accelerate launch --num_processes 4 train.py", {}),
        ("sh -c 'if [ $RANK = 0 ]; then torchrun --node_rank=0 t.py; else torchrun --node_rank=1 t.py; fi'", {}),
        ("sh -c 'torchrun --standalone prepare.py && bash train.sh'", {}),
        ("accelerate launch --num_machines 2 --num_processes 2 train.py", {"gpus_per_node": 8}),
        ("mpiexec -n 1 python pool.py", {"framework": "mpi"}),
        ("mpirun -np 1 ./master : -np 1 ./worker", {"framework": "mpi"}),
        ("mpirun -np 8 --oversubscribe python train.py -n 1", {"framework": "mpi"}),
    ],
)
def test_accepted(line, arguments):
    spec, _ = plan(line, **arguments)
    assert list(spec.command) == shlex.split(line)


def test_a_role_of_one_pod_may_name_its_rank():
    roles = {"master": {"command": ["torchrun", "--node-rank=0", "train.py"]}}
    assert plan("torchrun --node-rank=1 train.py", nodes=1, roles=roles)[1].nodes == 2
