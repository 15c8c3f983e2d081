"""A virtual environment that also has all the packages of the image's Python, however that was installed."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import site
import sys
import venv
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

_IMAGE_PATHS_FILE = "zz-trainjob-image.pth"  # Python reads these in order, so the requirements' own come first.
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_STAND_IN_MARK = "trainjob-stand-in"
_VERSION = re.compile(r"(\d+!)?\d+(\.\d+)*((a|b|rc)\d+)?(\.post\d+)?(\.dev\d+)?(\+[a-z0-9.]+)?", re.IGNORECASE)


class Overlay:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # pip takes whatever a .pth file lists off the path of a build, so the standard library must not be listed.
        paths = (entry for entry in sys.path[1:] if entry != _STANDARD_LIBRARY and not entry.endswith("/lib-dynload"))
        self._image_paths = list(filter(os.path.exists, paths))
        venv.EnvBuilder(symlinks=True).create(folder / "venv")
        self.python = folder / "venv" / "bin" / "python"
        self._packages = next(folder.glob("venv/lib/*/site-packages"))
        (folder / "packages").symlink_to(self._packages)
        # Only plain paths for now, since pip could not keep anything else out of an isolated build.
        (self._packages / _IMAGE_PATHS_FILE).write_text("".join(f"{path}\n" for path in self._image_paths))

    @contextlib.contextmanager
    def stand_ins(self) -> Iterator[None]:
        """uv looks nowhere but in the environment, so each package of the image is described there, with no files."""
        for name, package in _by_name(self._image_paths).items():
            if not _VERSION.fullmatch(package.version or ""):  # uv would refuse the whole environment.
                continue
            folder = self._packages / f"{name.replace('-', '_')}-{package.version}.dist-info"
            lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {package.version}"]
            lines += [f"Provides-Extra: {extra}" for extra in package.metadata.get_all("Provides-Extra") or ()]
            lines += [f"Requires-Dist: {requirement}" for requirement in package.requires or ()]
            folder.mkdir()
            (folder / "METADATA").write_text("\n".join(lines) + "\n", encoding="utf-8")
            (folder / _STAND_IN_MARK).touch()
            listed = (f"{folder.name}/{file},,\n" for file in ("METADATA", "RECORD", _STAND_IN_MARK))
            (folder / "RECORD").write_text("".join(listed))
        yield
        for mark in list(self._packages.glob(f"*.dist-info/{_STAND_IN_MARK}")):
            shutil.rmtree(mark.parent)

    def finish(self) -> None:
        if len(list(self._packages.glob("*.pth"))) > 1:
            (self._folder / "startup").mkdir()
            shutil.copyfile(
                Path(__file__).with_name("requirements_startup.py"), self._folder / "startup/sitecustomize.py"
            )
        sites = [path for path in self._image_paths if path in (*site.getsitepackages(), site.getusersitepackages())]
        with (self._packages / _IMAGE_PATHS_FILE).open("a") as file:
            file.writelines(f"import site; site.addsitedir({path!r})\n" for path in sites)
        # Backports such as dataclasses rely on coming after the standard library, and PYTHONPATH comes before it.
        for entry in list(self._packages.iterdir()):
            standard = Path(_STANDARD_LIBRARY, entry.name)
            stem = standard.with_suffix("") if entry.suffix == ".py" else standard
            if stem.name != "sitecustomize" and (Path(f"{stem}.py").exists() or (stem / "__init__.py").exists()):
                entry.rename(self._folder / f"backport-{entry.name}")

    def versions(self) -> dict[str, dict[str, str]]:
        """Of the packages that were installed, and of the image's that are still in use."""
        installed = _by_name([str(self._packages)])
        kept = {name: package for name, package in _by_name(self._image_paths).items() if name not in installed}
        return {
            "installed": {name: _version(package) for name, package in installed.items()},
            "image": {name: _version(package) for name, package in kept.items()},
        }


def _by_name(paths: list[str]) -> dict[str, metadata.Distribution]:
    found: dict[str, metadata.Distribution] = {}
    for package in metadata.distributions(path=paths):
        with contextlib.suppress(Exception):  # An image may hold the remains of a package, which nothing can read.
            found.setdefault(re.sub(r"[-_.]+", "-", package.metadata["Name"]).lower(), package)
    return found


def _version(package: metadata.Distribution) -> str:
    """A branch's version does not change with its commit, and that of a local build may change with the clock."""
    origin = json.loads(package.read_text("direct_url.json") or "{}")
    if "dir_info" in origin:
        return "from a folder"
    return f"{package.version} at {origin['vcs_info']['commit_id'][:12]}" if "vcs_info" in origin else package.version
