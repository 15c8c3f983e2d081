"""Polling for a condition."""

import time


def wait_until(probe, what, timeout=60, interval=0.2):
    """Return the first truthy result of `probe`. `what` may be a function, to describe the state at the end."""
    deadline = time.monotonic() + timeout
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Waited {timeout} s for {what() if callable(what) else what}")
        time.sleep(interval)
    return result
