"""An ordinary Trainer script of 40 steps. Its result is what Trainer itself recorded."""

import json
import os

import torch
from transformers import Trainer, TrainerCallback, TrainingArguments

torch.manual_seed(0)
rows = [{"features": x, "labels": x @ torch.tensor([[2.0], [-3.0]])} for x in torch.randn(640, 2)]
is_first_attempt = os.environ["TRAINJOB_ATTEMPT"] == "1"


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)

    def forward(self, features, labels):
        return {"loss": torch.nn.functional.mse_loss(self.layer(features), labels)}


class Extras(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        if "BREAK" in os.environ and is_first_attempt and state.global_step == 33:
            os._exit(75)

    def on_epoch_end(self, args, state, control, **_):
        if "OWN" in os.environ and state.is_world_process_zero:
            print("TRAINJOB_METRICS", {"step": state.epoch, "loss": torch.tensor(10 - state.epoch)})


settings = TrainingArguments(
    os.environ.get("OUT", "/tmp/out"),
    learning_rate=0.1,
    num_train_epochs=2,
    per_device_train_batch_size=16 // int(os.environ["TRAINJOB_NODES"]),
    gradient_accumulation_steps=2,
    logging_steps=5,
    eval_strategy="epoch",
    save_steps=20,
    disable_tqdm=os.environ.get("BAR") == "none",
)
trainer = Trainer(Model(), settings, train_dataset=rows, eval_dataset=rows[:32], callbacks=[Extras()])
trainer.train(resume_from_checkpoint=not is_first_attempt or None)
if trainer.is_world_process_zero():
    log = trainer.state.log_history
    curves = {name: [(row["step"], row[name]) for row in log if name in row] for name in ("loss", "eval_loss")}
    with open(os.environ["TRAINJOB_RESULT_FILE"], "w") as file:
        json.dump(curves, file)
if torch.distributed.is_initialized():
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
