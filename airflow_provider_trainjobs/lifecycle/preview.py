"""The objects that a job would be submitted as, for people to read."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from airflow_provider_trainjobs.model.identity import Owner
from airflow_provider_trainjobs.model.plan import Site
from airflow_provider_trainjobs.render.manifests import Submission, render
from airflow_provider_trainjobs.render.scheduling import Manifest
from airflow_provider_trainjobs.render.validate import plan_job

HIDDEN = "***"


def preview(
    arguments: Mapping[str, Any], owner: Owner, namespace: str, site: Site, now: float, **submitted_as: Any
) -> list[Manifest]:
    """`submitted_as` are further fields of the Submission. No secret is read, and generated keys are hidden."""
    spec, plan = plan_job(arguments, site)
    values = {name: HIDDEN for name, source in spec.secret_env.items() if not source.secret}
    submission = Submission(spec, plan, owner, secret_values=values, **submitted_as)
    objects = render(submission, owner.job_name(submission.try_number), namespace, now)
    for each in objects:
        if each["kind"] == "Secret":
            each["stringData"] = dict.fromkeys(each.pop("data"), HIDDEN)
    return objects


def abridged(objects: Sequence[Manifest]) -> list[Manifest]:
    """For a log, which has no use for the megabytes of a workdir."""
    return [
        {**each, "binaryData": dict.fromkeys(each["binaryData"], "...")} if each.get("immutable") else each
        for each in objects
    ]


def as_yaml(objects: Sequence[Manifest]) -> str:
    ordered = ({"apiVersion": each["apiVersion"], "kind": each["kind"], **each} for each in objects)
    return "---\n".join(map(_document, ordered))


def _document(manifest: Manifest) -> str:
    if manifest.get("immutable"):  # JSON is YAML too, and PyYAML takes a second for each part of a workdir.
        return json.dumps(manifest, indent=2) + "\n"
    return yaml.dump(manifest, Dumper=_Dumper, sort_keys=False, width=1000)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # kubectl reads y, n, 1e-4 and 0o7 as other than text, where PyYAML would see no need for quotes.
        doubtful = text.lower() in ("y", "n") or text.lstrip("+-.")[:1].isdigit()
        style = "|" if "\n" in text else '"' if doubtful else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)
