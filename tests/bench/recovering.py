"""The DDP script of the recovery benchmark. It saves at each step, and meets the faults that files in /out call for."""

import datetime
import json
import os
import time
from contextlib import suppress
from pathlib import Path

import torch
import torch.distributed as dist

folder = Path("/out")


def is_called_for(fault):
    with suppress(FileNotFoundError):
        if dist.get_rank() == 1:
            (folder / fault).unlink()
            return True
    return False


dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=60))
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
step = 0
if (folder / "checkpoint").exists():
    step, state = torch.load(folder / "checkpoint")
    model.load_state_dict(state)
while True:
    if (folder / f"broken-{os.environ['NODE_NAME']}").exists():
        raise RuntimeError(
            "CUDA error: uncorrectable ECC error encountered\n"
            "CUDA kernel errors might be asynchronously reported at some other API call.\n"
            "Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions."
        )
    if is_called_for("error"):
        raise OSError("a passing error")
    if is_called_for("hang"):
        time.sleep(10**6)
    optimizer.zero_grad()
    model(torch.randn(4, 8)).square().mean().backward()
    optimizer.step()
    step += 1
    if dist.get_rank() == 0:
        torch.save((step, model.state_dict()), folder / "checkpoint.new")
        (folder / "checkpoint.new").replace(folder / "checkpoint")
        print("TRAINJOB_METRICS", json.dumps({"step": step}))
        with (folder / "steps").open("a") as steps:
            print(time.time(), file=steps)
    time.sleep(0.2)
