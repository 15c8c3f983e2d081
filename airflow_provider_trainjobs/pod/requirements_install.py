"""requirements_install.py FOLDER SECONDS: installs the job's requirements there. requirements.sh reads the outcome."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from airflow_provider_trainjobs.pod import requirements_installers as installers
    from airflow_provider_trainjobs.pod.requirements_overlay import Overlay
    from airflow_provider_trainjobs.pod.url_secrets import hider
else:
    import requirements_installers as installers
    from requirements_overlay import Overlay
    from url_secrets import hider


class InstallError(Exception):
    """Its arguments are a kind that judge/requirements.py knows, and a message."""


def install(folder: Path, seconds: int) -> None:
    began, order = time.monotonic(), _read_order()
    text = "\n".join(order["files"].values())
    uv = installers.find_uv(os.environ, text)
    if not (uv or installers.has_pip()):
        raise InstallError("no-installer", f"it has neither uv on its PATH nor pip in {sys.executable}")
    name = "uv" if uv else "pip"
    print(f"trainjob: installing the requirements with {name}, on top of the packages of {sys.executable}")
    overlay, temporary = Overlay(folder), folder / "temporary"
    temporary.mkdir()
    file = _write_files(order, folder, for_uv=bool(uv))
    command = installers.command(uv, overlay.python, file, text, temporary, os.environ)
    env = installers.environment(os.environ, text, temporary, for_uv=bool(uv))
    hide = hider([text, *env.values()], (env.get(secret, "") for secret in order["secrets"]))
    with overlay.stand_ins() if uv else contextlib.nullcontext():
        code, output = _run(command, env, hide, seconds)
    if code == -signal.SIGKILL:
        raise InstallError("setup", f"{name} was killed, as happens when a build runs out of memory")
    if code:
        build = installers.failed_build(output, temporary)
        _show("".join(f"{hide(line)}\n" for line in build))
        lines = [hide(line) for line in installers.error_lines(output, build, temporary)]
        kind = "network" if installers.is_the_networks_fault(lines) else "requirements"
        raise InstallError(kind, f"{name} exited with code {code}\n{installers.shortened(lines)}")
    overlay.finish()
    shutil.rmtree(temporary, ignore_errors=True)
    (folder / "versions.json").write_text(json.dumps(overlay.versions()))
    print(f"trainjob: the requirements took {time.monotonic() - began:.1f} s")


def _read_order() -> Any:
    """It is in the job's Secret if a URL in it has a login."""
    places = (Path(os.environ["TRAINJOB_DIR"], volume, "requirements.json") for volume in ("secret", "config"))
    return json.loads(next(place for place in places if place.exists()).read_bytes())


def _write_files(order: Any, folder: Path, *, for_uv: bool) -> Path:
    """Also in the workdir, because a .gitignore may have left one out."""
    top = Path.cwd() if order["in_workdir"] else folder / "files"
    paths: list[Path] = [top / name for name in order["files"]]
    for path, text in zip(paths, order["files"].values()):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(installers.as_uv_reads_it(text) if for_uv else text, encoding="utf-8")
    return paths[0]


def _run(command: list[str], env: dict[str, str], hide: Callable[[str], str], seconds: int) -> tuple[int, list[str]]:
    process = subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    output: list[str] = []

    def give_up(*_: object) -> None:
        process.kill()
        last_lines = installers.shortened([line.rstrip() for line in output[-5:]])
        raise InstallError("slow-install", f"it was still at it after {seconds} s\n{last_lines}")

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(seconds)
    for line in process.stdout or ():
        output.append(hide(line.decode(errors="replace")))
        _show(output[-1])
    code = process.wait()
    signal.alarm(0)
    return code, output


def _show(text: str) -> None:
    """As UTF-8, whatever the image's locale."""
    sys.stdout.buffer.write(text.encode())
    sys.stdout.flush()


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir()
    try:
        install(folder, int(sys.argv[2]))
    except InstallError as error:
        (folder / "failure").write_text("\n".join(error.args), encoding="utf-8")
    else:
        (folder / "done").touch()


if __name__ == "__main__":
    main()
