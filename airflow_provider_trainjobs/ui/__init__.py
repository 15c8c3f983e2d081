"""The Training tab. Every Airflow process loads `plugin`, and DAG files load `link`: both must stay light."""
