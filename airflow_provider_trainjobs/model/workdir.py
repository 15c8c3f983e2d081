"""A folder that was packed to become the pods' working directory."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Workdir:
    archive: bytes = field(repr=False)  # A .tar.gz, which is the same for the same files.
    importable: frozenset[str]  # The modules and packages that a pod finds in it.
    variables: frozenset[str]  # Those of the provider that its files mention.
    summary: str  # For the task's log.
