"""An ordinary Lightning script of 40 steps. Its result is what it logged, and how often it read a tensor."""

import importlib
import json
import os

import torch

pl = importlib.import_module(os.environ.get("PACKAGE", "lightning.pytorch"))
torch.manual_seed(0)
rows = [(x, x @ torch.tensor([[2.0], [-3.0]])) for x in torch.randn(640, 2)]
is_first_attempt, has_logger = os.environ["TRAINJOB_ATTEMPT"] == "1", "NO_LOGGER" not in os.environ
out = os.environ.get("OUT", "/tmp/out")
result = {"loss": [], "reads": 0}
read = torch.Tensor.item


def count_and_read(tensor):
    result["reads"] += 1
    return read(tensor)


torch.Tensor.item = count_and_read


class Model(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)

    def training_step(self, batch, index):
        if "BREAK" in os.environ and is_first_attempt and self.global_step == 33:
            os._exit(75)
        loss = torch.nn.functional.mse_loss(self.layer(batch[0]), batch[1])
        self.log("loss", loss, prog_bar=not has_logger)
        if index % 10 == 9:
            result["loss"].append((self.global_step + 1, read(loss)))
        return loss

    def validation_step(self, batch):
        self.log("eval_loss", torch.nn.functional.mse_loss(self.layer(batch[0]), batch[1]), on_step=True, on_epoch=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.05)


class TwoOptimizers(Model):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch, index):
        self.manual_backward(super().training_step(batch, index))
        for optimizer in self.optimizers():
            optimizer.step()
            optimizer.zero_grad()

    def configure_optimizers(self):
        return [torch.optim.SGD([each], lr=0.05) for each in self.parameters()]


is_manual, bar = "MANUAL" in os.environ, os.environ.get("BAR", "none")
bars = {"tqdm": [pl.callbacks.TQDMProgressBar()], "rich": [pl.callbacks.RichProgressBar()], "none": []}
trainer = pl.Trainer(
    default_root_dir=out,
    max_epochs=2,
    accumulate_grad_batches=1 if is_manual else 2,
    log_every_n_steps=5,
    logger=has_logger,
    enable_progress_bar=bar != "none",
    callbacks=[
        *bars[bar],
        *[pl.callbacks.LearningRateMonitor()] * has_logger,
        pl.callbacks.ModelCheckpoint(out, "saved"),
    ],
)
trainer.fit(
    TwoOptimizers() if is_manual else Model(),
    torch.utils.data.DataLoader(rows, 16 // int(os.environ["TRAINJOB_NODES"])),
    torch.utils.data.DataLoader(rows[:64], 4),
    ckpt_path=None if is_first_attempt else f"{out}/saved.ckpt",
)
if trainer.is_global_zero:
    with open(os.environ["TRAINJOB_RESULT_FILE"], "w") as file:
        json.dump(result, file)
