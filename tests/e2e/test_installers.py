"""The real pip and uv on the local backend, against an index that the tests serve."""

import socket
import subprocess
import sys
import zipfile
from io import BytesIO

import pytest

from airflow_provider_trainjobs import TrainJobInvalidError, TrainJobStartupError
from tests.harness.frameworks import result_of
from tests.harness.functions import PYTHONS
from tests.harness.package_index import PackageIndex, wheel, with_installer
from tests.harness.projects import write_files

both_installers = pytest.mark.parametrize("installer", ["pip", "uv"])
BACKEND = """
import os, zipfile
def build_editable(wheel_directory, config_settings=None, metadata_directory=None):
    with zipfile.ZipFile(os.path.join(wheel_directory, NAME), "w") as archive:
        for path, text in FILES.items():
            archive.writestr(path, text.replace("FOLDER", os.getcwd()))
    return NAME
"""


@pytest.fixture
def index():
    wheels = [wheel("library", version) for version in ("1.0", "2.0", "3.0")]
    wheels += [wheel("large", "2.0"), wheel("old", "2.0"), wheel("top", "1.0", requires=["large", "old>=2", "library"])]
    with PackageIndex([*wheels, wheel("dataclasses", "0.6")]) as served:
        yield served


@pytest.fixture
def run(index, tmp_path_factory, monkeypatch):
    """Runs a job in a virtual environment that stands in for an image, and has `large` and `old`."""
    monkeypatch.setenv("TRAINJOBS_LOCAL_DIR", str(tmp_path_factory.mktemp("local")))

    def result(installer, requirements, command=("true",), python=sys.executable, env=None, **arguments):
        image = tmp_path_factory.mktemp("image")
        own_pip = ["--system-site-packages"] * (python != sys.executable)
        subprocess.run([python, "-m", "venv", "--without-pip", *own_pip, image], check=True)
        for name in ("large", "old"):
            zipfile.ZipFile(BytesIO(wheel(name, "1.0")[1])).extractall(next(image.glob("lib/*/site-packages")))
        write_files(image, {"bin/launcher": f"#!{image}/bin/python\nimport sys; exec(sys.argv[1])"})
        tools = with_installer(installer, tmp_path_factory.getbasetemp())["env"]
        tools |= {"PATH": f"{image}/bin:{tools['PATH']}", **({"PYTHONPATH": ""} if own_pip else {})}
        env = {**tools, "PIP_INDEX_URL": index.url, **(env or {})}
        job = {"framework": "plain", "image": "none", "command": command, "requirements": requirements, "env": env}
        return result_of(None, **job, **arguments)

    return result


@both_installers
@pytest.mark.parametrize("python", PYTHONS)
def test_a_real_projects_file_goes_on_top_of_the_image(run, index, tmp_path, installer, python):
    name, content = wheel("mine", "1.0", {"mine.pth": "FOLDER/lib"})
    with zipfile.ZipFile(BytesIO(content)) as archive:
        editable = {path: archive.read(path).decode() for path in archive.namelist()}
    index.login = "robot:hunter2"
    lines = [f"--index-url http://robot:${{TOKEN}}@{index.address}/simple", "-r more.txt", "-c ../pins.txt", "-e ."]
    project = {
        "needs/main.txt": "\r\n".join(lines).encode("utf-16"),
        "needs/more.txt": "top\ndataclasses\n./vendored-1.0-py3-none-any.whl\nabsent; python_version < '3'",
        "pins.txt": "library<3",
        ".gitignore": "*.txt",
        "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]',
        "backend.py": f"NAME, FILES = {name!r}, {editable!r}{BACKEND}",
        "lib/mine.py": "VERSION = 'editable'",
    }
    write_files(tmp_path, project | dict([wheel("vendored", "1.0")]))
    report = """
import dataclasses, json, os, large, library, mine, old, top, vendored
from importlib.metadata import version
found = [module.VERSION for module in (large, library, mine, old)] + [version("old"), hasattr(dataclasses, "field")]
json.dump(found, open(os.environ["TRAINJOB_RESULT_FILE"], "w"))
"""
    # The first runs in the image's own Python, and the second in the one that is on the PATH.
    command = ["sh", "-ec", 'launcher "$0"; python -c "$0"', report]
    env = {"TOKEN": "hunter2", "PIP_INDEX_URL": f"http://{index.address}/overruled/x", "PIP_USER": "1"}
    index.intercept = lambda request: 404 if "overruled" in request.path else None
    found = run(installer, tmp_path / "needs/main.txt", command, python, env, workdir=tmp_path)
    assert found == ["1.0", "2.0", "editable", "2.0", "2.0", True]
    assert not [name for name in index.downloads if name.startswith("large")]


