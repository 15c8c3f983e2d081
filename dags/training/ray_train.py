"""Fits a line with Ray Train, with one worker on each node."""

import json
import os

import ray
import ray.train.torch
import torch
from ray.train import RunConfig, ScalingConfig

STEPS = 100


def train():
    context = ray.train.get_context()
    torch.manual_seed(context.get_world_rank())
    model = ray.train.torch.prepare_model(torch.nn.Linear(2, 1, bias=False))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(1, STEPS + 1):
        inputs = torch.randn(32, 2)
        loss = torch.nn.functional.mse_loss(model(inputs).squeeze(), inputs @ torch.tensor([2.0, -3.0]))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 10 == 0 and context.get_world_rank() == 0:
            print("TRAINJOB_METRICS", json.dumps({"step": step, "total_steps": STEPS, "loss": loss.item()}))
    ranks = [None] * context.get_world_size()
    weights = next(model.parameters()).flatten().tolist()
    torch.distributed.all_gather_object(ranks, {"host": os.environ.get("NODE_NAME"), "weights": weights})
    return {"ranks": ranks}


ray.init()
scaling = ScalingConfig(num_workers=len(ray.nodes()), placement_strategy="STRICT_SPREAD")
# To keep checkpoints, this must be a volume that all nodes mount, or a bucket.
run = RunConfig(name=os.environ["TRAINJOB_RUN_KEY"], storage_path=os.environ.get("STORAGE_PATH", "/tmp/ray-results"))
result = ray.train.torch.TorchTrainer(train, scaling_config=scaling, run_config=run).fit()
with open(os.environ["TRAINJOB_RESULT_FILE"], "w") as file:
    json.dump(result.return_value, file)
