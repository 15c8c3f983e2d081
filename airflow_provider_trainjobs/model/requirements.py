"""The Python packages that a job installs, as files in pip's format."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

URL_LOGIN = re.compile(r"(?<=://)[^/\s]+(?=@)")


@dataclass(frozen=True)
class Requirements:
    files: Mapping[str, str] = field(repr=False)  # By relative path. The first is the one that includes the others.
    in_workdir: bool  # Whether those paths start from the workdir.
