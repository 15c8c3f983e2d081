"""Running a Python function as a job's command."""
