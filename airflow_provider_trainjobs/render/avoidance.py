"""Keeps a Job's pods off some machines, beside whatever affinity the user gave them."""

import json
from collections.abc import Sequence

from airflow_provider_trainjobs.model import record
from airflow_provider_trainjobs.model.merging import patched
from airflow_provider_trainjobs.render.scheduling import Manifest

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def avoiding(job: Manifest, machines: Sequence[str], *, instead_of: Sequence[str] = ()) -> Manifest:
    if not (machines or instead_of):
        return job
    affinity = job["spec"]["template"]["spec"].get("affinity", {}).get("nodeAffinity", {})
    outdated = [_not_on(machine) for machine in instead_of]
    terms = []
    # A machine has to meet only one of the terms, so each gets the rule.
    for term in affinity.get(_REQUIRED, {}).get("nodeSelectorTerms") or [{}]:
        fields = [*(each for each in term.get("matchFields", []) if each not in outdated), *map(_not_on, machines)]
        terms.append(patched(term, {"matchFields": fields or None}))
    required = {"nodeSelectorTerms": terms} if any(terms) else None
    return patched(
        job,
        {
            "metadata": {"annotations": {record.AVOIDED: json.dumps(list(machines)) if machines else None}},
            "spec": {"template": {"spec": {"affinity": {"nodeAffinity": {_REQUIRED: required}}}}},
        },
    )


def _not_on(machine: str) -> Manifest:
    return {"key": "metadata.name", "operator": "NotIn", "values": [machine]}
