"""Files and folders beside a DAG."""

import os
from pathlib import Path

import pytest

from airflow_provider_trainjobs.arguments.assembly import Origin, assemble
from airflow_provider_trainjobs.arguments.local_files import MAX_FILES, read_files
from airflow_provider_trainjobs.model.diagnosis import Problem


@pytest.fixture
def folder(tmp_path):
    for name in ("code/a.py", "code/deep/b.bin", "code/.env", "code/__pycache__/a.pyc", "run.sh"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(b"\xff\r\n")
    return tmp_path


@pytest.mark.parametrize(
    ("files", "names"),
    [
        ("code/", ["code/a.py", "code/deep/b.bin"]),
        (["run.sh", Path("code/.env")], ["run.sh", ".env"]),
        ({".": Path("code"), "x/start": Path("run.sh")}, ["a.py", "deep/b.bin", "x/start"]),
    ],
)
def test_paths_become_files_byte_for_byte(folder, files, names):
    assert read_files(files, [folder / "missing", folder]) == dict.fromkeys(names, b"\xff\r\n")


def test_a_presets_files_join_the_tasks_and_text_is_content(folder):
    job = assemble({"files": "run.sh"}, {"files": {"name": "run.sh"}}, Origin([folder]))
    assert job.arguments["files"] == {"run.sh": b"\xff\r\n", "name": "run.sh"}


def test_too_much_names_the_largest_without_reading_them(folder):
    os.truncate(folder / "code/deep/b.bin", 2**36)
    with pytest.raises(Problem, match=r"The largest: code/deep/b.bin \(68,719,476,736\), code/a.py \(3\)"):
        read_files("code", [folder])


@pytest.mark.parametrize(
    ("prepare", "files", "complaint"),
    [
        (lambda folder: None, "nowhere", "there is no 'nowhere' in"),
        (lambda folder: None, "", "there is no ''"),
        (lambda folder: None, ["run.sh", "run.sh"], "given twice"),
        (lambda folder: (folder / "empty").mkdir(), "empty", "nothing to send"),
        (lambda folder: os.mkfifo(folder / "code/pipe"), "code", "pipe is neither a file nor a folder"),
        (lambda folder: (folder / "code/loop").symlink_to(folder / "code"), "code", "loop is neither"),
        (lambda folder: [(folder / f"code/{n}").touch() for n in range(MAX_FILES)], "code", "limit of 1000 files"),
    ],
)
def test_refusals(folder, prepare, files, complaint):
    prepare(folder)
    with pytest.raises(Problem, match=complaint):
        read_files(files, [folder])
