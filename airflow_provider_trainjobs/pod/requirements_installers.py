"""Which installer to run, with which settings, and what its output says. The image's Python may be as old as 3.8."""

from __future__ import annotations

import importlib.util
import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path

# pip's name for a setting, then uv's names.
_SAME_SETTINGS = (
    ("PIP_INDEX_URL", "UV_INDEX_URL", "UV_DEFAULT_INDEX"),
    ("PIP_EXTRA_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_INDEX"),
    ("PIP_FIND_LINKS", "UV_FIND_LINKS"),
    ("PIP_TRUSTED_HOST", "UV_INSECURE_HOST"),
    ("PIP_CONSTRAINT", "UV_CONSTRAINT"),
    ("PIP_CERT", "SSL_CERT_FILE"),
    ("PIP_CACHE_DIR", "UV_CACHE_DIR"),
)
# These would send the packages somewhere else.
_DROPPED = ("PIP_USER", "PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_PYTHON", "UV_SYSTEM_PYTHON", "UV_PYTHON")
_INDEX_VARIABLES = ("PIP_INDEX_URL", "UV_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX", "UV_EXTRA_INDEX_URL")
_PIPS_OWN_OPTION = re.compile(r"^\s*--(extra-index-url|trusted-host|pre|prefer-binary|use-feature)\b", re.MULTILINE)
_REFUSED_BY_UV = re.compile(r"^[^#\n]*(?<!\S)(--config-settings|--global-option|-C)\b", re.MULTILINE)
_IGNORED_BY_UV = re.compile(r"^\s*(--pre(?!\S)|--trusted-host[= \t]+[^\s#]+)", re.MULTILINE)
_EDITABLE_REPOSITORY = re.compile(r"^[ \t]*(-e|--editable)[= \t]*(?=git\+)", re.MULTILINE)
_EXTRA_INDEX_OPTION = re.compile(r"^\s*--extra-index-url", re.MULTILINE)
_INDEX_OPTION = re.compile(r"^\s*(-i|--index-url)", re.MULTILINE)
_ERROR_BEGINS = re.compile(r"\s*(ERROR:|error:|\u00d7)")
_NOISE = re.compile(
    r"\s*(\[notice\]|WARNING: Retrying|note: This error originates|$)|.*(No available output|See above for)"
)
_BUILD_FAILED = re.compile(r"No available output|See above for output|Check the logs for full command output")
_LOG = "pip.log"
_BUILDS_LOG = "builds-pip.log"  # Of the pip that installs a build's own requirements.
_NETWORK = re.compile(
    r"timed out|TimeoutError|network timeout|connection (error|refused|reset|aborted|broken|closed)|IncompleteRead"
    r"|Failed to (establish|connect)|name resolution|Could not resolve host|dns error|incomplete-download"
    r"|(network|host) (is )?unreachable|No route to host"
    r"|error (sending request|decoding response body)|too many (5\d\d|429) error|5\d\d Server Error|HTTP error 5\d\d"
    r"|didn't respond within|connection-(failed|timeout)|status server error|Too Many Requests|returned error: 5\d\d",
    re.IGNORECASE,
)
_MAX_MESSAGE_LINES = 25
_MAX_MESSAGE_BYTES = 2000  # A termination message is small.


def find_uv(env: Mapping[str, str], text: str) -> str | None:
    """None if pip is to be used, or if there is neither. uv would not read what was set up for pip."""
    uv = shutil.which("uv") or shutil.which("uv", path=sysconfig.get_path("scripts"))
    if not has_pip():
        return uv
    if any(name.startswith("UV_") for name in env):
        # With one such as UV_CACHE_DIR alone, uv would ask the public index for a company's own packages.
        needs_pip = _has_pip_conf(env) and not any(map(env.get, _INDEX_VARIABLES))
    else:
        has_variable = any(name.startswith("PIP_") for name in env)
        needs_pip = has_variable or _has_pip_conf(env) or bool(_PIPS_OWN_OPTION.search(text))
    return None if needs_pip or _REFUSED_BY_UV.search(text) else uv


def has_pip() -> bool:
    return importlib.util.find_spec("pip") is not None


def _has_pip_conf(env: Mapping[str, str]) -> bool:
    home = env.get("HOME", "/")
    folders = ("/etc", "/etc/xdg/pip", f"{env.get('XDG_CONFIG_HOME') or home + '/.config'}/pip", f"{home}/.pip")
    files = [f"{folder}/pip.conf" for folder in (*folders, sys.prefix)]
    return any(map(os.path.isfile, (*files, env.get("PIP_CONFIG_FILE", ""))))


def as_uv_reads_it(text: str) -> str:
    """`pip freeze` writes a repository as editable, which uv refuses. Nobody edits it in a pod."""
    return _EDITABLE_REPOSITORY.sub("", text)


