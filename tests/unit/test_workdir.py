"""What of a folder is sent as the workdir, and in which objects."""

import io
import json
import os
import subprocess
import tarfile

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_provider_trainjobs.arguments import workdir as packing
from airflow_provider_trainjobs.arguments.assembly import Origin, assemble
from airflow_provider_trainjobs.lifecycle.preview import abridged, as_yaml, preview
from airflow_provider_trainjobs.model.diagnosis import Problem
from airflow_provider_trainjobs.model.identity import Owner
from airflow_provider_trainjobs.model.plan import Site
from tests.harness.projects import write_files

JOB = {"framework": "torch", "image": "image", "command": ["train"]}


def packed(folder, path="."):
    return assemble({}, {"workdir": path}, Origin([folder])).arguments["workdir"]


def members(folder, path="."):
    with tarfile.open(fileobj=io.BytesIO(packed(folder, path).archive)) as archive:
        return {member.name: member for member in archive}


def sent(folder, path="."):
    return {name for name, member in members(folder, path).items() if not member.isdir()}


def objects(folder, **arguments):
    job = assemble({}, {**JOB, "workdir": ".", **arguments}, Origin([folder]))
    return preview(job.arguments, Owner("", "d", "t", "r"), "namespace", Site(), 0)


_PART = st.sampled_from(["a", "b", "*", "**", "*.o", "x.o", "[ab]", "?"])
_PATTERN = st.tuples(
    st.sampled_from(["", "!"]),
    st.sampled_from(["", "/"]),
    st.lists(_PART, min_size=1, max_size=3).map("/".join).filter(lambda text: "**/**" not in text),
    st.sampled_from(["", "/", " "]),
).map("".join)
_TREE = [f"{folder}{name}" for folder in ("", "a/", "a/a/", "a/b/", "b/", "b/a/b/") for name in ("x.o", "y")]


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.dictionaries(st.sampled_from(["", "a/", "b/a/"]), st.lists(_PATTERN, max_size=4).map("\n".join)))
def test_it_ignores_what_git_ignores(tmp_path_factory, rules):
    folder = tmp_path_factory.mktemp("repository")
    ignore_files = {f"{where}.gitignore": text for where, text in rules.items()}
    ignore_files[".gitignore"] = ignore_files.get(".gitignore", "") + "\n!/kept"
    write_files(folder, dict.fromkeys([*_TREE, "kept"], "") | ignore_files)
    subprocess.run(["git", "init", "--quiet", "--template=", folder], check=True)
    listing = ["git", "ls-files", "--others", "--exclude-per-directory=.gitignore"]
    by_git = set(subprocess.check_output(listing, cwd=folder, text=True).split()) - ignore_files.keys()
    assert sent(folder) == by_git


def test_a_gitignore_as_windows_saves_it_with_a_malformed_line(tmp_path):
    rules = "\ufeff*.log\r\n[z-a]\r\n!\r\nruns/\r\n"
    write_files(tmp_path, {".gitignore": rules, "a.log": "", "runs/1": "", "a.py": "", ".env": "", "__pycache__/a": ""})
    assert sent(tmp_path) == {"a.py"}
    assert packed(tmp_path).summary.endswith(".gitignore leaves out a.log, runs/.")


def test_the_rules_of_a_larger_repository_hold_up_to_its_top(tmp_path):
    files = {"repo/.git": "", "repo/.gitignore": "*.ckpt\n/ml/project/out\nbuilt/", ".gitignore": "*.py"}
    inside = ("ml/project/a.py", "ml/project/a.ckpt", "ml/project/out/a", "built/a.ckpt", "dags/dag.py")
    write_files(tmp_path, files | {f"repo/{name}": "" for name in inside})
    assert sent(tmp_path / "repo/dags", "../ml/project") == {"a.py"}
    assert sent(tmp_path / "repo", "built") == {"a.ckpt"}


