"""What Airflow reads about this provider at discovery. Keep it free of imports."""

from typing import Any

_NAME = "Training jobs"


def get_provider_info() -> dict[str, Any]:
    modules = {
        kind: [{"integration-name": _NAME, "python-modules": [f"{__package__}.{kind}"]}]
        for kind in ("operators", "sensors", "hooks", "triggers")
    }
    options = {
        "backend": _option("Where jobs run unless a task says otherwise: kubernetes, or local.", "kubernetes"),
        "presets": _option("A JSON object of named presets, each an object of job arguments.", ""),
        "installation_id": _option(
            "Tells this Airflow's jobs from another's. If empty, a random one is kept in an Airflow variable.", ""
        ),
    }
    return {
        "package-name": "airflow-provider-trainjobs",
        "name": _NAME,
        "description": "Distributed training on any Kubernetes, with no CRD or controller.",
        **modules,
        "task-decorators": [{"name": "trainjob", "class-name": f"{__package__}.decorators.trainjob_task"}],
        "extra-links": [f"{__package__}.ui.link.TrainingLink"],
        "config": {"trainjobs": {"description": "Distributed training jobs.", "options": options}},
    }


def _option(description: str, default: str) -> dict[str, Any]:
    return {"description": description, "version_added": None, "type": "string", "example": None, "default": default}
