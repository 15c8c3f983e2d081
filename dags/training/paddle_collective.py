"""Fits y = 2a - 3b with Paddle's DataParallel. Each rank draws data of its own."""

import json
import os
import socket
from pathlib import Path

import paddle
import paddle.distributed as dist

dist.init_parallel_env()
paddle.seed(dist.get_rank())
layer = paddle.nn.Linear(2, 1, bias_attr=False)
model = paddle.DataParallel(layer)
optimizer = paddle.optimizer.SGD(learning_rate=0.2, parameters=model.parameters())

for _ in range(40):
    inputs = paddle.randn([32, 2])
    targets = inputs @ paddle.to_tensor([[2.0], [-3.0]]) + 0.1 * paddle.randn([32, 1])
    paddle.nn.functional.mse_loss(model(inputs), targets).backward()
    optimizer.step()
    optimizer.clear_grad()

ranks = []
host = os.environ.get("NODE_NAME", socket.gethostname())
dist.all_gather_object(ranks, {"host": host, "weights": layer.weight.flatten().tolist()})
if dist.get_rank() == 0:
    Path(os.environ["TRAINJOB_RESULT_FILE"]).write_text(json.dumps({"ranks": ranks}))
