"""The manual, kept in step with the code."""

import inspect
import re
from pathlib import Path

import pytest

import airflow_provider_trainjobs as package
from airflow_provider_trainjobs.model.identity import Owner
from airflow_provider_trainjobs.model.plan import Site
from airflow_provider_trainjobs.model.spec import JobSpec
from airflow_provider_trainjobs.provider import get_provider_info
from airflow_provider_trainjobs.render.manifests import Submission, render
from airflow_provider_trainjobs.render.validate import plan_job

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "chart/README.md", *sorted((ROOT / "docs").rglob("*.md"))]
REFERENCE = (ROOT / "docs/reference.md").read_text()
JOB = {"framework": "torch", "image": "image", "command": ["train"]}


def rows(heading):
    """The names in the first cell of each table row under a heading, with the second cell."""
    section = re.split(r"\n## ", REFERENCE.partition(f"\n## {heading}\n")[2])[0]
    cells = re.findall(r"^\| (`.*?) \|(.*?)\|", section, re.MULTILINE)
    return {name: second.strip(' `"') for first, second in cells for name in re.findall(r"`(\w+)", first)}


def parameters(function):
    return set(inspect.signature(function).parameters) - {"self", "kwargs"}


def variables(**arguments):
    spec, plan = plan_job({**JOB, **arguments}, Site())
    job = render(Submission(spec, plan, Owner("a", "d", "t", "r")), "job", "namespace", 0)[0]
    return {each["name"] for each in job["spec"]["template"]["spec"]["containers"][0]["env"]}


def test_the_reference_has_every_argument_with_its_default():
    documented = rows("TrainJobOperator")
    assert set(documented) == parameters(package.TrainJobOperator.__init__)
    for name, field in JobSpec.model_fields.items():
        if isinstance(field.default, int | str):
            assert documented[name] == str(field.default), name


def test_the_reference_has_every_variable():
    ours = {name for name in variables() if name.startswith(("TRAINJOB_", "PYTHON"))}
    assert set(rows("Variables in the pod")) == ours - {"TRAINJOB_FIRST_RANK"}
    page = (ROOT / "docs/frameworks/torch.md").read_text()
    assert [name for name in variables() - ours - {"JOB_COMPLETION_INDEX"} if f"`{name}`" not in page] == []


def test_the_reference_has_every_error_method_and_setting():
    assert set(rows("Errors")) == {name for name in package.__all__ if name.endswith("Error")} - {"TrainJobError"}
    methods = {name for name in vars(package.TrainJobHook) if callable(getattr(package.TrainJobHook, name))}
    assert {name for name in methods if name[0] != "_"} == set(rows("TrainJobHook"))
    assert set(rows("Configuration")) == set(get_provider_info()["config"]["trainjobs"]["options"])


@pytest.mark.parametrize("name", package.frameworks.CLASS_BY_NAME)
def test_each_frameworks_page_has_its_options(name):
    page = (ROOT / f"docs/frameworks/{name}.md").read_text()
    shared = (ROOT / "docs/frameworks/mpi.md").read_text() * (name == "horovod")
    options = getattr(package, package.frameworks.CLASS_BY_NAME[name]).model_fields
    assert [option for option in options if option not in page + shared] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_python_samples_come_from_the_examples(page):
    examples = [{line.strip() for line in path.read_text().splitlines()} for path in (ROOT / "dags").rglob("*.py")]
    for sample in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        lines = {line.strip() for line in sample.splitlines()} - {"", "..."}
        assert any(lines <= example for example in examples), sample


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
