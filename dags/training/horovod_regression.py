"""Fits y = 2a - 3b with PyTorch. Each rank draws its own data, and Horovod averages the gradients."""

import json
import os
import socket
from pathlib import Path

import horovod.torch as hvd
import torch

hvd.init()
torch.manual_seed(hvd.rank())
inputs = torch.randn(256, 2)
targets = inputs @ torch.tensor([[2.0], [-3.0]])
model = torch.nn.Linear(2, 1, bias=False)
hvd.broadcast_parameters(model.state_dict(), root_rank=0)
optimizer = hvd.DistributedOptimizer(torch.optim.SGD(model.parameters(), lr=0.1), model.named_parameters())
for _ in range(40):
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(inputs), targets).backward()
    optimizer.step()

own = {"host": os.environ.get("NODE_NAME", socket.gethostname()), "weights": model.weight[0].tolist()}
ranks = hvd.allgather_object(own)
if hvd.rank() == 0:
    print(f"{hvd.size()} ranks reached {own['weights']}")
    Path(os.environ["TRAINJOB_RESULT_FILE"]).write_text(json.dumps({"ranks": ranks}))