def test_without_git_the_rules_hold_up_to_the_dags_folder(tmp_path):
    write_files(tmp_path, {".gitignore": "*.py", "dags/.gitignore": "*.ckpt", "dags/p/a.py": "", "dags/p/a.ckpt": ""})
    assert sent(tmp_path / "dags", "p") == {"a.py"}


def test_links_empty_folders_and_pipes(tmp_path):
    write_files(tmp_path, {"common/lib.py": "x", "project/out/.gitkeep": ""})
    for name, target in {"lib": "../common", "data": "/nowhere/data", "loop": ".", "self": "self"}.items():
        (tmp_path / "project" / name).symlink_to(target)
    os.mkfifo(tmp_path / "project/pipe")
    found = {name: member.linkname or member.size for name, member in members(tmp_path, "project").items()}
    assert found == {"lib": 0, "lib/lib.py": 1, "data": "/nowhere/data", "loop": ".", "self": "self", "out": 0}


def test_another_checkout_packs_to_the_same_bytes(tmp_path):
    write_files(tmp_path, {"one/a": "1", "one/b": "2", "two/b": "2", "two/a": "1"})
    os.utime(tmp_path / "two/a", (5, 5))
    (tmp_path / "two/b").chmod(0o400)
    assert packed(tmp_path, "one").archive == packed(tmp_path, "two").archive


@pytest.mark.parametrize(
    ("prepare", "path", "complaint"),
    [
        (lambda file: None, "nowhere", "there is no 'nowhere' in"),
        (lambda file: None, "", "there is no ''"),
        (lambda file: None, "a.py", "is not a folder"),
        (lambda file: None, ["a", "b"], "must be the path of a folder, not list"),
        (lambda file: file.with_name(".gitignore").write_text("*"), ".", "has nothing to send"),
        (lambda file: os.truncate(file, 2**36), ".", r"256 MiB unpacked. The largest: w.bin \(68,719,476,736\), a.py"),
        (lambda file: file.write_bytes(os.urandom(13 << 20)), ".", r"12 MiB compressed. The largest: w.bin \(13,"),
    ],
)
def test_refusals(tmp_path, prepare, path, complaint):
    write_files(tmp_path, {"a.py": "x", "w.bin": ""})
    prepare(tmp_path / "w.bin")
    with pytest.raises(Problem, match=complaint):
        packed(tmp_path, path)


def test_too_many_files_names_their_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "MAX_ENTRIES", 5)
    write_files(tmp_path, {"a.py": "", **{f"venv/{number}": "" for number in range(9)}})
    with pytest.raises(Problem, match="more than 5 files and folders, above all in venv/"):
        packed(tmp_path)


def test_a_presets_folder_need_not_exist_if_the_task_names_another(tmp_path):
    write_files(tmp_path, {"src/mine/a.py": "", "b.py": ""})
    job = assemble({"workdir": "nowhere"}, {"workdir": tmp_path}, Origin())
    assert job.arguments["workdir"].importable == {"src", "mine", "b"}


def test_only_a_helper_may_do_without_a_command(tmp_path):
    write_files(tmp_path, {"a.py": ""})
    with pytest.raises(Problem, match="command: is required, because `workdir`"):
        objects(tmp_path, command=None)
    jobs = [each for each in objects(tmp_path, roles={"cache": {"command": []}}) if each["kind"] == "Job"]
    assert ["trainjob-archive" in str(job["spec"]) for job in jobs] == [True, False]


def test_a_dry_runs_log_leaves_the_archive_out(tmp_path):
    write_files(tmp_path, {"noise": os.urandom(2 << 20)})
    whole = objects(tmp_path)
    assert sum(each["kind"] == "ConfigMap" for each in whole) == 4
    assert list(yaml.safe_load_all(as_yaml(abridged(whole)))) == json.loads(json.dumps(abridged(whole)))
    assert len(as_yaml(abridged(whole))) < 200_000
