"""A Python function trained on two nodes for each learning rate, and a task that picks the best."""

import os

from airflow.sdk import DAG, task

IMAGE = os.environ.get("TRAINJOBS_EXAMPLE_IMAGE", "localhost/train:1")  # any image with PyTorch


@task.trainjob(framework="torch", image=IMAGE, nodes=2)
def fit(lr: float) -> dict:
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    torch.manual_seed(dist.get_rank())
    inputs = torch.randn(256, 1)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=lr)
    for _ in range(50):
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(inputs), 3 * inputs + 1)
        loss.backward()
        optimizer.step()
    dist.destroy_process_group()
    return {"lr": lr, "loss": loss.item()}


@task
def pick_best(results) -> float:
    return min(results, key=lambda result: result["loss"])["lr"]


with DAG("function_sweep"):
    pick_best(fit.expand(lr=[0.001, 0.1]))
