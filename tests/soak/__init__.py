"""Real training for a long time, under faults. `make soak` runs it."""
