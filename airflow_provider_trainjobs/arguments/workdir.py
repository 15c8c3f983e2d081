"""A folder on this machine, packed to become the pods' working directory."""

import gzip
import io
import os
import re
import stat
import tarfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePath

from airflow_provider_trainjobs.arguments.gitignore import IgnoreRules, rules_above
from airflow_provider_trainjobs.arguments.local_files import is_left_out, locate
from airflow_provider_trainjobs.model.diagnosis import Problem, invalid
from airflow_provider_trainjobs.model.workdir import Workdir

MAX_ENTRIES = 30_000
MAX_PACKED_BYTES = 12 * 2**20
MAX_UNPACKED_BYTES = 256 * 2**20
_MODIFIED_AT = 946_684_800  # Fixed, so that a new checkout packs to the same bytes. A wheel needs a year after 1980.
_REMEDY = "List what the job does not need in a .gitignore, and put data and weights on a volume"


@dataclass(frozen=True, slots=True)
class _Entry:
    name: str
    path: str
    mode: int
    size: int = 0


def locate_workdir(given: object, folders: Sequence[Path]) -> Path:
    """With its links resolved, as git-sync may point one at another commit while the folder is read."""
    if not isinstance(given, str | PurePath):
        raise invalid(f"workdir: must be the path of a folder, not {type(given).__name__}")
    if not (folder := locate(given, folders, "workdir")).is_dir():
        raise invalid(f"workdir: {folder} is not a folder; send a single file with `files`")
    return folder.resolve()


def pack_workdir(folder: Path, dag_folder: Path) -> Workdir:
    ignored: list[str] = []
    try:
        walk = _walk(folder, "", rules_above(folder, dag_folder.resolve()), frozenset([folder]), ignored)
        entries = list(islice(walk, MAX_ENTRIES + 1))
        _check_size(entries, folder)
        archive, variables = _archive(entries)
    except OSError as error:
        raise invalid(f"workdir: {error}") from None
    count = sum(not stat.S_ISDIR(entry.mode) for entry in entries)
    summary = f"The workdir {folder} has {count:,} file{'s' * (count > 1)}, packed into {len(archive):,} bytes."
    if ignored:
        shown = ", ".join(map(_printable, sorted(ignored, key=lambda name: name.count("/"))[:10]))
        summary += f" .gitignore leaves out {shown}{f' and {len(ignored) - 10:,} more' * (len(ignored) > 10)}."
    return Workdir(archive, _importable({entry.name for entry in entries}), variables, summary)


def _walk(
    folder: Path, prefix: str, rules: IgnoreRules, above: frozenset[Path], ignored: list[str]
) -> Iterator[_Entry]:
    """Links are followed, as for `files`. One that leads nowhere here may do so in the pod, and stays a link."""
    rules = rules.inside(folder)
    for found in sorted(os.scandir(folder), key=lambda each: each.name):
        if is_left_out(found.name):
            continue
        name, is_folder = prefix + found.name, os.path.isdir(found)
        real = Path(found).resolve() if is_folder else None
        if rules.ignores(found.path, is_folder=is_folder):
            ignored.append(name + "/" * is_folder)
        elif found.is_symlink() and (real in above or not os.path.exists(found)):
            yield _Entry(name, found.path, stat.S_IFLNK)
        elif real:
            yield _Entry(name, found.path, stat.S_IFDIR)
            yield from _walk(Path(found), f"{name}/", rules, above | {real}, ignored)
        elif found.is_file():  # Like git, this passes over sockets and pipes.
            yield _Entry(name, found.path, found.stat().st_mode, found.stat().st_size)


def _check_size(entries: Sequence[_Entry], folder: Path) -> None:
    """Before anything is read: a stray checkpoint may be larger than the worker's memory."""
    if len(entries) > MAX_ENTRIES:
        tops = Counter(entry.name.partition("/")[0] if "/" in entry.name else "." for entry in entries)
        fullest = _printable(tops.most_common(1)[0][0])
        raise _too_large(f"has more than {MAX_ENTRIES:,} files and folders, above all in {fullest}/", entries)
    if (total := sum(entry.size for entry in entries)) > MAX_UNPACKED_BYTES:
        raise _too_large(f"{total:,} bytes is over the limit of {MAX_UNPACKED_BYTES >> 20} MiB unpacked", entries)
    if all(stat.S_ISDIR(entry.mode) for entry in entries):
        raise invalid(f"workdir: {folder} has nothing to send. Hidden files and those in a .gitignore are left out")


def _archive(entries: Sequence[_Entry]) -> tuple[bytes, frozenset[str]]:
    packed, variables = io.BytesIO(), set()
    with (
        gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=6, mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w", format=tarfile.GNU_FORMAT) as archive,
    ):
        for entry in entries:
            content = b""
            if stat.S_ISREG(entry.mode):
                with open(entry.path, "rb") as file:
                    content = file.read()
            variables.update(re.findall(rb"TRAINJOB_\w+", content))
            archive.addfile(_header(entry, len(content)), _Guarded(content, packed, entries))
    _check_packed_size(packed, entries)
    return packed.getvalue(), frozenset(name.decode() for name in variables)


class _Guarded(io.BytesIO):
    """A file's content, which stops the packing as soon as the archive is too large."""

    def __init__(self, content: bytes, packed: io.BytesIO, entries: Sequence[_Entry]) -> None:
        super().__init__(content)
        self._packed, self._entries = packed, entries

    def read(self, size: int | None = -1) -> bytes:
        _check_packed_size(self._packed, self._entries)
        return super().read(size)


def _check_packed_size(packed: io.BytesIO, entries: Sequence[_Entry]) -> None:
    if packed.tell() > MAX_PACKED_BYTES:
        raise _too_large(f"is over the limit of {MAX_PACKED_BYTES >> 20} MiB compressed", entries)


def _header(entry: _Entry, size: int) -> tarfile.TarInfo:
    header = tarfile.TarInfo(entry.name)
    header.size, header.mtime = size, _MODIFIED_AT
    header.mode = 0o755 if entry.mode & 0o111 or stat.S_ISDIR(entry.mode) else 0o644
    if stat.S_ISDIR(entry.mode):
        header.type = tarfile.DIRTYPE
    elif stat.S_ISLNK(entry.mode):
        header.type, header.linkname = tarfile.SYMTYPE, os.readlink(entry.path)
    return header


def _importable(names: set[str]) -> frozenset[str]:
    """pod/workdir.sh puts the same folders on the path."""
    in_src = set() if "src/__init__.py" in names else {name.removeprefix("src/") for name in names}
    return frozenset(name.removesuffix(".py") for name in names | in_src if "/" not in name)


def _too_large(what: str, entries: Sequence[_Entry]) -> Problem:
    largest = sorted(entries, key=lambda entry: -entry.size)[:5]
    listed = ", ".join(f"{_printable(entry.name)} ({entry.size:,})" for entry in largest if entry.size)
    return invalid(f"workdir: {what}. The largest: {listed or 'none'}. {_REMEDY}")


def _printable(name: str) -> str:
    return name if name.isprintable() else ascii(name)
