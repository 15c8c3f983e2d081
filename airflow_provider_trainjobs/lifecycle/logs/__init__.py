"""Reading the logs of pods, and passing them on."""