def command(uv: str | None, python: Path, file: Path, text: str, temporary: Path, env: Mapping[str, str]) -> list[str]:
    if uv:
        options = sorted({re.sub(r"[= \t]+", "=", option) for option in _IGNORED_BY_UV.findall(text)})
        options += ["--no-index"] * (env.get("PIP_NO_INDEX", "").lower() in ("1", "true", "yes", "on"))
        return [uv, "pip", "install", "--python", str(python), "--no-progress", *options, "-r", str(file)]
    quiet = ["--no-input", "--no-warn-script-location", "--disable-pip-version-check", "--progress-bar=off"]
    options = ["--no-user", "--no-compile", f"--log={temporary / _LOG}", *quiet]
    return [str(python), "-m", "pip", "install", *options, "-r", str(file)]


def environment(given: Mapping[str, str], text: str, temporary: Path, *, for_uv: bool) -> dict[str, str]:
    """Each installer gets the other's settings too. It would otherwise ask the public index for private packages."""
    env = {name: value for name, value in given.items() if name not in _DROPPED}
    for pips, *uvs in _SAME_SETTINGS:
        uvs_value = next((env[name] for name in uvs if env.get(name)), "")
        if for_uv and not uvs_value and env.get(pips):
            env[uvs[0]] = ",".join(env[pips].split()) if pips == "PIP_FIND_LINKS" else env[pips]
        elif not for_uv and uvs_value and not env.get(pips):
            words = uvs_value.replace(",", " ") if pips == "PIP_FIND_LINKS" else uvs_value
            env[pips] = re.sub(r"(?<!\S)[\w-]+=(?=\w+://)", "", words)  # uv lets an index have a name.
    if _INDEX_OPTION.search(text):  # For pip, the file's line wins.
        env = {name: value for name, value in env.items() if name not in ("UV_INDEX_URL", "UV_DEFAULT_INDEX")}
    if _EXTRA_INDEX_OPTION.search(text) or given.get("PIP_EXTRA_INDEX_URL"):
        # As pip does, go on to the next index if this one has only versions that do not fit.
        env.setdefault("UV_INDEX_STRATEGY", "unsafe-first-match")
    if env.get("UV_CACHE_DIR"):  # A volume is another file system, to which no hard link leads.
        env.setdefault("UV_LINK_MODE", "copy")
    env.setdefault("UV_CACHE_DIR" if for_uv else "PIP_CACHE_DIR", str(temporary / "cache"))
    env["PIP_LOG"] = str(temporary / _BUILDS_LOG)
    return {**env, "TMPDIR": str(temporary), "NO_COLOR": "1", "UV_NO_WRAP": "1", "GIT_TERMINAL_PROMPT": "0"}


def failed_build(output: Sequence[str], temporary: Path) -> list[str]:
    """A pip that keeps a log writes a build's output only there."""
    if not any(_BUILD_FAILED.search(line) for line in output):
        return []
    last_command = _read_log(temporary / _LOG).rpartition("Running command ")[2]
    return re.split(r"\n *ERROR: [^\n]*exited with", last_command)[0].splitlines()[1:]


def error_lines(output: Sequence[str], build: Sequence[str], temporary: Path) -> list[str]:
    """Only its log says that pip could not read an index. Its output says that the package does not exist."""
    lines = [line.rstrip() for line in output if not _NOISE.match(line)]
    first = next((index for index, line in enumerate(lines) if _ERROR_BEGINS.match(line)), 0)
    logs = _read_log(temporary / _LOG) + _read_log(temporary / _BUILDS_LOG)
    unread = [line for line in re.findall(r"Could not fetch URL .*", logs) if "404 Client Error" not in line]
    unread += [line for line in lines[:first] if "is not a trusted or secure host" in line]
    return [*lines[first:], *(line for line in build if not _NOISE.match(line)), *unread[-1:]]


def _read_log(path: Path) -> str:
    text = path.read_text("utf-8", "replace") if path.exists() else ""
    return re.sub(r"(?m)^\d{4}-\S+ ", "", text)


def is_the_networks_fault(lines: Sequence[str]) -> bool:
    return any(map(_NETWORK.search, lines)) and not re.search(
        r"certificate (verify failed|unknown)|peer certificate", " ".join(lines)
    )


def shortened(lines: Sequence[str]) -> str:
    """The log has it all. A resolver gives its reason first, and a build gives it last."""
    kept = [line if len(line) <= 400 else f"{line[:250]} ... {line[-140:]}" for line in lines]
    while len(kept) > _MAX_MESSAGE_LINES or (kept[3:] and len("\n".join(kept).encode()) > _MAX_MESSAGE_BYTES):
        kept[2:4] = ["..."] if kept[2] == "..." else ["...", *kept[3:4]]
    return "\n".join(kept)
