model: distilbert/distilgpt2
block_size: 64

# Arguments of transformers.TrainingArguments. A number of steps below 1 is a share of all steps.
training:
  max_steps: 200
  per_device_train_batch_size: 2
  learning_rate: 1.0e-4
  logging_steps: 0.05
  save_steps: 0.25
  save_total_limit: 2
  ddp_find_unused_parameters: false
