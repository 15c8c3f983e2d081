"""A build hook that puts Chart.js and its licences in the wheel. chartkick is how they arrive from PyPI."""

import shutil
from importlib.metadata import distribution
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

TARGET = "airflow_provider_trainjobs/ui/static/chartjs"
FILES = (
    "django/static/chartkick/Chart.bundle.js",
    "licenses/LICENSE-chart.js.txt",
    "licenses/LICENSE-chartjs-adapter-date-fns.txt",
    "licenses/LICENSE-date-fns.txt",
    "licenses/LICENSE-kurkle-color.txt",
)


class ChartsHook(BuildHookInterface):
    def initialize(self, version, build_data):
        for name in FILES:
            source = Path(distribution("chartkick").locate_file(f"chartkick/{name}"))
            if version == "editable":  # the package is served from the source tree
                folder = Path(self.root, TARGET)
                folder.mkdir(exist_ok=True)
                shutil.copyfile(source, folder / source.name)
            else:
                build_data["force_include"][str(source)] = f"{TARGET}/{source.name}"
