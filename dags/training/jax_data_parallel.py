"""Fits y = 2a - 3b on a batch that is sharded over every device. Each process draws data of its own."""

import json
import os
import socket
from pathlib import Path

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import Mesh, NamedSharding, PartitionSpec

jax.distributed.initialize(
    num_processes=int(os.environ["JAX_NUM_PROCESSES"]),
    process_id=int(os.environ["JAX_PROCESS_ID"]),
    cluster_detection_method="deactivate",
)
by_rows = NamedSharding(Mesh(np.array(jax.devices()), ("rows",)), PartitionSpec("rows"))
random = np.random.default_rng(jax.process_index())


@jax.jit
def step(weights, inputs, targets):
    return weights - 0.2 * jax.grad(lambda w: ((inputs @ w - targets) ** 2).mean())(weights)


weights = np.zeros(2, np.float32)
for _ in range(40):
    inputs = random.normal(size=(32, 2))
    targets = inputs @ [2, -3] + random.normal(scale=0.1, size=32)
    weights = step(weights, *(jax.make_array_from_process_local_data(by_rows, each) for each in (inputs, targets)))

host = os.environ.get("NODE_NAME", socket.gethostname())
hosts, learned = process_allgather((np.frombuffer(host.encode().ljust(253), np.uint8), np.asarray(weights)))
if jax.process_index() == 0:
    ranks = [{"host": bytes(name).decode().strip(), "weights": learned[i].tolist()} for i, name in enumerate(hosts)]
    Path(os.environ["TRAINJOB_RESULT_FILE"]).write_text(json.dumps({"ranks": ranks}))
