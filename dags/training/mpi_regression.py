"""Fits y = 2a - 3b. Each rank draws its own data, and an all-reduce averages the gradients."""

import json
import os
import socket
from pathlib import Path

import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
inputs = np.random.default_rng(world.rank).normal(size=(256, 2))
targets = inputs @ [2.0, -3.0]
weights = np.zeros(2)
for _ in range(60):
    gradient = 2 * inputs.T @ (inputs @ weights - targets) / len(inputs)
    weights -= 0.1 * world.allreduce(gradient) / world.size

ranks = world.gather({"host": os.environ.get("NODE_NAME", socket.gethostname()), "weights": weights.tolist()})
if world.rank == 0:
    print(f"{world.size} ranks reached {weights}")
    Path(os.environ["TRAINJOB_RESULT_FILE"]).write_text(json.dumps({"ranks": ranks}))
