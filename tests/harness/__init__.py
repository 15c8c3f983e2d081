"""Real systems for tests, demos and benchmarks: a cluster, an Airflow and a faulty network."""
