apiVersion: v2
name: trainjobs
description: The rights that Apache Airflow needs to run training jobs in a namespace, and nothing else.
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.31.0-0"
