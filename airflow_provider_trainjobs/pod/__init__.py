"""Everything that runs inside a pod. These files travel as text in the job's ConfigMap."""

from importlib.resources import files

PYTHON_HOOK = ("sitecustomize.py", "trainjob_hook.py", "trainjob_stacks.py", "trainjob_curves.py")


def scripts(*names: str) -> dict[str, str]:
    """The text of these files, by name."""
    return {name: (files(__package__) / name).read_text(encoding="utf-8") for name in names}
