"""Fine-tunes a small language model on plain text."""
