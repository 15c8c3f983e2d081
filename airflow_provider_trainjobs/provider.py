"""What Airflow reads about this provider at discovery. Keep it free of imports."""

from typing import Any

PACKAGE = "airflow_provider_trainjobs"


def get_provider_info() -> dict[str, Any]:
    return {
        "package-name": "airflow-provider-trainjobs",
        "name": "Training jobs",
        "description": "Distributed training on any Kubernetes, with no CRD or controller.",
    }
