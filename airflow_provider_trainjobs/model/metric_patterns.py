"""The regular expressions that read curves from a job's log."""

from airflow_provider_trainjobs.model.fields import Pattern

MetricPatterns = dict[str, Pattern]
