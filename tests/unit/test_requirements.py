"""Reading requirements, and what decides how they are installed and compared."""

from pathlib import Path

import pytest

from airflow_provider_trainjobs.arguments.assembly import Origin, assemble
from airflow_provider_trainjobs.lifecycle.preview import preview
from airflow_provider_trainjobs.model.diagnosis import Problem
from airflow_provider_trainjobs.model.identity import Owner
from airflow_provider_trainjobs.model.plan import Site
from airflow_provider_trainjobs.pod import requirements_installers as installers
from airflow_provider_trainjobs.pod.requirements_versions import differences
from tests.harness.projects import write_files


def read(folder, requirements, **arguments):
    return assemble({}, {"requirements": requirements, **arguments}, Origin([folder])).arguments["requirements"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_as_windows_saves_it_brings_those_that_it_includes(tmp_path, encoding):
    text = "-r ../base.txt  # café\r\n--constraint=\\\r\n'pins 1.txt'\r\n# -r gone.txt\r\n-c /etc/image.txt\r\n"
    write_files(tmp_path, {"ml/gpu.txt": text.encode(encoding), "base.txt": "-rml/gpu.txt", "ml/pins 1.txt": "a<2"})
    files = read(tmp_path, "ml/gpu.txt").files
    assert list(files) == ["ml/gpu.txt", "base.txt", "ml/pins 1.txt"]
    assert files["ml/gpu.txt"].replace("\ufffd", "é") == text.replace("\r", "")


def test_a_file_is_also_looked_for_in_the_workdir(tmp_path):
    write_files(tmp_path, {"project/needs/a.txt": "-e ."})
    for given in ("needs/a.txt", Path("project/needs/a.txt"), ["-r needs/a.txt"]):
        found = read(tmp_path, given, workdir="project")
        assert (found.in_workdir, found.files["needs/a.txt"]) == (True, "-e .\n")


def test_a_name_that_fits_both_the_dags_folder_and_the_workdir_is_refused(tmp_path):
    write_files(tmp_path, {"requirements.txt": "apache-airflow", "project/requirements.txt": "peft"})
    with pytest.raises(Problem, match=r"could be .* or .*project/requirements\.txt.*'project/requirements\.txt'"):
        read(tmp_path, "requirements.txt", workdir="project")
    assert read(tmp_path, "project/requirements.txt", workdir="project").files == {"requirements.txt": "peft\n"}
    assert read(tmp_path, "requirements.txt", workdir=".").files == {"requirements.txt": "apache-airflow\n"}


def test_an_empty_list_turns_a_presets_off():
    assert assemble({"requirements": ["a"]}, {"requirements": []}, Origin()).arguments["requirements"] is None


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ("transformers", "there is no 'transformers' .* packages go in a list"),
        ("a @ https://me:secret@index.invalid/a", r"https://\*\*\*@index"),
        ({"a": "1"}, "must be the path of a file or a list"),
        ("pyproject.toml", r'give \["."\] and `workdir`'),
        (["-r gone.txt"], "No such file or directory: .*gone.txt"),
        (["-r 'gone.txt"], "No closing quotation"),
        (["-e .[train]"], "send its folder as `workdir`"),
        ("large.txt", "over the limit of 512 KiB"),
    ],
)
def test_refusals(tmp_path, given, complaint):
    write_files(tmp_path, {"pyproject.toml": "", "large.txt": "a\n" * 300_000})
    with pytest.raises(Problem, match=complaint):
        read(tmp_path, given)


def test_a_login_in_a_url_travels_in_the_secret():
    job = {
        "framework": "torch",
        "image": "i",
        "command": ["a"],
        "requirements": ["-i https://me:hunter2@index.invalid"],
    }
    objects = preview(assemble({}, job, Origin()).arguments, Owner("", "d", "t", "r"), "namespace", Site(), 0)
    assert "hunter2" not in str(objects)
    assert [list(each["stringData"]) for each in objects if each["kind"] == "Secret"] == [["file-requirements.json"]]


@pytest.mark.parametrize(
    ("env", "text", "expected"),
    [
        ({}, "a", "uv"),
        ({"PIP_PROXY": "x"}, "a", None),
        ({}, "--extra-index-url x", None),
        ({"PIP_PROXY": "x", "UV_CACHE_DIR": "x"}, "a", "uv"),
        ({"UV_CACHE_DIR": "x"}, "a --config-settings=b=c", None),
    ],
)
def test_uv_is_preferred_unless_only_pip_was_set_up(monkeypatch, env, text, expected):
    monkeypatch.setattr(installers.shutil, "which", lambda name, **_: name)
    monkeypatch.setattr(installers, "_has_pip_conf", lambda _: False)
    assert installers.find_uv(env, text) == expected


@pytest.mark.parametrize(
    ("env", "expected"), [({"UV_CACHE_DIR": "x"}, None), ({"UV_LINK_MODE": "copy"}, None), ({"UV_INDEX": "x"}, "uv")]
)
def test_the_index_in_a_pip_conf_is_not_lost_to_a_variable_that_names_none(monkeypatch, env, expected):
    monkeypatch.setattr(installers.shutil, "which", lambda name, **_: name)
    monkeypatch.setattr(installers, "_has_pip_conf", lambda _: True)
    assert installers.find_uv(env, "private") == expected


@pytest.mark.parametrize(
    ("line", "expected"), [("[Errno 101] Network is unreachable", True), ("a.cu(3): statement is unreachable", False)]
)
def test_a_compilers_words_are_not_the_networks(line, expected):
    assert installers.is_the_networks_fault([line]) is expected


def test_images_that_are_meant_to_differ_are_compared_in_what_was_installed():
    launcher = {"rank": 0, "image_id": "cpu", "image": {"torch": "2+cpu"}, "installed": {"a": "1", "b": "1"}}
    worker = {"rank": 1, "image_id": "gpu", "image": {"torch": "2+cu", "b": "2"}, "installed": {"a": "2"}}
    assert differences(launcher, worker) == ["a is 1 on node 0, and 2 on node 1"]
    assert len(differences(launcher, {**worker, "image_id": "cpu"})) == 3
