"""Clears up when a triggerer starts, as tasks may have been cancelled while none ran, or just before one died.

No trigger is left for those tasks, so this listens for the triggerer itself. It is loaded by every Airflow process.
"""

import subprocess
import sys

from airflow.listeners import hookimpl


@hookimpl
def on_starting(component: object) -> None:
    # The component does not know its type yet. A process of its own keeps threads out of one that is about to fork.
    if sys.argv[1:2] == ["triggerer"]:
        command = [sys.executable, "-m", f"{__package__}.triggerer_clear_up", *sys.argv[2:]]
        subprocess.Popen(command, stdin=subprocess.DEVNULL)
