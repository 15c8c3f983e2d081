"""Learns an embedding table that lives on Paddle's parameter servers. Servers and trainers run this same file."""

import json
import os
import socket
from pathlib import Path

import numpy as np
import paddle
from paddle.distributed import fleet

paddle.enable_static()
fleet.init()
print(f"{os.environ['TRAINING_ROLE']} on {os.environ.get('NODE_NAME', socket.gethostname())}")

ids = paddle.static.data("ids", [None, 1], "int64")
targets = paddle.static.data("targets", [None, 1], "float32")
embedding = paddle.static.nn.sparse_embedding(ids, size=[100, 8])
loss = paddle.nn.functional.mse_loss(paddle.static.nn.fc(embedding, 1), targets)
strategy = fleet.DistributedStrategy()
strategy.a_sync = True
fleet.distributed_optimizer(paddle.optimizer.SGD(learning_rate=0.1), strategy).minimize(loss)

if fleet.is_server():
    fleet.init_server()
    fleet.run_server()  # never returns; the pod is stopped when the trainers have finished
else:
    executor = paddle.static.Executor(paddle.CPUPlace())
    executor.run(paddle.static.default_startup_program())
    fleet.init_worker()
    random = np.random.default_rng(fleet.worker_index())
    losses = []
    for _ in range(400):
        batch = random.integers(1, 9, size=(32, 1))
        feed = {"ids": batch, "targets": (batch % 2 * 2 - 1).astype("float32")}
        losses.append(float(executor.run(feed=feed, fetch_list=[loss])[0]))
    fleet.stop_worker()
    if fleet.is_first_worker():
        result = {"first_loss": losses[0], "loss": losses[-1], "trainers": fleet.worker_num()}
        Path(os.environ["TRAINJOB_RESULT_FILE"]).write_text(json.dumps(result))
