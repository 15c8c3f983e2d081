"""Fits y = 2a - 3b with the optimizer's state split over the ranks. Each rank draws data of its own."""

import json
import os
import socket
from pathlib import Path

import deepspeed
import torch
import torch.distributed as dist

# On CPUs, DeepSpeed would otherwise compile an optional extension, and the image may have no compiler.
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
deepspeed.init_distributed("nccl" if torch.cuda.is_available() else "gloo")
torch.manual_seed(dist.get_rank())
layer = torch.nn.Linear(2, 1, bias=False)
engine, *_ = deepspeed.initialize(
    model=layer,
    optimizer=torch.optim.SGD(layer.parameters(), lr=0.2),
    config={
        "train_micro_batch_size_per_gpu": 32,
        "zero_optimization": {"stage": 1, "reduce_bucket_size": 1000, "allgather_bucket_size": 1000},
        "zero_allow_untested_optimizer": True,
    },
)

for _ in range(40):
    inputs = torch.randn(32, 2)
    targets = inputs @ torch.tensor([[2.0], [-3.0]]) + 0.1 * torch.randn(32, 1)
    engine.backward(torch.nn.functional.mse_loss(engine(inputs.to(engine.device)), targets.to(engine.device)))
    engine.step()

ranks = [None] * dist.get_world_size()
host = os.environ.get("NODE_NAME", socket.gethostname())
dist.all_gather_object(ranks, {"host": host, "weights": layer.weight[0].tolist()})
if dist.get_rank() == 0:
    Path(os.environ["TRAINJOB_RESULT_FILE"]).write_text(json.dumps({"ranks": ranks}))
dist.destroy_process_group()
