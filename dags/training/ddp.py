"""Trains a small network with DDP on generated data, and goes on from its checkpoint after a restart."""

import argparse
import json
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--seed", default="0")
parser.add_argument("--steps", type=int, default=200)
parser.add_argument("--pause", type=float, default=0, help="seconds a step, to leave time for watching")
parser.add_argument("--checkpoints", type=Path, default=Path(os.environ["TRAINJOB_DIR"], "scratch"))
# The run key stays the same over restarts and retries, and changes when the task is cleared.
parser.add_argument("--name", default=os.environ["TRAINJOB_RUN_KEY"], help="of this training's folder in there")
options = parser.parse_args()

on_gpu = torch.cuda.is_available()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if on_gpu else torch.device("cpu")
if on_gpu:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if on_gpu else "gloo")
rank, world = dist.get_rank(), dist.get_world_size()

# Every rank generates the same batch and takes its share, so the outcome does not depend on their number.
torch.manual_seed(int(options.seed.replace("-", "")))
inputs = torch.randn(1200, 8, dtype=torch.float64)
targets = torch.sin(inputs @ torch.randn(8, 1, dtype=torch.float64) / 3)
inputs, targets = inputs[rank::world].to(device), targets[rank::world].to(device)
network = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1)).double().to(device)

checkpoint = options.checkpoints / options.name / "last.pt"
checkpoint.parent.mkdir(parents=True, exist_ok=True)
saved = [torch.load(checkpoint, map_location="cpu") if rank == 0 and checkpoint.exists() else None]
dist.broadcast_object_list(saved)
first_step = saved[0]["step"] + 1 if saved[0] else 1
if saved[0]:
    network.load_state_dict(saved[0]["weights"])
    print(f"resuming at step {first_step}")

model = torch.nn.parallel.DistributedDataParallel(network)
optimizer = torch.optim.SGD(model.parameters(), lr=0.2)


def mean_loss():
    with torch.no_grad():
        total = torch.nn.functional.mse_loss(network(inputs), targets)
    dist.all_reduce(total)
    return total.item() / world


for step in range(first_step, options.steps + 1):
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(inputs), targets).backward()
    optimizer.step()
    time.sleep(options.pause)
    if step == 1 or step % 20 == 0:
        loss = mean_loss()
        if rank == 0:
            # Written aside and renamed, so that a kill cannot leave half a checkpoint.
            draft = checkpoint.with_suffix(".draft")
            torch.save({"step": step, "weights": network.state_dict()}, draft)
            draft.replace(checkpoint)
            print("TRAINJOB_METRICS", json.dumps({"step": step, "total_steps": options.steps, "loss": round(loss, 6)}))

result = {"loss": mean_loss(), "world_size": world, "first_step": first_step, "weights": network[2].weight[0].tolist()}
if rank == 0:
    Path(os.environ["TRAINJOB_RESULT_FILE"]).write_text(json.dumps(result))
dist.barrier()
dist.destroy_process_group()
# DDP keeps gloo's threads alive, and one that still holds a tensor can abort Python's shutdown.
sys.stdout.flush()
os._exit(0)
