"""Compares the perplexity of the tuned model and of the original, on text that neither was trained on here."""

import json
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

from finetune import settings

MAX_BLOCKS = 32


@torch.no_grad()
def perplexity(name, blocks):
    model = AutoModelForCausalLM.from_pretrained(name)
    losses = [model(batch, labels=batch).loss for batch in torch.tensor(blocks).split(1)]
    return torch.stack(losses).mean().exp().item()


def main():
    parser = settings.parser(__doc__)
    parser.add_argument("--report", type=Path, default="report.json")
    arguments = parser.parse_args()
    blocks = json.loads((arguments.folder / "held-out.json").read_text())[:MAX_BLOCKS]
    model = str(arguments.folder / "model")
    report = {
        "model": model,
        "perplexity": perplexity(model, blocks),
        "perplexity_before": perplexity(arguments.config["model"], blocks),
    }
    print(report)
    arguments.report.write_text(json.dumps(report))


if __name__ == "__main__":
    main()
