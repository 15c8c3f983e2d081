"""The wheel and the repository's URL, each in a new environment outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
UV = Path(sys.executable).with_name("uv")


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.slow
def test_a_fresh_install_runs_the_example(namespace, tmp_path, source):
    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
        return done.stdout

    env = {
        **os.environ,
        "AIRFLOW_HOME": str(tmp_path),
        "AIRFLOW_CONN_KUBERNETES_DEFAULT": json.dumps(namespace.connection),
    }
    shutil.copytree(ROOT / "dags/training", tmp_path / "dags/training")
    for name in ("ddp_daily.py", ".airflowignore"):
        shutil.copy(ROOT / "dags" / name, tmp_path / "dags")
    package = f"git+file://{ROOT}"
    if source == "wheel":
        run(UV, "build", "--wheel", "--out-dir", tmp_path, ROOT)
        [package] = tmp_path.glob("*.whl")
    run(UV, "venv", "--python", sys.executable, "venv")
    run(UV, "pip", "install", "--python", "venv", "--constraint", ROOT / "tests/constraints.txt", package)
    providers = run("venv/bin/airflow", "providers", "list", "--output", "plain")
    assert "airflow-provider-trainjobs" in providers
    assert "cncf-kubernetes" not in providers
    run("venv/bin/airflow", "db", "migrate")
    [step_3] = re.findall(r"airflow connections add.*?(?=\n```)", (ROOT / "docs/quickstart.md").read_text(), re.DOTALL)
    said = run("sh", "-c", f"venv/bin/{step_3} 2>&1")
    assert "Successfully added" in said
    assert not re.search("invalid|warning", said, re.IGNORECASE), said
    assert "Trained on 2 processes to a loss of 0.0" in run("venv/bin/airflow", "dags", "test", "ddp_daily")
    namespace.assert_empty()
