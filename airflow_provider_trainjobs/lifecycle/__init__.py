"""A job from submission to removal, on any backend."""
