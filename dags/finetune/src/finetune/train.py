"""Fine-tunes the model, from the last checkpoint if there is one."""

import json

from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments, default_data_collator

from finetune import settings


def last_checkpoint(folder):
    """Trainer writes its state last, so a checkpoint without it was cut short."""
    whole = [state.parent for state in folder.glob("checkpoint-*/trainer_state.json") if state.stat().st_size]
    return max(whole, key=lambda path: int(path.name.removeprefix("checkpoint-")), default=None)


def main():
    parser = settings.parser(__doc__)
    parser.add_argument("--max-steps", type=int)
    arguments = parser.parse_args()
    config, folder = arguments.config, arguments.folder
    if arguments.max_steps:
        config["training"]["max_steps"] = arguments.max_steps

    blocks = json.loads((folder / "train.json").read_text())
    trainer = Trainer(
        args=TrainingArguments(output_dir=str(folder / "checkpoints"), **config["training"]),
        model=AutoModelForCausalLM.from_pretrained(config["model"]),
        processing_class=AutoTokenizer.from_pretrained(config["model"]),
        train_dataset=[{"input_ids": block, "labels": block} for block in blocks],
        data_collator=default_data_collator,
    )
    checkpoint = last_checkpoint(folder / "checkpoints")
    print(f"Training on {trainer.args.world_size} processes, from {checkpoint or config['model']}")
    trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
    trainer.save_model(str(folder / "model"))


if __name__ == "__main__":
    main()
