"""Boosts trees on y = 2a - 3b. Each node draws rows of its own."""

import json
import os
import socket
from pathlib import Path

import numpy as np
import xgboost
from xgboost import collective

with collective.CommunicatorContext(
    dmlc_tracker_uri=os.environ["DMLC_TRACKER_URI"],
    dmlc_tracker_port=int(os.environ["DMLC_TRACKER_PORT"]),
    dmlc_task_id=os.environ["DMLC_TASK_ID"],
):
    rank = collective.get_rank()
    inputs = np.random.default_rng(rank).normal(size=(2000, 2))
    model = xgboost.train({"nthread": 1}, xgboost.DMatrix(inputs, label=inputs @ [2, -3]), num_boost_round=30)

    # What the model predicts for a = 1 and for b = 1 stands in for weights.
    own = {
        "host": os.environ.get("NODE_NAME", socket.gethostname()),
        "weights": model.inplace_predict(np.eye(2)).tolist(),
    }
    ranks = [collective.broadcast(own, root) for root in range(collective.get_world_size())]

if rank == 0:
    Path(os.environ["TRAINJOB_RESULT_FILE"]).write_text(json.dumps({"ranks": ranks}))