@pytest.mark.slow
@both_installers
@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize(
    ("trouble", "error", "complaint"),
    [
        ("conflict", TrainJobInvalidError, r"old>=2"),
        ("unknown", TrainJobInvalidError, "absent"),
        ("malformed", TrainJobInvalidError, "library=1"),
        (401, TrainJobInvalidError, "401"),
        (503, TrainJobStartupError, "because of the network"),
        (429, TrainJobStartupError, "because of the network"),
        ("download", TrainJobStartupError, "because of the network"),
        ("closed", TrainJobStartupError, "because of the network"),
        ("hung", TrainJobStartupError, "because of the network"),
    ],
)
def test_only_the_networks_failures_are_retried(run, index, installer, python, trouble, error, complaint):
    requirements = {"conflict": ["top", "old<2"], "unknown": ["absent"], "malformed": ["library=1"]}
    impatient = {"PIP_RETRIES": "1", "PIP_TIMEOUT": "1", "UV_HTTP_RETRIES": "0", "UV_HTTP_TIMEOUT": "1"}
    env = {name: value for name, value in impatient.items() if name.lower().startswith(installer)}
    if isinstance(trouble, int):
        index.intercept = lambda _: trouble
    elif trouble == "hung":
        index.intercept = lambda _: index.closed.wait()
    elif trouble == "download":
        index.intercept = lambda request: 502 if request.path.endswith(".whl") else None
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1] if trouble == "closed" else index.server_port
        env["PIP_INDEX_URL"] = f"http://robot:hunter2@127.0.0.1:{port}/simple"
        with pytest.raises(error, match=complaint) as raised:
            run(installer, requirements.get(trouble, ["library"]), python=python, env=env)
    assert "hunter2" not in str(raised.value)


@pytest.mark.slow
@both_installers
@pytest.mark.parametrize("python", PYTHONS)
def test_a_failed_build_gives_its_own_error_unless_the_index_was_down(run, index, tmp_path, installer, python):
    project = '[build-system]\nrequires = ["library"]\nbuild-backend = "backend"\nbackend-path = ["."]'
    backend = "print('compiling\\n' * 500); raise SystemExit('nvcc was not found')"
    write_files(tmp_path, {"pyproject.toml": project, "backend.py": backend})
    env = {"PIP_RETRIES": "0"} if installer == "pip" else {"UV_HTTP_RETRIES": "0"}
    with pytest.raises(TrainJobInvalidError, match="nvcc was not found"):
        run(installer, ["."], python=python, env=env, workdir=tmp_path)
    index.intercept = lambda _: 503
    with pytest.raises(TrainJobStartupError, match="because of the network"):
        run(installer, ["."], python=python, env=env, workdir=tmp_path)


@pytest.mark.slow
@both_installers
def test_lines_that_only_pip_knows_work_with_either(run, index, tmp_path, installer):
    name, content = wheel("mine", "1.0")
    with zipfile.ZipFile(BytesIO(content)) as archive:
        files = {path: archive.read(path).decode() for path in archive.namelist()}
    project = {
        "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]',
        "backend.py": f"NAME, FILES = {name!r}, {files!r}{BACKEND}build_wheel = build_editable",
    }
    commit = "git init -q && git add . && git -c user.name=test -c user.email= commit -qm first"
    subprocess.run(commit, shell=True, cwd=write_files(tmp_path, project), check=True)
    index.wheels.update([wheel("old", "3.0rc1")])
    # Like PyTorch's index, this one has old copies of packages that it does not publish.
    with PackageIndex([wheel("library", "0.1"), wheel("extra", "1.0")]) as other:
        lines = [f"--extra-index-url {other.url}", f"--trusted-host {other.address}", "--pre"]
        lines += ["library>=2", "extra", "old>1", f"-e git+file://{tmp_path}#egg=mine"]
        report = "import extra, library, mine, old, os; found = [each.VERSION for each in (extra, library, mine, old)]"
        report += "; open(os.environ['TRAINJOB_RESULT_FILE'], 'w').write(__import__('json').dumps(found))"
        assert run(installer, lines, ["python", "-c", report]) == ["1.0", "3.0", "1.0", "3.0rc1"]


@pytest.mark.slow
@both_installers
def test_a_cache_spares_the_second_start_its_downloads(run, index, tmp_path, installer):
    env = {f"{installer.upper()}_CACHE_DIR": str(tmp_path), **index.settings(installer)}
    run(installer, ["top"], env=env)
    first, index.downloads = index.downloads, []
    run(installer, ["top"], env=env)
    assert (len(set(first)), index.downloads) == (3, [])
